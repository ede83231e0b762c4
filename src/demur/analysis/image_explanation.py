"""Where the members look in an image, where they disagree, and what it resembles."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.analysis.anomaly_maps import AnomalyMaps
from demur.analysis.gradcam import Maps, grad_cam
from demur.analysis.overlays import SMALL_SIDE, overlay
from demur.encoding.encoder import Chunk
from demur.encoding.images.embeddings import EmbeddingEncoder
from demur.encoding.images.encoder import EncodedImages, mean_thumbnails, points_per_thumbnail
from demur.encoding.images.resized import as_bytes
from demur.notices import warn
from demur.predictors.ensemble import EnsemblePredictor, as_ensemble
from demur.tasks.classes import Classes
from demur.tasks.prediction import Prediction
from demur.tasks.quantities import Quantities
from demur.tasks.quantity import Quantity
from demur.tasks.target import Target
from demur.trust.assessor import Assessor

N_NEAREST = 3
BLOCK = 8


@dataclass(frozen=True, eq=False)
class ImageExplanation:
    """Everything has a row for each image. `demur.plots.contact_sheet` draws it.

    Attributes:
        names: Each image's file, or its position.
        images: uint8 [N, H, W, C], as the network sees them.
        predictions: The ensemble's, as text.
        votes: Each member's own prediction, as text: [N][M].
        maps: Each member's Grad-CAM for its own prediction: [N, M, h, w].
        disagreement: The same kind of map for the EPDS: [N, h, w].
        epds: [N].
        neighbours: The most similar training images, as thumbnails that are each a mean of five:
            uint8 [N, k, H', W', C].
        neighbour_names: Their captions: [N][k].
        anomaly_maps: From a detector of defects, or else None: how unusual each pixel is, [N][H, W]
            at each image's own size. Good images seldom exceed 1. An unreadable one's is empty.
        overlays: Those maps drawn over small copies of the images: [N] of uint8 [H', W', 3].
    """

    names: list[str]
    images: NDArray[np.uint8]
    predictions: list[str]
    votes: list[list[str]]
    maps: NDArray[np.float32]
    disagreement: NDArray[np.float32]
    epds: NDArray[np.float64]
    neighbours: NDArray[np.uint8]
    neighbour_names: list[list[str]]
    anomaly_maps: list[NDArray[np.float32]] | None = None
    overlays: list[NDArray[np.uint8]] | None = None


def explain_images(model: Assessor, encoded: EncodedImages) -> ImageExplanation:
    predictor = as_ensemble(model.predictor, "Grad-CAM")
    caption = partial(_caption, model.target, predictor)
    if (reference := model.reference) is None:
        warn("This model has no thumbnails, so nothing similar can be shown. Fit it again.")
    for fault in list(encoded.faults.values())[:3]:
        warn(f"{fault}, so it is shown as plain grey.")

    def similar(chunk: Chunk, prediction: Prediction) -> Tensor:
        if reference is None:
            return torch.empty(len(chunk.x), 0, dtype=torch.uint8)
        count = N_NEAREST * points_per_thumbnail(reference)
        return mean_thumbnails(reference, model.most_similar(chunk, prediction, count))

    def measure(chunk: Chunk) -> tuple[Tensor, ...]:
        prediction: Any = predictor.predict(chunk)
        x = encoded.resized.pictures(chunk.rows.tolist())
        # A number's first output is its mean.
        chosen = torch.zeros(prediction.members.shape[:2], dtype=torch.long)
        if isinstance(model.target, Classes):
            chosen = prediction.members.argmax(2)
        pairs = zip(x.split(BLOCK), chosen.split(BLOCK, 1), strict=True)
        parts = [_maps(predictor, encoded.encoder, *pair) for pair in pairs]
        return (
            torch.from_numpy(as_bytes(x)),
            prediction.members.transpose(0, 1),
            torch.cat([part.members.transpose(0, 1) for part in parts]).float(),
            torch.cat([part.disagreement for part in parts]).float(),
            similar(chunk, prediction),
        )

    images, outputs, maps, disagreement, near = encoded.collect(measure)
    explanation = ImageExplanation(
        names=[encoded.resized.images.name(row) for row in range(len(encoded))],
        images=images.numpy(),
        predictions=[caption(members) for members in outputs],
        votes=[[caption(own[None]) for own in members] for members in outputs],
        maps=maps.numpy(),
        disagreement=disagreement.numpy(),
        epds=predictor.likelihood.epds(outputs.transpose(0, 1)).numpy(),
        neighbours=near.numpy(),
        neighbour_names=[["mean of 5 images"] * near.shape[1] for _ in near],
    )
    if (found := AnomalyMaps.of(model, encoded)) is None:
        return explanation
    rows = range(len(encoded))
    drawn = (overlay(found, row, SMALL_SIDE) for row in rows)
    return replace(
        explanation,
        anomaly_maps=[found.at(row) for row in rows],
        overlays=[explanation.images[row] if own is None else own for row, own in enumerate(drawn)],
    )


def _caption(target: Target | None, predictor: EnsemblePredictor, members: Tensor) -> str:
    """The prediction from the outputs [M, O], as text."""
    value = predictor.likelihood.summary(members[:, None], predictor.temperature)[0][0]
    if isinstance(target, Classes):
        return f"{target.classes[value.argmax()]} ({value.max():.0%})"
    if isinstance(target, Quantities):
        pairs = zip(target.parts.values(), value, strict=True)
        return ", ".join(f"{part.in_units(own):.4g}" for part, own in pairs)
    return f"{target.in_units(value):.4g}" if isinstance(target, Quantity) else ""


def _maps(predictor: EnsemblePredictor, encoder: Any, x: Tensor, chosen: Tensor) -> Maps:
    def through_backbone(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        embeddings, activations = encoder.embedder.encoder.trace(x)
        outputs = predictor.ensemble(predictor.ensemble.place(encoder.standardise(embeddings)))
        return outputs, [activations] * len(outputs)

    trace = through_backbone if isinstance(encoder, EmbeddingEncoder) else None
    return grad_cam(predictor.ensemble, predictor.likelihood, x, chosen, trace)
