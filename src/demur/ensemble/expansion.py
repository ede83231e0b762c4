"""Fixed inputs that an MLP gets beside the raw values, and how they are found in the data."""

import itertools

import numpy as np
import torch
from scipy.stats import chi2
from torch import Tensor, nn

from demur.randomness import draw_by_weight

Matrix = tuple[tuple[float, ...], ...]

RAMP_REACH = 0.5
CONTRAST_REACH = 8.0
FAINT_VARIANCE = 0.1
VARIANCE_FLOOR = 1e-6
SIGNIFICANCE = 1e-5
MAX_CONTRASTS = 32
MAX_CONTRAST_COLUMNS = 1000


def quantile_edges(x: Tensor, bins: int) -> Matrix:
    """The edges of up to `bins` equally full bins for each column of `x` [N, D]."""
    quantiles = np.quantile(x.cpu().numpy(), np.linspace(0, 1, bins + 1), axis=0, method="lower")
    distinct = [np.unique(column.astype(float).round(4)).tolist() for column in quantiles.T]
    # One bin would only repeat the raw value.
    return tuple(tuple(edges) if len(edges) > 2 else () for edges in distinct)


def balanced(x: Tensor, y: Tensor | None) -> Tensor:
    """As many rows of `x`, with each class as often, so that bins are fine where a rare one is."""
    if y is None or y.is_floating_point():
        return x
    return x[draw_by_weight(y.bincount()[y].double().reciprocal().cpu(), 0.5)]


def telling_contrasts(x: Tensor, y: Tensor) -> Matrix:
    """The principal directions of `x` [N, D] that hardly vary and yet predict `y`, whitened.

    Where columns are near copies of each other, the target may lie in their small differences,
    which gradient descent is too slow to find. Whitening every direction would amplify noise too.
    Each result is a constant, then a weight for each of the leading columns.
    """
    x = x.cpu().double()
    y = y.cpu()
    varied = ((x > x.amin(0)) & (x < x.amax(0))).any(0).nonzero()[:MAX_CONTRAST_COLUMNS, 0]
    if len(varied) < 2 or not y.numel() or y.min() == y.max():
        return ()
    centre = x[:, varied].mean(0)
    centred = x[:, varied] - centre
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(x))
    variances = variances[-(len(x) // 2) :]
    axes = axes[:, -(len(x) // 2) :]
    axes = axes * (variances.clamp_min(0) + VARIANCE_FLOOR).rsqrt()

    # Uncorrelated scores of unit length, so each one's t statistic is a scaled inner product.
    scores = centred @ axes / len(x) ** 0.5
    effects = _effects(scores, y)
    noise = (1 - effects.square().sum(0)).clamp_min(1e-12) / max(len(x) - len(effects) - 1, 1)
    evidence = torch.where(variances < FAINT_VARIANCE, (effects.square() / noise).sum(1), 0)
    count = int((evidence > chi2.isf(SIGNIFICANCE, effects.shape[1])).sum())
    axes = axes[:, evidence.topk(min(count, MAX_CONTRASTS)).indices]

    weights = axes.new_zeros(axes.shape[1], int(varied[-1]) + 1).index_copy_(1, varied, axes.T)
    return tuple(map(tuple, torch.cat([-(centre @ axes)[:, None], weights], 1).tolist()))


def _effects(scores: Tensor, y: Tensor) -> Tensor:
    """The inner products [D, K] of `scores` [N, D] with an orthonormal coding of the target."""
    if y.is_floating_point():
        centred = (y.double() - y.double().mean(0)).reshape(len(y), -1)
        return scores.T @ (centred / centred.norm(dim=0).clamp_min(1e-30))
    # Helmert's contrasts set each class against all that are left, and need only sums by class.
    _, codes, counts = y.unique(return_inverse=True, return_counts=True)
    sums = scores.new_zeros(len(counts), scores.shape[1]).index_add_(0, codes, scores)[1:]
    counts = counts[1:, None].double()
    sums_left = scores.sum(0) - sums.cumsum(0) + sums
    shares = counts / (len(y) - counts.cumsum(0) + counts)
    return ((sums - shares * sums_left) / (counts * (1 - shares)).sqrt()).T


class Expansion(nn.Module):
    """[..., D] -> [..., D + K]: the raw values, a ramp across each bin (Gorishniy et al. 2022),
    and the contrasts. Each added input is linear up to its reach, and flat beyond.

    The raw values stay, or the members would go flat outside the training range.
    """

    column: Tensor
    weights: Tensor
    middle: Tensor
    slope: Tensor
    reach: Tensor

    def __init__(self, edges: Matrix, contrasts: Matrix) -> None:
        super().__init__()
        bins = [(i, a, b) for i, cuts in enumerate(edges) for a, b in itertools.pairwise(cuts)]
        column, left, right = torch.tensor(bins).view(len(bins), 3).unbind(1)
        lines = torch.tensor(contrasts) if contrasts else torch.empty(0, 1)
        reaches = [RAMP_REACH] * len(bins) + [CONTRAST_REACH] * len(lines)
        self.register_buffer("column", column.long())
        self.register_buffer("weights", lines[:, 1:].T.contiguous())
        self.register_buffer("middle", torch.cat([(left + right) / 2, -lines[:, 0]]))
        self.register_buffer("slope", torch.cat([1 / (right - left), torch.ones(len(lines))]))
        self.register_buffer("reach", torch.tensor(reaches))

    def forward(self, x: Tensor) -> Tensor:
        sources = [x.index_select(-1, self.column)] if len(self.column) else []
        if self.weights.numel():
            sources.append(x[..., : len(self.weights)] @ self.weights)
        added = (torch.cat(sources, -1) - self.middle) * self.slope
        return torch.cat([x, added.clamp(-self.reach, self.reach)], -1)

    def pull_back(self, gradient: Tensor, expanded: Tensor) -> Tensor:
        """From the gradient [B, D + K] at this module's output `expanded`, to its input."""
        n_raw = expanded.shape[-1] - len(self.reach)
        n_ramps = len(self.column)
        is_linear = expanded[:, n_raw:].abs() < self.reach
        added = torch.where(is_linear, gradient[:, n_raw:] * self.slope, 0)
        total = gradient[:, :n_raw].index_add(1, self.column, added[:, :n_ramps])
        total[:, : len(self.weights)] += added[:, n_ramps:] @ self.weights.T
        return total
