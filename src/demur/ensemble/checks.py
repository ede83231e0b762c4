"""Trying a network of the user's own."""

import torch
from torch import Tensor

from demur.ensemble.ensemble import Ensemble
from demur.errors import InputError
from demur.randomness import borrowed_global_state, normal, seeded

TOLERANCE = 1e-3


def _outputs(ensemble: Ensemble, x: Tensor, seed: int = 0) -> Tensor:
    """The `seed` is for any dropout that stays on."""
    with torch.no_grad(), ensemble.evaluating(), borrowed_global_state(seed, ensemble.device):
        return ensemble(ensemble.place(x)).cpu()


def _differ(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() > TOLERANCE * first.abs().max())


def check_rows_are_independent(ensemble: Ensemble, x: Tensor) -> None:
    """`x` are a few real inputs."""
    repeated = x[:1].expand_as(x).contiguous()
    if _differ(_outputs(ensemble, x)[:, 0], _outputs(ensemble, repeated)[:, 0]):
        raise InputError(
            "The network's output for one input depends on the others in its batch, even in "
            "evaluation mode, so no promise could hold. Look for BatchNorm with "
            "track_running_stats=False, or a layer that lacks batch_first=True."
        )


def answers_of(ensemble: Ensemble, blanks: Tensor) -> Tensor | None:
    """Its outputs on made-up inputs like `blanks`, to know its code by. None if they are random."""
    x = normal(seeded(0), *blanks.shape) if blanks.is_floating_point() else blanks
    answers = _outputs(ensemble, x)
    again = _outputs(ensemble, x, seed=1)
    return answers if answers.isfinite().all() and not _differ(answers, again) else None


def check_answers(ensemble: Ensemble, blanks: Tensor, saved: Tensor) -> None:
    if (answers := answers_of(ensemble, blanks)) is None or _differ(saved, answers):
        raise InputError(
            "The saved weights fit this network, but it gives other outputs than the one that was "
            "trained. Pass the same factory, with the same layers and activations."
        )
