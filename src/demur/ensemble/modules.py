"""Members that are ordinary PyTorch modules, run one after another so that BatchNorm works."""

import copy
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Generator, Tensor, nn

from demur.ensemble.base import Bodies, Factory
from demur.errors import InputError
from demur.notices import warn
from demur.precision import has_bfloat16
from demur.randomness import borrowed_global_state, integers
from demur.torch_settings import WITHOUT_CUDNN


class ModuleBodies(Bodies):
    has_modes = True

    def __init__(
        self,
        factory: Factory,
        input_shape: tuple[int, ...],
        n_members: int,
        generator: Generator,
        example: Tensor | None = None,
    ) -> None:
        super().__init__()
        example = torch.zeros(2, *input_shape) if example is None else example[:2].cpu()
        with borrowed_global_state(int(integers(generator, 2**62))):
            made = [_make(factory, input_shape) for _ in range(max(n_members, 2))]
            # Copies keep training from changing a module that the caller still holds.
            members = [copy.deepcopy(module) for module in made[:n_members]]
            widths = {_feature_width(member, example) for member in members}
            if n_members > 1 and _same_weights(made[0], made[1]):
                _reinitialise(members[1:])
        if len(widths) > 1:
            raise InputError(f"The factory's modules differ in their widths: {sorted(widths)}.")
        self.width = widths.pop()
        self.members = nn.ModuleList(members).train()
        self._recurrent = [layer for layer in self.modules() if isinstance(layer, nn.RNNBase)]

    def forward(self, x: Tensor, per_member: bool = False) -> Tensor:
        # cuDNN cannot go backward through a recurrent layer that is in evaluation mode.
        avoids_cudnn = torch.is_grad_enabled() and not all(rnn.training for rnn in self._recurrent)
        inputs = list(x) if per_member else [x] * len(self.members)
        with WITHOUT_CUDNN if avoids_cudnn else nullcontext():
            # The clone protects the other members from one that works in place.
            features = [own(rows.clone()) for own, rows in zip(self.members, inputs, strict=True)]
        return torch.stack(features)

    def member_weights(self) -> Tensor:
        trainable = [[p for p in member.parameters() if p.requires_grad] for member in self.members]
        if not trainable[0]:
            raise InputError("The factory's module has no trainable weights to push apart.")
        return torch.stack([torch.cat([p.flatten() for p in weights]) for weights in trainable])


class ConvolutionalBodies(ModuleBodies):
    """Built-in image networks: channels last in memory, and mixed precision in training."""

    rounds_on_cpu = False
    """Whether a CPU trains in mixed precision, as a GPU always does."""

    def __init__(
        self, factory: Factory, input_shape: tuple[int, ...], n_members: int, generator: Generator
    ) -> None:
        if len(input_shape) != 3:
            raise InputError("This network takes images, not a table. Use the mlp network.")
        super().__init__(factory, input_shape, n_members, generator)
        self.has_modes = any(isinstance(layer, nn.BatchNorm2d) for layer in self.modules())

    def forward(self, x: Tensor, per_member: bool = False) -> Tensor:
        batches = x if per_member else x[None]
        inputs = [batch.contiguous(memory_format=torch.channels_last) for batch in batches]
        if not per_member:
            inputs *= len(self.members)
        # Scores are compared with calibrated ones, so only training may round more coarsely.
        rounds = self.training and (self.rounds_on_cpu or x.device.type != "cpu")
        with mixed_precision(x.device) if rounds else nullcontext():
            features = [member(batch) for member, batch in zip(self.members, inputs, strict=True)]
        return torch.stack(features).to(x.dtype)


def mixed_precision(device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 where it is native. Its range is that of float32, so losses need no scaling."""
    is_native = device.type in ("cpu", "cuda") and has_bfloat16(device)
    return torch.autocast(device.type, torch.bfloat16) if is_native else nullcontext()


def _make(factory: Factory, input_shape: tuple[int, ...]) -> nn.Module:
    module = factory(input_shape)
    if not isinstance(module, nn.Module):
        kind = type(module).__name__
        raise InputError(f"The network factory must return a torch.nn.Module, not a {kind}.")
    return module


def _feature_width(module: nn.Module, example: Tensor) -> int:
    """Run the module once, which also gives lazy layers their weights."""
    try:
        with torch.no_grad():
            features = module.cpu().float().eval()(example.clone())
    except (RuntimeError, IndexError) as error:
        kind = str(example.dtype).removeprefix("torch.")
        raise InputError(
            f"The factory's module fails on {kind} inputs of shape {list(example.shape)}: {error}"
        ) from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != 2:
        found = list(features.shape) if isinstance(features, Tensor) else type(features).__name__
        raise InputError(
            f"The factory's module must return features [B, H]; for 2 inputs it gave {found}."
        )
    return features.shape[1]


def _same_weights(first: nn.Module, second: nn.Module) -> bool:
    pairs = [
        (a, b)
        for a, b in zip(first.parameters(), second.parameters(), strict=False)
        if a.requires_grad and not isinstance(a, nn.UninitializedParameter)
    ]
    return bool(pairs) and all(torch.equal(a, b) for a, b in pairs)


def _reinitialise(members: list[nn.Module]) -> None:
    """Identical members would never come apart. Frozen layers keep their weights."""
    warn(
        "The network factory gives the same weights every time, so the trainable layers of "
        "every member but the first were initialised afresh."
    )
    for member in members:
        for layer in member.modules():
            trainable = [p for p in layer.parameters(recurse=False) if p.requires_grad]
            reset = getattr(layer, "reset_parameters", getattr(layer, "_reset_parameters", None))
            if trainable and reset is not None:
                reset()
