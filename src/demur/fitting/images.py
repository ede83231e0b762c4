"""Images as a kind of input: as pixels, or as a pretrained encoder's embeddings."""

import importlib.util
from pathlib import Path
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.data.inputs import ImageInputs
from demur.data.split import Shares
from demur.encoding.images.backbone import load_backbone
from demur.encoding.images.embeddings import EmbeddingEncoder, Embeddings, ImageEmbedder
from demur.encoding.images.encoder import EncodedImages, PixelEncoder, point_size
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


class ImageKind(InputKind):
    # Labelled images are dear, and each one that trains counts for more than a table's row does.
    held_out_shares = Shares(0.1, 0.05, 1 / 3)
    too_slow: ClassVar = {"ebde-original": "takes days on pixels"}

    def encode(
        self, data: Dataset, known: Dataset, classes: Tensor | None, options: Options
    ) -> EncodedImages:
        images = cast(ImageInputs, data.inputs).images
        height, width = np.median(images.survey.sizes[known.rows], axis=0)
        size = (height, width)
        colour_share = float(images.survey.in_colour[known.rows].mean())
        embedder = None
        if isinstance(options.network, Pretrained):
            embedder = _embedder(options.network, size, options.device)
        elif options.network is None and defaults.is_photographic(size, colour_share):
            embedder = _default_embedder(size, options)

        if embedder is None:
            shape = defaults.pixel_shape(size, colour_share, options.network)
            pixels = Pixels(images, shape, options.verbose)
            space = defaults.augmented_space(options.network, pixels, known.rows, classes)
            note(f"Images are read as {_seen(pixels)}{_variations(space)}.")
            traits = TraitRanges.fit(pixels.traits[known.rows])
            return EncodedImages(PixelEncoder(space, traits, point_size(space.shape)), pixels)

        embedded = Embeddings(images, embedder, options.verbose)
        advice = "" if options.network else ' For a network trained from scratch, ask for "cnn".'
        note(f"Images are embedded by {embedder.origin}, at {_seen(embedded)}.{advice}")
        traits = TraitRanges.fit(embedded.traits[known.rows])
        encoder = EmbeddingEncoder.fit(embedder, embedded[known.index], traits)
        return EncodedImages(encoder, embedded)

    def training_space(
        self, encoded: EncodedImages, known: Dataset, target: Target | None
    ) -> InputSpace:
        if isinstance(encoded.encoder, EmbeddingEncoder):
            return embedding_space(encoded[known.index], known, target)
        return encoded.encoder.space

    def plan(self, encoder: Any, x: Rows, target: Target | None, options: Options) -> Plan:
        if isinstance(encoder, EmbeddingEncoder):
            return embedding_plan(options.network or Pretrained(), len(x))
        return defaults.pixel_plan(options.network, encoder.space.shape, len(x))


def _embedder(network: Pretrained, size: Size, device: torch.device) -> ImageEmbedder:
    source = in_full(network.source)
    if not Path(source).is_dir():
        log(f"Loading {source}, which is downloaded on first use.")
    backbone = load_backbone(source, network.revision, device)
    side = network.size or defaults.encoder_side(size, backbone)
    if not backbone.accepts(side):
        raise InputError(f"{source} cannot embed images of {side}×{side} pixels.")
    origin = Origin.of(source, backbone.revision, backbone.fingerprints, network.cache)
    return ImageEmbedder(origin, device, side)


def _default_embedder(size: Size, options: Options) -> ImageEmbedder | None:
    finding = "These images look like photographs, on which a pretrained encoder is far better"
    if importlib.util.find_spec("transformers") is None:
        warn(
            f'{finding}, but it needs the "pretrained" extra. A small CNN is trained from scratch '
            'instead; asking for "cnn" silences this.'
        )
        return None
    try:
        return _embedder(Pretrained(), size, options.device)
    except EncoderUnavailableError as error:
        if options.is_older_run:
            return None
        # Or else the same job would train a far worse model on the day that the hub is down.
        raise EncoderUnavailableError(
            f"{finding}. {error} To train a small CNN from scratch instead, use --network cnn "
            '(in Python: network="cnn").'
        ) from error


def _seen(resized: Resized) -> str:
    channels, height, width = resized.shape
    return f"{width}×{height} pixels in {'colour' if channels == 3 else 'grey'}"


def _variations(space: ImageSpace) -> str:
    changes = {"mirrored": space.flip, f"shifted by up to {space.pad} px": space.pad}
    varied = " and ".join(change for change, made in changes.items() if made)
    return f", and in training {varied}" if varied else ""
