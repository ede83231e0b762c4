"""What the ensemble's classifier and regressor share."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from demur.ensemble import Factory, Network
from demur.errors import InputError
from demur.estimators.base import Estimator, assessor_of
from demur.fitting.ensemble import train_ensemble
from demur.fitting.options import Options, as_seed
from demur.method import Method
from demur.settings import check_count
from demur.training import Checkpoints, Ranks
from demur.trust.sampling import sample_inputs


class EnsembleEstimator(Estimator):
    """A deep ensemble with calibrated uncertainty and alarms.

    Args:
        method: "ebde", "ebde-original", "deep-ensemble", "weight-wgd", "function-wgd",
            "feature-wgd", or a settings object such as `FunctionWGD(noise=0.5)`.
        network: "auto", a built-in name, a settings object such as `MLP(hidden=(50, 50))`, or a
            `factory(input_shape)` that returns a module from [B, ...] to features [B, H].
        n_members, max_steps, batch_size, learning_rate: Chosen from the data unless given.
        calibration_fraction: The share of the rows set aside for the guarantees. Chosen from the
            data unless given. With 0, `assess` needs a call to `calibrate` first.
        columns: Overrides the guess for a column: "number", "category", "date" or "ignore".
        date_order: "day-first", "month-first" or "year-first", where the dates do not settle it.
        drop_duplicates: Drop rows that repeat an earlier one in the target and the columns in use.
        max_stored_rows: The model keeps up to this many training rows, and as many calibration
            rows, for neighbours, reasons and drift. 0 keeps none.
        variance_floor: For regression, the least variance that a member predicts, as a share of
            the target's. By default 1e-6. Raise it for a target without noise.
        device: "auto" takes a CUDA GPU if there is one.
        random_state: The same seed gives the same model on the same machine's CPU.
        verbose: Show notes and a progress bar on standard error.
    """

    def __init__(
        self,
        method: str | Method = "ebde",
        *,
        network: str | Network | Factory = "auto",
        n_members: int | None = None,
        max_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        calibration_fraction: float | None = None,
        columns: Mapping[str, str] | None = None,
        date_order: str | None = None,
        drop_duplicates: bool = False,
        max_stored_rows: int = 5000,
        variance_floor: float | None = None,
        device: str = "auto",
        random_state: int | np.random.RandomState | None = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.network = network
        self.n_members = n_members
        self.max_steps = max_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.calibration_fraction = calibration_fraction
        self.columns = columns
        self.date_order = date_order
        self.drop_duplicates = drop_duplicates
        self.max_stored_rows = max_stored_rows
        self.variance_floor = variance_floor
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
    ) -> Self:
        """Train on a table or on images, and calibrate on rows set aside.

        Args:
            X: A 2-D array or a frame; or images, as a 3-D or 4-D array or a list of paths.
            y: The targets. Rows without one are skipped.
            checkpoint: A folder that keeps the state of the run.
            checkpoint_every: Steps between checkpoints. By default, one is written every minute.
            resume: Go on from the folder's checkpoint, if it has one.
        """
        options = Options.of(self.get_params(deep=False))
        if checkpoint is None and (resume or checkpoint_every is not None):
            raise InputError("resume and checkpoint_every need a checkpoint folder.")
        store = None if checkpoint is None else Checkpoints(checkpoint, checkpoint_every, resume)
        if self.random_state is None and store is not None and store.saved is not None:
            options = replace(options, seed=store.saved["identity"]["seed"])
        if store is not None and store.saved is not None:
            method = options.method.resuming(store.saved["identity"]["method"])
            options = replace(options, method=method)
        ranks = Ranks.join(options.device)
        seed, verbose = ranks.gather(options.seed)[0], self.verbose and ranks.rank == 0
        options = replace(options, seed=seed, verbose=verbose)
        return self._fit(X, y, partial(train_ensemble, ranks=ranks, checkpoints=store), options)

    def sample(self, n_samples: int = 16, y: Any = None, random_state: int | None = None) -> Any:
        """Inputs on which the members agree: a frame in the user's units, or an array of images.

        They show what the model takes for ordinary, and are no faithful synthetic data.
        `y` asks for a class, or for a value of a numeric target.
        """
        model, seed = assessor_of(self), as_seed(random_state)
        check_count("n_samples", n_samples)
        return sample_inputs(model, n_samples, y, model.record.seed if seed is None else seed)
