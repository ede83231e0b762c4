"""Where the members look in an image, where they disagree, and what it resembles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from demur.encoding.images.embeddings import EmbeddingEncoder
from demur.encoding.images.encoder import EncodedImages, as_bytes
from demur.errors import warn
from demur.estimators.images import nearest_images
from demur.estimators.model import Model
from demur.estimators.tasks import Classification, Regression
from demur.trust.gradcam import Maps, grad_cam
from demur.trust.signals import View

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
        neighbours: Thumbnails of the nearest stored training images: uint8 [N, k, H', W', C].
        neighbour_names: [N][k].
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


def explain_images(model: Model, encoded: EncodedImages) -> ImageExplanation:
    gallery, rows = encoded.encoder.gallery, torch.arange(len(encoded))
    if not gallery.names:
        warn("This model stores no training images (max_stored_rows), so none can be shown.")
    for fault in list(encoded.faults.values())[:3]:
        warn(f"{fault}, so it is shown as plain grey.")

    def measure(view: View) -> tuple[Tensor, ...]:
        x = encoded.pictures(view.index.tolist())
        chosen = view.outputs.argmax(2) * isinstance(model.task, Classification)
        parts = [_maps(model, x[part], chosen[:, part]) for part in rows[: len(x)].split(BLOCK)]
        near = (
            nearest_images(model, view, N_NEAREST) if gallery.names else view.index[:, None][:, :0]
        )
        return (
            torch.from_numpy(as_bytes(x)),
            view.outputs.transpose(0, 1),
            torch.cat([part.members.transpose(0, 1) for part in parts]).float(),
            torch.cat([part.disagreement for part in parts]).float(),
            near,
        )

    images, outputs, maps, disagreement, near = model.collect(encoded, measure)
    return ImageExplanation(
        names=[encoded.images.name(row) for row in range(len(encoded))],
        images=images.numpy(),
        predictions=[_prediction(model, members) for members in outputs],
        votes=[[_prediction(model, own[None]) for own in members] for members in outputs],
        maps=maps.numpy(),
        disagreement=disagreement.numpy(),
        epds=model.task.likelihood.epds(outputs.transpose(0, 1)).numpy(),
        neighbours=gallery.thumbnails[near].numpy(),
        neighbour_names=[[gallery.names[i] for i in row] for row in near.tolist()],
    )


def _maps(model: Model, x: Tensor, chosen: Tensor) -> Maps:
    ensemble, encoder = model.ensemble, model.encoder

    def through_backbone(x: Tensor) -> tuple[Tensor, list[Tensor]]:
        assert isinstance(encoder, EmbeddingEncoder)
        embeddings, activations = encoder.backbone.trace(x)
        outputs = ensemble(encoder.standardise(embeddings).to(ensemble.head.weight))
        return outputs, [activations] * ensemble.n_members

    trace = through_backbone if isinstance(encoder, EmbeddingEncoder) else None
    return grad_cam(ensemble, model.task.likelihood, x, chosen, trace)


def _prediction(model: Model, outputs: Tensor) -> str:
    """Of the members whose `outputs` [M, O] these are."""
    task: Any = model.task
    if isinstance(task, Regression):
        return f"{task.target.decode(outputs[:, 0].mean(0, keepdim=True))[0]:.4g}"
    confidence, best = task.probabilities(outputs[:, None])[0].max(0)
    return f"{task.target.classes[int(best)]} ({confidence:.0%})"
