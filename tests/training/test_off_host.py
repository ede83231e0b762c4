"""Training on a device other than the CPU, as far as a machine without one can check it."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import demur
from demur import nn
from demur.randomness import normal, seeded
from demur.training import loop

X, Y = normal(seeded(0), 40, 4), torch.arange(40) % 2
TABLE = nn.TableSpace(-torch.ones(2), torch.ones(2), torch.tensor([0, 1, 2, 2]))
IMAGES = nn.ImageSpace((1, 2, 2), flip=True, pad=1, fill="black")


class MetaGenerator(torch.Generator):
    @property
    def device(self):
        return torch.device("meta")


class BlockingCopies(TorchDispatchMode):
    """Counts the copies from the host that make it wait."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs)
        is_copy = function is torch.ops.aten._to_copy.default
        if is_copy and args[0].device != result.device and not kwargs.get("non_blocking"):
            self.count += 1
        return result


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("space", [TABLE, IMAGES], ids=lambda space: space.kind)
def test_a_step_of_ebde_original_never_waits_for_the_device(monkeypatch, space, precision):
    """The meta device holds no values, so reading one back raises."""
    monkeypatch.setattr(loop, "seeded", lambda seed, device: MetaGenerator())
    ensemble = nn.Ensemble(demur.MLP((4,)), space.shape, 2, 2).to("meta")
    method = demur.EBDEOriginal(langevin_steps=2, buffer_size=8, clamp=True, precision=precision)
    recipe, data = nn.Recipe(9, 4, optimiser="sgd", clip=1), nn.Dataset(X.view(-1, *space.shape), Y)
    trainer = nn.Trainer(ensemble, nn.Categorical(2), method, recipe, space, data)
    with BlockingCopies() as copies:
        assert trainer.take_step()
    assert copies.count == 0


def test_off_the_host_the_next_check_finds_a_gradient_that_was_not_finite(monkeypatch):
    monkeypatch.setattr(loop, "_is_on_host", lambda value: False)
    ensemble, recipe = nn.Ensemble(demur.MLP((4,)), (4,), 2, 2), nn.Recipe(30, 8, n_checks=3)
    trainer = nn.Trainer(
        ensemble, nn.Categorical(2), demur.DeepEnsemble(), recipe, TABLE, nn.Dataset(X, Y)
    )

    def overflow(gradient):
        # The norm overflows, and yet Adam leaves the weights finite.
        return gradient + 1e30 if trainer.step == 14 and not trainer.history.rollbacks else gradient

    ensemble.head.bias.register_hook(overflow)
    assert trainer.run().rollbacks == [20]
