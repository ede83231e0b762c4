"""Images as a kind of input: as pixels, or as a pretrained encoder's embeddings."""

import importlib.util
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Generator, Tensor
from torch.nn import functional

from demur.encoding.encoder import Encoded, Encoder
from demur.encoding.images.backbone import EncoderUnavailableError, load_backbone
from demur.encoding.images.collection import Images, as_images, is_images
from demur.encoding.images.embeddings import EmbeddingEncoder, Origin
from demur.encoding.images.encoder import EncodedImages, ImageEncoder, PixelEncoder
from demur.encoding.images.space import ImageSpace
from demur.encoding.schema.text import quoted
from demur.encoding.space import Rows
from demur.ensemble import Pretrained
from demur.ensemble.cnn import ImageNetwork
from demur.errors import InputError, warn
from demur.estimators import image_defaults as defaults
from demur.estimators.modality import Modality
from demur.estimators.options import Options
from demur.estimators.tasks import Classification, Regression
from demur.likelihood import Categorical, Likelihood
from demur.method import Plan
from demur.randomness import normal
from demur.trust.neighbours import nearest
from demur.trust.signals import View

if TYPE_CHECKING:
    from demur.estimators.model import Model

SIGNALS = {
    "pixels": {"epds": 2.0, "features": 3.0, "distance": 1.0, "entropy": 0.5},
    "embeddings": {"epds": 1.0, "entropy": 1.0, "whitened": 1.5, "distance": 0.5},
}


class ImageModality(Modality):
    name = "image"
    # Labelled images are dear, and each one that trains counts for more than a table's row does.
    held_out_shares = (0.1, 0.05)
    step_lengths = (0.02, 0.01)

    def recognises(self, X: Any) -> bool:
        return is_images(X)

    def read(self, X: Any) -> Images:
        return as_images(X)

    def fingerprints(self, inputs: Images) -> NDArray[np.uint64]:
        return inputs.survey.hashes

    def unusable(self, inputs: Images) -> dict[int, str]:
        faults = inputs.survey.faults
        if len(faults) == len(inputs):
            raise InputError(f"None of the {len(inputs):,} images can be read: {faults[0]}.")
        return faults

    def fit_encoder(
        self, inputs: Images, training_rows: NDArray[np.int64], options: Options
    ) -> tuple[Encoder, Encoded]:
        if options.columns:
            raise InputError("columns describes a table, but these inputs are images.")
        height, width = np.median(inputs.survey.sizes[training_rows], axis=0)
        size, colour_share = (height, width), float(inputs.survey.in_colour[training_rows].mean())
        origin = None
        if isinstance(options.network, Pretrained):
            origin = _origin(options.network, size, options)
        elif options.network is None and defaults.is_photographic(size, colour_share):
            origin = _default_origin(size, options)
        if origin is None:
            pixels = PixelEncoder(
                ImageSpace(defaults.pixel_shape(size, colour_share, options.network))
            )
            return pixels, pixels.encode(inputs, options.verbose)
        encoder = EmbeddingEncoder(origin, options.device)
        encoded = encoder.encode(inputs, options.verbose)
        encoder.standardise_by(encoded.embeddings[training_rows])
        return encoder, encoded

    def study(
        self, encoder: Any, encoded: Any, rows: Tensor, y: Tensor, options: Options
    ) -> list[str]:
        encoder.remember(encoded, rows, options.max_stored_rows)
        channels, height, width = encoder.picture_shape
        seen = f"{width}×{height} pixels in {'colour' if channels == 3 else 'grey'}"
        if isinstance(encoder, EmbeddingEncoder):
            encoder.space.shape_noise(encoded[rows], y)
            origin = encoder.origin
            revision = f" (revision {origin.revision[:7]})" if origin.revision else ""
            why = "" if options.network else ' For a network trained from scratch, ask for "cnn".'
            return [f"Images are embedded by {origin.source}{revision}, at {seen}.{why}"]
        space = encoder.space = _augmented_space(encoder, encoded, rows, y, options)
        changes = ["mirrored"] * space.flip + [f"shifted by up to {space.pad} px"] * (space.pad > 0)
        varied = f", and in training {' and '.join(changes)}" if changes else ""
        return [f"Images are read as {seen}{varied}."]

    def encoder_from_json(self, state: dict[str, Any]) -> Encoder:
        kind = EmbeddingEncoder if state["name"] == EmbeddingEncoder.name else PixelEncoder
        return kind.from_json(state)

    def plan(self, encoder: Encoder, likelihood: Likelihood, x: Rows, options: Options) -> Plan:
        if isinstance(encoder, EmbeddingEncoder):
            return defaults.embedding_plan(options.network or Pretrained(), len(x))
        return defaults.pixel_plan(options.network, encoder.space.shape, len(x))

    def signals(self, encoder: Encoder, likelihood: Likelihood) -> dict[str, float]:
        weights = dict(SIGNALS[encoder.name])
        if not isinstance(likelihood, Categorical):
            del weights["entropy"]
        return weights

    def reasons(self, model: "Model", encoded: EncodedImages, rows: Tensor) -> list[str]:
        reasons = []
        for view in model.views(encoded, rows):
            strongest = model.detector.evidence(view, model.task.likelihood).argmax(1).tolist()
            for position, row in enumerate(view.index.tolist()):
                signal = _in_words(model, view, position, model.detector.names[strongest[position]])
                reasons.append("; ".join([*encoded.oddities(row), signal]))
        return reasons

    def chain_starts(self, model: "Model", count: int, generator: Generator) -> Tensor:
        """Draws from a Gaussian fitted to the training images, so that none is one of them."""
        encoder, gaussian = model.encoder, model.detector.reference
        spreads = gaussian.variances[:-1].sqrt()
        x = gaussian.centre + (normal(generator, count, len(spreads)) * spreads) @ gaussian.axes.T
        if isinstance(encoder, PixelEncoder):
            small = x.unflatten(1, (-1, *encoder.point_size))
            x = functional.interpolate(small, encoder.space.shape[1:], mode="bilinear")
        return encoder.space.clamp(x.float())

    def decode(self, model: "Model", x: Tensor) -> Any:
        encoder, bank = model.encoder, model.detector.reference.bank
        if not isinstance(encoder, EmbeddingEncoder):
            return encoder.decode(x)
        no_way_back = "A pretrained encoder has no way back from embeddings to pixels"
        if not len(bank):
            raise InputError(f"{no_way_back}, and this model stores no training images to show.")
        warn(f"{no_way_back}, so these are the training images nearest to the samples.")
        return encoder.gallery.thumbnails[nearest(x, bank, 1)[1][:, 0]].numpy()


def _source(network: Pretrained) -> str:
    """A folder is recorded in full, so that the model opens from any other."""
    folder = Path(network.source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else network.source


def relocate_encoder(state: dict[str, Any], network: Pretrained) -> None:
    """Point a saved encoder's `state` at another copy of the same weights."""
    if state.get("name") != EmbeddingEncoder.name:
        raise InputError("This model has no pretrained encoder.")
    state["origin"] |= {"source": _source(network), "revision": network.revision}


def _origin(network: Pretrained, size: tuple[float, float], options: Options) -> Origin:
    source = _source(network)
    if options.verbose and not Path(source).is_dir():
        print(f"Loading {source}, which is downloaded on first use.", file=sys.stderr)
    backbone = load_backbone(source, network.revision, options.device)
    side = network.size or defaults.encoder_side(size, backbone)
    if not backbone.accepts(side):
        raise InputError(f"{source} cannot embed images of {side}×{side} pixels.")
    return Origin(source, backbone.revision, backbone.fingerprint, side, network.cache)


def _default_origin(size: tuple[float, float], options: Options) -> Origin | None:
    instead = 'A small CNN is trained from scratch instead; asking for "cnn" silences this.'
    if importlib.util.find_spec("transformers") is None:
        warn(
            "These images look like photographs, on which a pretrained encoder is far more "
            f'accurate, but it needs the "pretrained" extra. {instead}'
        )
        return None
    try:
        return _origin(Pretrained(), size, options)
    except EncoderUnavailableError as error:
        warn(f"{error} {instead}")
        return None


def _augmented_space(
    encoder: PixelEncoder, encoded: EncodedImages, rows: Tensor, y: Tensor, options: Options
) -> ImageSpace:
    """A quantity may be a position or an angle, so regression gets only what was asked for."""
    network, shape = options.network, encoder.space.shape
    flip, shift = (
        (network.flip, network.shift) if isinstance(network, ImageNetwork) else (None, None)
    )
    has_classes = not y.is_floating_point()
    if flip is None:
        flip = has_classes and defaults.mirroring_is_safe(encoder, encoded, rows, y)
    if shift is None:
        shift = defaults.default_shift(shape) if has_classes else 0
    return ImageSpace(shape, flip, shift)


def _in_words(model: "Model", view: View, position: int, signal: str) -> str:
    """What the strongest signal says of one image."""
    task, outputs = model.task, view.outputs[:, position]
    if signal == "epds" and isinstance(task, Regression):
        low, high = task.target.decode(torch.stack(outputs[:, 0].aminmax()))
        return f"the members disagree, from {low:.4g} to {high:.4g}"
    if signal == "epds" and isinstance(task, Classification):
        votes = Counter(task.target.classes[outputs.argmax(1).numpy()].tolist())
        *others, last = (quoted(label) for label, _ in votes.most_common(3))
        if not others:
            return f"the members differ in how sure they are of {last}"
        return f"the members disagree between {', '.join(others)} and {last}"
    if signal == "entropy" and isinstance(task, Classification):
        best = task.probabilities(outputs[:, None]).max()
        return f"no class stands out: the likeliest has {best:.0%}"
    assert isinstance(model.encoder, ImageEncoder)
    if not model.encoder.gallery.names:
        return "unlike the training images"
    closest = int(nearest_images(model, view, 1, slice(position, position + 1)))
    return f"unlike the training images; the nearest is {model.encoder.gallery.names[closest]}"


def nearest_images(model: "Model", view: View, count: int, which: slice = slice(None)) -> Tensor:
    """Positions [B, count] in the gallery: by embedding, or else by the members' features."""
    reference = model.detector.reference
    if isinstance(model.encoder, EmbeddingEncoder):
        return nearest(view.points[which], reference.bank, count)[1]
    return nearest(reference.project(view.features[:, which]), reference.feature_bank, count)[1]
