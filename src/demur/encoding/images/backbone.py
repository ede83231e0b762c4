"""A frozen image encoder from transformers."""

import inspect
import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from demur.encoding.pretrained import hub
from demur.encoding.pretrained.weights import Fingerprints, WeightHashes
from demur.errors import InputError

IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
USUAL_SIDE = 224
UNSUPPORTED_STEPS = ("do_flip_channel_order", "do_flip_channels", "rescale_offset", "include_top")


class _Reached(Exception):
    """Ends a pass at the block that is wanted, and carries its output."""


@dataclass(frozen=True, eq=False)
class Backbone:
    """Images [B, 3, S, S] in [-1, 1] -> embeddings [B, D].

    Args:
        model: The transformers module.
        revision: The hub's commit. A local folder has none.
        fingerprints: Hashes of all that the embeddings depend on.
        mean, spread: [3, 1, 1] each; what the model's training subtracted and divided by.
        side: The side of the images that it was made for.
        patch: Other sides should be multiples of this.
    """

    model: nn.Module
    revision: str | None
    fingerprints: Fingerprints
    mean: Tensor
    spread: Tensor
    side: int
    patch: int

    @property
    def _has_class_token(self) -> bool:
        names = [name.rpartition(".")[2] for name, _ in self.model.named_parameters()]
        return "cls_token" in names or "class_embedding" in names

    def _last_state(self, x: Tensor) -> Tensor:
        pixels = ((x + 1) / 2 - self.mean.to(x)) / self.spread.to(x)
        accepted = inspect.signature(self.model.forward).parameters
        options: dict[str, Any] = {}
        if "interpolate_pos_encoding" in accepted and x.shape[2:] != (self.side, self.side):
            options["interpolate_pos_encoding"] = True
        if "noise" in accepted:
            # A masked autoencoder shuffles its patches by this.
            n_patches = (x.shape[2] // self.patch) * (x.shape[3] // self.patch)
            options["noise"] = torch.arange(n_patches).to(x).expand(len(x), -1)
        return self.model(pixel_values=pixels, **options).last_hidden_state

    def _pool(self, state: Tensor) -> Tensor:
        # Not the model's pooler, whose weights many checkpoints leave random.
        if state.ndim == 4:
            return state.mean((2, 3))
        return state[:, 0] if self._has_class_token else state.mean(1)

    @torch.no_grad()
    def embed(self, x: Tensor) -> Tensor:
        return self._pool(self._last_state(x))

    @property
    def blocks(self) -> nn.ModuleList:
        """A transformer's layers, or a convolutional network's stages."""
        return max((m for m in self.model.modules() if isinstance(m, nn.ModuleList)), key=len)

    @torch.no_grad()
    def embed_patches(self, x: Tensor, block: int, stride: int) -> Tensor:
        """[B, 3, H, W] -> [B, H / stride, W / stride, D], from a `block` that counts from 1."""
        grid = x.shape[2] // stride, x.shape[3] // stride
        state = self._state_after(x, block)
        if state.ndim == 4:
            return adaptive_avg_pool2d(state, grid).movedim(1, 3)
        # Class tokens and registers come first.
        tokens = state[:, -math.prod(grid) :].unflatten(1, grid)
        norms = [m for m in self.model.children() if isinstance(m, nn.LayerNorm)]
        return norms[-1](tokens) if norms else tokens

    def _state_after(self, x: Tensor, block: int) -> Tensor:
        thread = threading.get_ident()  # other threads' passes meet the same hook

        def stop(layer: nn.Module, inputs: object, output: Any) -> None:
            if threading.get_ident() == thread:
                raise _Reached(output[0] if isinstance(output, tuple) else output)

        try:
            with self.blocks[block - 1].register_forward_hook(stop):
                self._last_state(x)
        except _Reached as reached:
            return reached.args[0]
        raise ValueError(f"block {block} was never run")

    def accepts(self, side: int) -> bool:
        return self._runs(self.embed, side, side)

    def gives_patches(self, block: int, stride: int) -> bool:
        """In pictures of any shape."""
        embed = partial(self.embed_patches, block=block, stride=stride)
        return self._runs(embed, 5 * stride, 7 * stride)

    def _runs(self, embed: Callable[[Tensor], Tensor], height: int, width: int) -> bool:
        try:
            embed(torch.zeros(1, 3, height, width, device=next(self.model.parameters()).device))
        except (RuntimeError, ValueError, AttributeError):
            return False
        return True

    def trace(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The embeddings, and the last activations [B, C, h, w] that they flow through."""
        if not self._has_class_token:
            state = self._last_state(x)
            if state.ndim == 3:
                state = state.mT.unflatten(2, (math.isqrt(state.shape[1]), -1))
            return self._pool(state), state
        # The patches last reach the class token through the final block's attention.
        norms = [(n, m) for n, m in self.blocks[-1].named_modules() if isinstance(m, nn.LayerNorm)]
        norm = norms[0][1]
        grid = x.shape[2] // self.patch
        seen = []
        thread = threading.get_ident()  # other threads' passes meet the same hook

        def detour(layer: nn.Module, inputs: object, tokens: Tensor) -> Tensor:
            if threading.get_ident() != thread:
                return tokens
            others, patches = tokens.tensor_split([tokens.shape[1] - grid**2], 1)
            seen.append(patches.mT.unflatten(2, (grid, grid)))
            return torch.cat([others, seen[0].flatten(2).mT], 1)

        with norm.register_forward_hook(detour):
            return self._pool(self._last_state(x)), seen[0]


def load_backbone(
    source: str,
    revision: str | None,
    device: torch.device,
    overrides: Mapping[str, Any] | None = None,
) -> Backbone:
    """`source` is a name on the Hugging Face hub, or a folder that `save_pretrained` wrote.

    `overrides` take the place of its own settings for preparing pixels.
    """
    with hub.ONE_AT_A_TIME:
        model, commit, hashes, settings = _load(source, revision, device, hub.file_stamps(source))
    settings = {"unmasked": hasattr(model.config, "mask_ratio"), **settings, **(overrides or {})}
    if steps := [key for key in UNSUPPORTED_STEPS if settings.get(key)]:
        raise InputError(
            f"{source} prepares its images with {steps[0]}, which demur does not do. Choose "
            "another encoder, such as a ViT, DINOv2, CLIP or ResNet."
        )
    mean, spread = _normalisation(settings)
    numbers = repr((mean.tolist(), spread.tolist())).encode()
    remark = b"unmasked" if settings["unmasked"] else b""
    patch = getattr(model.config, "patch_size", None)
    return Backbone(
        model=model,
        revision=commit,
        fingerprints=hashes.fingerprints(numbers, remark),
        mean=mean.view(-1, 1, 1),
        spread=spread.view(-1, 1, 1),
        side=_side(settings, model.config),
        patch=patch if isinstance(patch, int) else 1,
    )


def _normalisation(settings: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """What to subtract from pixels in [0, 1], and what to divide them by."""
    mean, spread = (torch.tensor(settings.get(key) or IMAGENET[key]) for key in IMAGENET)
    if not settings.get("do_normalize", True):
        mean = torch.zeros(3)
        spread = torch.ones(3)
    factor = settings.get("rescale_factor") or 1 / 255
    white = 255 * factor if settings.get("do_rescale", True) else 255
    if math.isclose(white, 1, rel_tol=1e-4):
        return mean, spread
    return mean / white, spread / white


class _Loaded(NamedTuple):
    model: Any
    commit: str | None
    hashes: WeightHashes
    settings: dict[str, Any]
    """Those of its image processor."""


@lru_cache(maxsize=1)
def _load(source: str, revision: str | None, device: torch.device, stamps: object) -> _Loaded:
    loaded = hub.load(source, revision, _read)
    loaded.model.to(device)
    return loaded


def _read(repository: hub.Repository) -> _Loaded:
    whole, missing = repository.model()
    model = getattr(whole, "vision_model", whole)
    if "pixel_values" not in inspect.signature(model.forward).parameters:
        kind = type(whole).__name__
        raise InputError(f"{repository.source} is a {kind}, which does not encode images.")
    if hasattr(model.config, "mask_ratio"):
        model.config.mask_ratio = 0.0  # or it would hide random patches, as in its own training
    hashes = WeightHashes.of(repository, model, missing)
    return _Loaded(model, repository.commit, hashes, _preprocessing(repository))


def _preprocessing(repository: hub.Repository) -> dict[str, Any]:
    """The image processor's settings. The processor itself may need torchvision."""
    if repository.commit is None and not any(repository.folder.glob("*processor_config.json")):
        return {}
    read = repository.transformers.ImageProcessingMixin.get_image_processor_dict
    return read(repository.place, revision=repository.revision)[0]


def _side(settings: dict[str, Any], config: Any) -> int:
    cropped = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    size = cropped or settings.get("size") or getattr(config, "image_size", USUAL_SIDE)
    if isinstance(size, dict):
        size = size.get("height") or size.get("shortest_edge")
    return size if isinstance(size, int) else USUAL_SIDE
