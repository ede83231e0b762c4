"""Making what new inputs are compared with: centres of clusters, or on request, rows."""

from collections.abc import Collection
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from demur.data.dataset import Dataset
from demur.encoding.encoder import Chunk
from demur.encoding.scaling import plausible
from demur.fitting.job import Job
from demur.fitting.patches import train_patches
from demur.fitting.priors import train_priors
from demur.method.ebde import EBDE
from demur.microaggregation import MIN_ROWS, cluster_means, cluster_rows
from demur.predictors.base import Predictor
from demur.tasks.classes import Classes
from demur.trust.reference import StoredFeatures, joined_features
from demur.trust.signals.base import OrdinaryRows, without_text
from demur.trust.signals.features import FeatureDistance
from demur.trust.signals.output import OutputDeviation, outputs_of
from demur.trust.signals.patches import PatchEnergy
from demur.trust.signals.priors import PriorEnergy
from demur.trust.stored import TrainingRows
from demur.trust.summaries import Centres, rough_means, rough_spreads

MIN_MEASURED_ROWS = 5000
MAX_CLUSTERED_VALUES = 2**27
"""Half a gigabyte. Of a larger data set, a random sample is clustered."""
N_CLUSTERS = (4000, 20_000)
CENTRE_VALUES = 2**21
"""Clusters grow past five rows where their centres would hold more numbers, within `N_CLUSTERS`."""


def ordinary_rows(
    job: Job, predictor: Predictor, known: Dataset, signals: Collection[str]
) -> OrdinaryRows:
    """With all that these `signals` need."""
    max_rows = job.options.max_stored_rows
    measured = known
    if isinstance(job.target, Classes):
        # Only the rows with targets show how a class varies, and a Guard's reference has none.
        measured = job.start.split.training.originals()
    measured = measured.head(max(max_rows, MIN_MEASURED_ROWS))
    classes = _classes(job, measured)
    encoder = job.encoded.encoder
    rows = OrdinaryRows(job.points(measured), classes, encoder.text_ids, predictor.offers, None)
    known = known.head(max_rows or MAX_CLUSTERED_VALUES // rows.points.shape[1])
    points = job.points(known)
    features = None
    uses_features = FeatureDistance.name in signals or encoder.similar_by_features
    if uses_features and "features" in predictor.offers:
        features = _features(job, predictor, measured, known)
    if features and PriorEnergy.name in signals and isinstance(job.options.method, EBDE):
        plain = without_text(points, rows.text_ids)
        rows = replace(rows, priors=train_priors(plain, features.rows, job.options))
    if PatchEnergy.name in signals:
        rows = replace(rows, patches=train_patches(job, job.encoded.patches, known))
    if OutputDeviation.name in signals:
        rows = replace(rows, outputs=_outputs(job, predictor))
    if not max_rows:
        return _with_centres(rows, job, known, points, features)
    thumbnails = job.encoded.thumbnails(known.index, torch.arange(len(known)))
    return replace(rows, reference=TrainingRows(points, features, thumbnails, known.dependence))


def _features(job: Job, predictor: Predictor, measured: Dataset, known: Dataset) -> StoredFeatures:
    """With a row for each that is `known`."""

    def joined(chunk: Chunk) -> Tensor:
        return joined_features(cast(Tensor, predictor.features(chunk)))

    [of_measured] = job.encoded.collect(lambda chunk: (joined(chunk),), measured.index)
    features = StoredFeatures.fit(of_measured, _classes(job, measured))
    if np.array_equal(measured.rows, known.rows):
        return replace(features, rows=features.project(of_measured))
    [rows] = job.encoded.collect(lambda chunk: (features.project(joined(chunk)),), known.index)
    return replace(features, rows=rows)


def _outputs(job: Job, predictor: Predictor) -> tuple[Tensor, Tensor]:
    rows = job.training.head(MIN_MEASURED_ROWS)
    prediction = predictor.predict_rows(job.encoded, rows.index)
    outputs = outputs_of(prediction)[prediction.is_answered]
    points = job.points(rows)[prediction.is_answered]
    if isinstance(job.target, Classes):
        return points, outputs
    is_plausible = torch.from_numpy(plausible(outputs[:, 0].numpy()))
    return points[is_plausible], outputs[is_plausible]


def _with_centres(
    rows: OrdinaryRows,
    job: Job,
    known: Dataset,
    points: Tensor,
    features: StoredFeatures | None,
) -> OrdinaryRows:
    """One partition serves all signals: the centres of overlapping clusters could be subtracted."""
    spaces = [without_text(points, rows.text_ids)]
    if features is not None:
        spaces.append(features.rows)
    clusters = _clusters(torch.cat(list(map(_of_unit_variance, spaces)), 1), _classes(job, known))
    if features is not None:
        features = replace(features, rows=cluster_means(features.rows, clusters))

    centres = cluster_means(points, clusters)
    variances = cluster_means((points - centres[clusters]).square_(), clusters)
    text_centres = {}
    if rows.text_ids is not None:
        text_centres = _text_centres(points, rows.text_ids)
        centres[:, rows.text_ids > 0] = 0
    numbers = job.encoded.encoder.numbers
    # A new row is further from a centre than the rows that made it.
    widening = (MIN_ROWS + 1) / (MIN_ROWS - 1)
    reference = Centres(
        points=rough_means(centres, variances),
        features=features,
        thumbnails=job.encoded.thumbnails(known.index, clusters),
        numbers=numbers,
        log_spreads=rough_spreads((widening * variances[:, numbers]).sqrt()),
        variances=widening * variances.clamp_max(4).mean(0),
        text_centres=text_centres,
    )
    return replace(rows, reference=reference, clustered=(points, clusters))


def _clusters(points: Tensor, classes: Tensor) -> Tensor:
    fewest, most = N_CLUSTERS
    n_clusters = min(max(CENTRE_VALUES // points.shape[1], fewest), most)
    return cluster_rows(points, classes, max(round(len(points) / n_clusters), MIN_ROWS))


def _text_centres(points: Tensor, text_ids: Tensor) -> dict[str, Tensor]:
    centres = {}
    for number in range(1, int(text_ids.max()) + 1):
        coordinates = (text_ids == number).nonzero()[:, 0]
        texts = points[:, coordinates]
        clusters = _clusters(texts, torch.zeros(len(texts), dtype=torch.long))
        centres[str(int(coordinates[0]))] = cluster_means(texts, clusters).half()
    return centres


def _of_unit_variance(points: Tensor) -> Tensor:
    return points / points.var(0).sum().sqrt().clamp_min(1e-9)


def _classes(job: Job, rows: Dataset) -> Tensor:
    classes = rows.classes(job.target)
    return torch.zeros(len(rows), dtype=torch.long) if classes is None else classes
