"""Images as a kind of input: as pixels, or as a pretrained encoder's embeddings."""

import importlib.util
import math
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.inputs import ImageInputs
from demur.data.split import Shares
from demur.encoding.images.backbone import Backbone, load_backbone
from demur.encoding.images.embedder import ImageEmbedder
from demur.encoding.images.embeddings import EmbeddingEncoder, Embeddings
from demur.encoding.images.encoder import EncodedImages, ImageEncoder, PixelEncoder, point_size
from demur.encoding.images.patches import Patching
from demur.encoding.images.resized import Pixels, Resized
from demur.encoding.images.space import ImageSpace
from demur.encoding.images.traits import TraitRanges
from demur.encoding.pretrained.embedder import Origin
from demur.encoding.pretrained.hub import EncoderUnavailableError, in_full
from demur.encoding.space import InputSpace, Rows
from demur.ensemble.pretrained import Pretrained
from demur.errors import InputError
from demur.fitting import image_defaults as defaults
from demur.fitting.embeddings import embedding_plan, embedding_space
from demur.fitting.kind import InputKind
from demur.fitting.options import Options
from demur.method.plan import Plan
from demur.notices import log, note, warn
from demur.tasks.target import Target

Size = tuple[float, float]
NOTABLY_SHRUNK = 1.2
MEMBERS_BESIDE_PATCHES = 2


class ImageKind(InputKind):
    # Labelled images are dear, and each one that trains counts for more than a table's row does.
    held_out_shares = Shares(0.1, 0.05, 1 / 3)
    too_slow: ClassVar = {"ebde-original": "takes days on pixels"}

    def encode(
        self, data: Dataset, known: Dataset, classes: Tensor | None, options: Options
    ) -> EncodedImages:
        images = cast(ImageInputs, data.inputs).images
        sizes = images.survey.sizes[known.rows]
        height, width = np.median(sizes, axis=0)
        size = (height, width)
        colour_share = float(images.survey.in_colour[known.rows].mean())
        backbone = None
        if isinstance(options.network, Pretrained):
            backbone = _backbone(options.network, options.device)
        elif options.network is None and defaults.is_photographic(size, colour_share):
            backbone = _default_backbone(options)

        if backbone is None:
            shape = defaults.pixel_shape(size, colour_share, options.network)
            encoded = _as_pixels(Pixels(images, shape, options.verbose), known, classes, options)
            note(f"Images are read as {_seen(encoded.resized)}{_variations(encoded.encoder)}.")
            return encoded

        network = cast(Pretrained, options.network or Pretrained())
        patching = None
        if data.targets is None and not options.is_older_run:
            patching = defaults.patching_for(sizes, network.size, backbone)
        if patching is None:
            side = network.size or defaults.encoder_side(size, backbone)
        else:
            side = defaults.accepted_side(defaults.SIDE_BESIDE_PATCHES, backbone)
        embedder = _embedder(network, backbone, side, options.device)
        embedded = Embeddings(images, embedder, options.verbose)
        advice = "" if options.network else ' For a network trained from scratch, ask for "cnn".'
        whole = "Images" if patching is None else "Whole images"
        note(f"{whole} are embedded by {embedder.origin}, at {_seen(embedded)}.{advice}")
        if patching is not None:
            note(_describe_patches(patching, size))
        return _embedding_encoder(embedder, embedded, known, patching).encoded(embedded)

    def encode_again(
        self,
        encoded: EncodedImages,
        data: Dataset,
        known: Dataset,
        classes: Tensor | None,
        options: Options,
    ) -> EncodedImages:
        old = encoded.encoder
        if not isinstance(old, EmbeddingEncoder):
            return _as_pixels(cast(Pixels, encoded.resized), known, classes, options)
        encoder = _embedding_encoder(old.embedder, encoded.resized, known, old.patching)
        return EncodedImages(encoder, encoded.resized, encoded.patches)

    def training_space(
        self, encoded: EncodedImages, known: Dataset, target: Target | None
    ) -> InputSpace:
        if isinstance(encoded.encoder, EmbeddingEncoder):
            return embedding_space(encoded[known.index], known, target)
        return encoded.encoder.space

    def plan(self, encoder: Any, x: Rows, target: Target | None, options: Options) -> Plan:
        if isinstance(encoder, EmbeddingEncoder):
            plan = embedding_plan(options.network or Pretrained(), len(x))
            return replace(plan, n_members=MEMBERS_BESIDE_PATCHES) if encoder.patching else plan
        return defaults.pixel_plan(options.network, math.prod(encoder.space.shape[1:]), len(x))


def _as_pixels(
    pixels: Pixels, known: Dataset, classes: Tensor | None, options: Options
) -> EncodedImages:
    space = defaults.augmented_space(options.network, pixels, known.rows, classes)
    traits = TraitRanges.fit(pixels.traits[known.rows])
    return EncodedImages(PixelEncoder(space, traits, point_size(space.shape)), pixels)


def _embedding_encoder(
    embedder: ImageEmbedder, embedded: Resized, known: Dataset, patching: Patching | None
) -> EmbeddingEncoder:
    traits = TraitRanges.fit(embedded.traits[known.rows])
    return EmbeddingEncoder.fit(embedder, embedded[known.index], traits, patching)


def _backbone(network: Pretrained, device: torch.device) -> Backbone:
    source = in_full(network.source)
    if not Path(source).is_dir():
        log(f"Loading {source}, which is downloaded on first use.")
    return load_backbone(source, network.revision, device)


def _embedder(
    network: Pretrained, backbone: Backbone, side: int, device: torch.device
) -> ImageEmbedder:
    source = in_full(network.source)
    if not backbone.accepts(side):
        raise InputError(f"{source} cannot embed images of {side}×{side} pixels.")
    origin = Origin.of(source, backbone.revision, backbone.fingerprints, network.cache)
    return ImageEmbedder(origin, device, side)


def _default_backbone(options: Options) -> Backbone | None:
    finding = "These images look like photographs, on which a pretrained encoder is far better"
    if importlib.util.find_spec("transformers") is None:
        warn(
            f'{finding}, but it needs the "pretrained" extra. A small CNN is trained from scratch '
            'instead; asking for "cnn" silences this.'
        )
        return None
    try:
        return _backbone(Pretrained(), options.device)
    except EncoderUnavailableError as error:
        if options.is_older_run:
            return None
        # Or else the same job would train a far worse model on the day that the hub is down.
        raise EncoderUnavailableError(
            f"{finding}. {error} To train a small CNN from scratch instead, use --network cnn "
            '(in Python: network="cnn").'
        ) from error


def _describe_patches(patching: Patching, size: Size) -> str:
    height, width = (patching.stride * count for count in patching.grid(*size))
    text = (
        f"To find defects, they are also scaled to {width}×{height}, and cut into patches of "
        f"{patching.stride} pixels."
    )
    if (shrunk := size[1] / width) < NOTABLY_SHRUNK:
        return text
    return (
        f"{text} That is {shrunk:.2g} times smaller than the images. For finer defects, raise "
        f"--size from {patching.largest} (in Python: network=demur.Pretrained(size=...))."
    )


def _seen(resized: Resized) -> str:
    channels, height, width = resized.shape
    return f"{width}×{height} pixels in {'colour' if channels == 3 else 'grey'}"


def _variations(encoder: ImageEncoder) -> str:
    space = cast(ImageSpace, encoder.space)
    changes = {"mirrored": space.flip, f"shifted by up to {space.pad} px": space.pad}
    varied = " and ".join(change for change, made in changes.items() if made)
    return f", and in training {varied}" if varied else ""
