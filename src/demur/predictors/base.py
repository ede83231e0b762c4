"""All that the assessor asks of whatever predicts."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from demur.encoding.encoder import Chunk, Encoded, Encoder
from demur.errors import InputError
from demur.likelihood.base import Likelihood
from demur.saved import Tree
from demur.tasks.prediction import Prediction
from demur.tasks.target import Target
from demur.threads import chunk_threads


class Predictor(ABC):
    name: ClassVar[str]
    offers: frozenset[str] = frozenset()
    """Which of "members" and "features" its predictions have, and whether those have "priors"."""
    likelihood: Likelihood | None = None
    """What the outputs of its members mean, if it has members."""
    is_correctable: ClassVar[bool] = True
    """Whether `update` may shift its predictions."""
    reads_given: ClassVar[bool] = False
    """Whether it takes the inputs as the user gave them, and not their encoding."""

    @abstractmethod
    def predict(self, chunk: Chunk) -> Prediction: ...

    @abstractmethod
    def to_tree(self) -> Tree: ...

    @classmethod
    @abstractmethod
    def from_tree(
        cls, tree: Tree, encoder: Encoder, target: Target | None, code: Any, device: torch.device
    ) -> Self:
        """`code` is whatever the user gave `load`, because a file holds none."""

    @property
    def tolerance(self) -> float:
        """Scores this close are ties: a repeated row must not beat its twin by a rounding error."""
        return 1e-9

    @property
    def columns(self) -> list[str]:
        """Those that its predictions are read from, if it cannot make any itself."""
        return []

    @property
    def facts(self) -> dict[str, Any]:
        """For reports."""
        return {"method": self.name}

    def is_light(self) -> bool:
        """Whether it is a small network of demur's own, on the CPU."""
        return False

    def threads_for(self, encoded: Encoded) -> AbstractContextManager[None]:
        """How to use the processor's cores while scoring these inputs."""
        is_table = encoded.encoder.profile == "table" and encoded.encoder.text_ids is None
        return chunk_threads() if is_table and self.is_light() else nullcontext()

    def verify(self, encoder: Encoder) -> None:  # noqa: B027
        """After loading: refuse the user's code, unless it answers as it did in the fit."""

    def features(self, chunk: Chunk) -> Tensor | None:
        """Those of `predict`, where the rest is not needed."""
        return self.predict(chunk).features

    def predict_rows(self, encoded: Encoded, rows: Tensor | None = None) -> Prediction:
        """Without the members, and with NaN where it failed."""

        def measure(chunk: Chunk) -> tuple[Tensor, ...]:
            if (prediction := self.predict(chunk)).failed is not None:
                prediction.value[prediction.failed] = torch.nan
            return prediction.summary

        with self.threads_for(encoded):
            return Prediction.of_summary(encoded.collect(measure, rows))

    def faults(self, chunk: Chunk) -> list[str]:
        """Why each of these inputs has no prediction."""
        return ["the network's outputs are not finite"] * len(chunk.x)

    def own_score(self, chunk: Chunk, kind: str) -> Tensor:
        raise InputError(f'The "{kind}" score needs an ensemble.')
