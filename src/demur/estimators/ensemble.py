"""What the ensemble's classifier and regressor share."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from demur.data.building import Arguments
from demur.encoding.space import InputSpace
from demur.ensemble import Factory, Network
from demur.errors import InputError
from demur.estimators.base import Estimator, assessor_of
from demur.fitting.ensemble import train_ensemble
from demur.fitting.options import Options, as_seed
from demur.fitting.run import open_or_begin
from demur.method import Method
from demur.settings import check_count
from demur.torch_settings import in_standard_torch
from demur.training import Checkpoints
from demur.trust.sampling import sample_inputs


@dataclass(eq=False, repr=False)
class EnsembleEstimator(Estimator):
    """A deep ensemble with calibrated uncertainty and alarms.

    Args:
        method: "ebde", "ebde-original", "deep-ensemble", "weight-wgd", "function-wgd",
            "feature-wgd", or a settings object such as `FunctionWGD(noise=0.5)`.
        network: "auto", a built-in name, a settings object such as `MLP(hidden=(50, 50))`, or a
            `factory(input_shape)` that returns a module from [B, ...] to features [B, H].
        n_members, max_steps, batch_size, learning_rate: Chosen from the data unless given.
        calibration_fraction: The share of the rows set aside for the guarantees. Chosen from the
            data unless given: up to 200 rows are cross-validated instead. With 0, `assess` needs a
            call to `calibrate` first.
        split: "auto" keeps apart any groups, times and copies that the data shows, so that the
            promises hold for new groups and later rows. "random" takes all rows as independent.
        columns: Overrides the guess for a column: "number", "category", "date", "text" or
            "ignore".
        date_order: "day-first", "month-first" or "year-first", where the dates do not settle it.
        missing, not_missing, last_year: As for `read_table`. A frame from there brings its own.
        drop_duplicates: Drop rows that repeat an earlier one in the target and the columns in use.
        max_stored_rows: By default the model keeps no row, only summaries of five or more. With
            this, it keeps up to so many training rows, as many calibration rows, and rare
            categories. Whoever has its file can then read them.
        device: "auto" takes a CUDA GPU if there is one.
        random_state: The same seed gives the same model on the same machine's CPU.
        verbose: Show notes and a progress bar on standard error.
    """

    task: ClassVar[str]
    method: str | Method = "ebde"
    _: KW_ONLY
    network: str | Network | Factory = "auto"
    n_members: int | None = None
    max_steps: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    calibration_fraction: float | None = None
    split: str = "auto"
    columns: Mapping[str, str] | None = None
    date_order: str | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    last_year: int | None = None
    drop_duplicates: bool = False
    max_stored_rows: int = 0
    device: str = "auto"
    random_state: int | np.random.RandomState | None = None
    verbose: bool = False

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        groups: Any = None,
        time: Any = None,
        series: Any = None,
        sample_weight: Any = None,
        space: InputSpace | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        resume: bool = False,
    ) -> Self:
        """Train on a table, images or tensors, and calibrate on rows set aside.

        Args:
            X: A 2-D array or a frame; or images, as a 3-D or 4-D array or a list of paths; or a
                torch `Dataset` or `DataLoader`, whose items are x or (x, y).
            y: The targets, unless the items hold them. Rows without one are skipped. For several
                numeric targets, a frame or a 2-D array.
            groups: Each row's group, if new rows will come from other groups. Like the next two,
                it is an array or the name of a column of X.
            time: Each row's date, or a number that orders the rows, if new rows will come later.
            series: With `time`, for regression: the column, or a list of them, that names each
                row's series. Each is then forecast from its own past.
            sample_weight: How much each row counts, in training and in the promises.
            space: Your own `demur.nn.InputSpace`, to make the negatives and any augmentation.
            checkpoint: A folder that keeps the state of the run.
            checkpoint_every: Steps between checkpoints. By default, one is written every minute.
            resume: Go on from the folder's checkpoint, if it has one.
        """
        options = replace(Options.of(self.get_params(deep=False)), space=space)
        if checkpoint is None and (resume or checkpoint_every is not None):
            raise InputError("resume and checkpoint_every need a checkpoint folder.")
        store = None if checkpoint is None else Checkpoints(checkpoint, checkpoint_every, resume)
        run, options = open_or_begin(options, store, has_own_seed=self.random_state is not None)
        arguments = Arguments(X, y, groups, time, sample_weight, series=series)
        return self._fit(
            arguments, self.task, partial(train_ensemble, run=run), options, run.resumed
        )

    @in_standard_torch
    def sample(self, n_samples: int = 16, y: Any = None, random_state: int | None = None) -> Any:
        """Inputs on which the members agree: a frame in the user's units, or an array of images.

        They show what the model takes for ordinary, and are no faithful synthetic data.
        `y` asks for a class, or for a value of a numeric target.
        """
        model = assessor_of(self)
        seed = as_seed(random_state)
        check_count("n_samples", n_samples)
        return sample_inputs(model, n_samples, y, model.record.seed if seed is None else seed)
