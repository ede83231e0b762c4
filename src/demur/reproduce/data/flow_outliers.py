"""Synthetic outliers for a table: Gaussian draws that a RealNVP finds less likely than any row."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from demur.errors import InputError, import_extra
from demur.randomness import borrowed_global_state
from demur.reproduce.data.tables import Scaling
from demur.reproduce.problem import fingerprint
from demur.reproduce.store import Store

BATCH_ROWS = 256
LEARNING_RATE = 3e-3
MAX_ROUNDS = 100


@dataclass(frozen=True)
class FlowOutliers:
    """Section 4.4 of the thesis gives the procedure, but none of these values.

    Args:
        count: How many outliers to make.
        width: The standard deviation of the draws, in standardised units.
        margin: A draw's log-density must be this far below that of the least likely row.
        couplings: The flow's number of coupling layers.
        hidden: The widths of each coupling's network.
        steps: The flow's training steps.
        jitter: Noise on the flow's training rows. Without it, a column with few distinct values
            has an unbounded density.
    """

    count: int = 1000
    width: float = 2.0
    margin: float = 1.0
    couplings: int = 4
    hidden: tuple[int, ...] = (32, 32)
    steps: int = 600
    jitter: float = 0.05

    def make(self, inputs: Tensor, store: Store) -> Tensor:
        """Outliers [count, D] in the units of `inputs` [N, D]. The flow is fitted only once."""
        scaling = Scaling.of(inputs)
        settings = {**asdict(self), "data": fingerprint(inputs)}
        kept = store.cached("outliers", settings, lambda: {"x": self._draw(scaling.apply(inputs))})
        return kept["x"] * scaling.spread + scaling.mean

    def _draw(self, x: Tensor) -> Tensor:
        with borrowed_global_state(0):
            density = self._fit(x)
            threshold = density.log_prob(x).min() - self.margin
            found = x[:0]
            for _ in range(MAX_ROUNDS):
                draws = self.width * torch.randn(self.count, x.shape[1])
                found = torch.cat([found, draws[density.log_prob(draws) < threshold]])
                if len(found) >= self.count:
                    return found[: self.count]
        raise InputError(
            f"Only {len(found)} of {MAX_ROUNDS * self.count:,} draws were less likely than every "
            "row of the table. Look for a corrupt value in it."
        )

    def _fit(self, x: Tensor) -> Any:
        flows = import_extra("zuko.flows", "reproduce", "Making outliers for the UCI tables")
        flow = flows.RealNVP(x.shape[1], transforms=self.couplings, hidden_features=self.hidden)
        optimiser = torch.optim.Adam(flow.parameters(), LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, self.steps)
        for _ in range(self.steps):
            rows = x[torch.randint(len(x), (BATCH_ROWS,))]
            optimiser.zero_grad()
            flow().log_prob(rows + self.jitter * torch.randn_like(rows)).mean().neg().backward()
            optimiser.step()
            schedule.step()
        return flow.requires_grad_(False)()
