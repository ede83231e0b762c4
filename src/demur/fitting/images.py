"""Images as a kind of input: as pixels, or as a pretrained encoder's embeddings."""

import importlib.util
from collections.abc import Collection
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.images.backbone import load_backbone
from demur.encoding.images.collection import Images, is_images
from demur.encoding.images.embeddings import Embedder, EmbeddingEncoder, Embeddings, Origin
from demur.encoding.images.encoder import EncodedImages, Gallery, PixelEncoder, point_size
from demur.encoding.images.listing import image_column, images_of
from demur.encoding.images.resized import Pixels, Resized
from demur.encoding.images.space import ImageSpace
from demur.encoding.pretrained.hub import EncoderUnavailableError, in_full
from demur.encoding.schema.text import quoted
from demur.encoding.space import Rows
from demur.ensemble import Pretrained
from demur.errors import InputError, warn
from demur.fitting import image_defaults as defaults
from demur.fitting.kind import Context, InputKind
from demur.fitting.options import Options
from demur.fitting.split import Shares
from demur.method import Plan
from demur.notes import Notes


class ImageKind(InputKind):
    # Labelled images are dear, and each one that trains counts for more than a table's row does.
    held_out_shares = Shares(0.1, 0.05, 1 / 3)
    too_slow: ClassVar = {"ebde-original": "takes days on pixels"}

    def __init__(self, given: Any, inputs: Any, options: Options, notes: Notes) -> None:
        super().__init__(given, inputs, options, notes)
        self.images = Images(inputs)

    @staticmethod
    def read(X: Any, options: Options, notes: Notes) -> Any:
        name = image_column(X, options.columns or ()) if isinstance(X, pd.DataFrame) else None
        if name is not None:
            others = " The other columns are not used (to use only those, --ignore this one)."
            notes.log(f"Column {quoted(name)} lists images.{others if X.shape[1] > 1 else ''}")
            return images_of(X, name).items
        if not is_images(X) or (options.columns and isinstance(X, pd.DataFrame)):
            return None
        if options.columns:
            raise InputError("columns describes a table, but these inputs are images.")
        return images_of(X).items

    def append(self, more: Any, unneeded: Collection[str]) -> None:
        self.inputs = [*self.inputs, *images_of(more).items]
        self.images = Images(self.inputs)

    def fingerprints(self) -> NDArray[np.uint64]:
        return self.images.survey.hashes

    def unusable(self) -> dict[int, str]:
        faults = self.images.survey.faults
        if len(faults) == len(self.images):
            raise InputError(f"None of the {len(faults):,} images can be read: {faults[0]}.")
        return faults

    def encode(
        self, context: Context, training: NDArray[np.int64], strata: Tensor | None
    ) -> EncodedImages:
        survey, network = self.images.survey, self.options.network
        height, width = np.median(survey.sizes[training], axis=0)
        size, colour_share = (height, width), float(survey.in_colour[training].mean())
        origin = None
        if isinstance(network, Pretrained):
            origin = self._origin(network, size)
        elif network is None and defaults.is_photographic(size, colour_share):
            origin = self._default_origin(size)
        max_stored, verbose = self.options.max_stored_rows, self.options.verbose
        if origin is None:
            pixels = Pixels(self.images, defaults.pixel_shape(size, colour_share, network), verbose)
            space = defaults.augmented_space(network, pixels, training, strata)
            self.notes.add(f"Images are read as {_seen(pixels)}{_variations(space)}.")
            gallery = Gallery.fit(pixels, training, max_stored)
            return EncodedImages(PixelEncoder(space, gallery, point_size(space.shape)), pixels)
        embedder = Embedder(origin, self.options.device)
        embedded = Embeddings(self.images, embedder, verbose)
        source = origin.source + (f" (revision {origin.revision[:7]})" if origin.revision else "")
        why = "" if network else ' For a network trained from scratch, ask for "cnn".'
        self.notes.add(f"Images are embedded by {source}, at {_seen(embedded)}.{why}")
        x = embedded[torch.from_numpy(training)]
        gallery = Gallery.fit(embedded, training, max_stored)
        return EncodedImages(
            EmbeddingEncoder.fit(embedder, x, strata, context.has_targets, gallery), embedded
        )

    def plan(self, encoder: Any, x: Rows, has_targets: bool) -> Plan:
        if isinstance(encoder, EmbeddingEncoder):
            return defaults.embedding_plan(self.options.network or Pretrained(), len(x))
        return defaults.pixel_plan(self.options.network, encoder.space.shape, len(x))

    def _origin(self, network: Pretrained, size: tuple[float, float]) -> Origin:
        source = in_full(network.source)
        if not Path(source).is_dir():
            self.notes.log(f"Loading {source}, which is downloaded on first use.")
        backbone = load_backbone(source, network.revision, self.options.device)
        side = network.size or defaults.encoder_side(size, backbone)
        if not backbone.accepts(side):
            raise InputError(f"{source} cannot embed images of {side}×{side} pixels.")
        return Origin(source, backbone.revision, backbone.fingerprint, side, network.cache)

    def _default_origin(self, size: tuple[float, float]) -> Origin | None:
        instead = 'A small CNN is trained from scratch instead; asking for "cnn" silences this.'
        if importlib.util.find_spec("transformers") is None:
            warn(
                "These images look like photographs, on which a pretrained encoder is far more "
                f'accurate, but it needs the "pretrained" extra. {instead}'
            )
            return None
        try:
            return self._origin(Pretrained(), size)
        except EncoderUnavailableError as error:
            warn(f"{error} {instead}")
            return None


def _seen(resized: Resized) -> str:
    channels, height, width = resized.shape
    return f"{width}×{height} pixels in {'colour' if channels == 3 else 'grey'}"


def _variations(space: ImageSpace) -> str:
    changes = {"mirrored": space.flip, f"shifted by up to {space.pad} px": space.pad}
    varied = " and ".join(change for change, made in changes.items() if made)
    return f", and in training {varied}" if varied else ""
