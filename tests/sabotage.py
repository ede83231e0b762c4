"""Make training stop or fail at chosen steps."""

from contextlib import contextmanager

import pytest

from demur.nn import Trainer


@contextmanager
def _raising(error, is_due):
    real = Trainer.take_step

    def take_step(trainer):
        if is_due(trainer.step):
            raise error
        return real(trainer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Trainer, "take_step", take_step)
        yield


@contextmanager
def interrupted_at(step):
    """The run inside must reach `step`, where it gets a Ctrl-C."""
    with _raising(KeyboardInterrupt, lambda now: now == step), pytest.raises(KeyboardInterrupt):
        yield


def no_training(before=float("inf")):
    """A run inside fails if it takes any step, or any `before` the one given."""
    error = AssertionError("This step should not have been trained.")
    return _raising(error, lambda now: now < before)
