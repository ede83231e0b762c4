"""An MLP's inputs on a common footing, with a learnt gain for each column."""

import torch
from torch import Generator, Tensor, nn

from demur.ensemble.expansion import Expansion, Matrix
from demur.microaggregation import blurred_columns
from demur.randomness import uniform

GAIN_RATE = 6.0
"""A gain is exp(this × its parameter), so that it moves faster than the weights behind it."""

REACH = 4.0
"""No training value is further out. At unit variance, a column that is nearly always zero would
shout in the other rows, and the members would be sure and wrong there."""

RARITY_POWER = 0.4
MAX_RARITY = 3.0


def find_scaling(x: Tensor, expansion: Expansion | None) -> Matrix:
    """For each of the inputs that `expansion` makes of `x` [N, D]: its range, the middle and the
    width of its bend (0 for none), its centre and its scale, and its rarity.

    A number is bent by asinh, in units of its typical distance from the median. That leaves the
    bulk of a column alone and draws in a long tail, which would otherwise squeeze the bulk to a
    point. Marks, such as one-hot categories, are only centred.
    """
    x = x.cpu().float()
    inputs = x if expansion is None else expansion(x)
    middles, widths, rarities = torch.zeros(3, inputs.shape[1])
    is_mark = ((x == 0) | (x == 1)).all(0)
    numbers = (~is_mark).nonzero()[:, 0]
    if len(numbers):
        # All of this is saved, and must not be any one row's values.
        blurred = blurred_columns(x[:, numbers])
        middles[numbers] = blurred.median(0).values
        gaps = (blurred - middles[numbers]).abs()
        widths[numbers] = gaps.masked_fill(gaps == 0, torch.nan).nanmedian(0).values.nan_to_num()
    bent = widths > 0
    widths[bent] = widths[bent].clamp_min(1e-6)
    ranges = middles + _rounded_outwards(torch.stack(tuple(inputs.aminmax(dim=0))) - middles)
    inputs = torch.cat([ranges, inputs])
    inputs[:, bent] = _asinh((inputs[:, bent] - middles[bent]) / widths[bent])
    ends, inputs = inputs.split([2, len(x)])
    spreads = inputs.std(0, correction=0)
    reaches = (ends - inputs.mean(0)).abs().amax(0)
    scales = torch.where(bent, spreads.maximum(reaches / REACH).clamp_min(1e-3), 1)
    of_marks = (2 * spreads[: x.shape[1]]).pow(-2 * RARITY_POWER).clamp_max(MAX_RARITY)
    rarities.fill_(1)[: x.shape[1]] = torch.where(is_mark, of_marks, 1)
    table = torch.stack([*ranges, middles, widths, inputs.mean(0), scales, rarities], 1)
    return tuple(map(tuple, table.tolist()))


def _rounded_outwards(gaps: Tensor) -> Tensor:
    """By up to a fifth."""
    return gaps.sign() * ((4 * gaps.abs().log2()).ceil() / 4).exp2()


def _asinh(z: Tensor) -> Tensor:
    if z.dtype == torch.float64 and not torch.compiler.is_exporting():
        return z.asinh()
    # ONNX Runtime has none for float64, and in training this is the faster.
    sign = 1 - 2 * (z < 0).to(z.dtype)
    return sign * (sign * z + (z.square() + 1).sqrt()).log()


class Conditioning(nn.Module):
    """[..., I] -> [..., I], by the `scaling` of `find_scaling`. `columns` [I] names each input's
    column, whose inputs share a gain and are hidden together."""

    columns: Tensor
    bent: Tensor
    bends: Tensor
    centres: Tensor
    scales: Tensor
    rarities: Tensor
    """Above 1 for a mark that few rows have, and so is easily fitted to their noise."""

    def __init__(self, scaling: Matrix, columns: Tensor, n_members: int) -> None:
        super().__init__()
        low, high, middles, widths, centres, scales, rarities = torch.tensor(scaling).T.contiguous()
        bent = widths.nonzero()[:, 0]
        bends = torch.stack([low, high, middles, widths, scales])[:, bent]
        # The settings hold all of these, so the weights need not.
        constants = {"columns": columns, "bent": bent, "bends": bends, "centres": centres}
        for name, values in (constants | {"scales": scales, "rarities": rarities}).items():
            self.register_buffer(name, values, persistent=False)
        self.log_gains = nn.Parameter(torch.zeros(n_members, int(columns.max()) + 1))

    def forward(self, inputs: Tensor) -> Tensor:
        if len(self.bent):
            low, high, middles, widths, scales = self.bends
            values = inputs.index_select(-1, self.bent)
            inside = values.clamp(low, high)
            # Beyond the training range it is straight again, so that the members drift apart.
            bent = _asinh((inside - middles) / widths) + (values - inside) * scales
            inputs = inputs.index_copy(-1, self.bent, bent)
        return inputs - self.centres

    def factors(self) -> Tensor:
        """What each member multiplies each input by: [M, I, 1]."""
        gains = (GAIN_RATE * self.log_gains).exp()
        return (gains.index_select(1, self.columns) / self.scales)[..., None]

    def draw_shown(self, n_rows: int, share: float, generator: Generator) -> Tensor:
        """Factors [M, B, I] that hide `share` of the columns, on average over the rows.

        A hidden column is at its centre in every bin and category, as no real cell is. So the
        members can tell, and what they learn of whole rows stays unbiased.
        """
        n_members, n_columns = self.log_gains.shape
        # Each member takes the same draws a row further on, which saves most of them.
        draws = uniform(generator, n_rows + n_members - 1, n_columns + 1)
        shown = (draws[:, 1:] >= 2 * share * draws[:, :1]).to(self.centres.dtype)
        return shown.index_select(1, self.columns).unfold(0, n_rows, 1).mT
