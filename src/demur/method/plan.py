"""The choices around a method that it may have defaults for."""

from dataclasses import dataclass

from demur.ensemble import Factory, Network
from demur.settings import check_choice, check_count, check_range


@dataclass(frozen=True)
class Recipe:
    """How to optimise.

    Args:
        max_steps: The number of updates.
        batch_size: Rows in each update, over all processes together.
        learning_rate: The peak rate.
        optimiser: "adam" (decoupled decay), "sgd" (Nesterov momentum `betas[0]`, with the decay
            added to the gradient) or "soap" (Adam in the eigenbasis of each layer's gradients).
        betas: The decay rates of the optimiser's running moments.
        weight_decay: See `optimiser`.
        schedule: "constant", or "cosine" down to zero.
        warmup: The share of the steps over which the rate rises from zero.
        drops: Shares of the steps at each of which the rate is divided by 10.
        clip: The largest gradient norm, if any.
        average: Judge and keep a moving average of the weights, over about this share of the steps.
        n_checks: How often in the run to validate and to look for divergence.
        keep: "nll" keeps the weights with the best validation NLL, "error" those that predict the
            validation rows best however overconfident they are, and "last" the final ones.
        rollback: On divergence, return to the last good state and go on with a lower rate. Without
            it, a run goes on as long as its loss is finite.
        sparsity: After each step, shrink an MLP's weights from each input together, by up to this
            many learning rates, so that inputs which tell nothing drop out.
        masking: Hide this share of the columns from each member at first, and ever fewer up to the
            end. It takes an MLP with gains.
        folds: Cut the training rows into this many folds, and keep one from each pair of members.
            Those then do the validation rows' job. With 0, every member trains on every row.
        contrast_every: `ebde` adds its energy term at only one step in so many.
        patience: Stop once this share of the steps has brought no weights worth keeping.
        bfloat16: Train a built-in image network in mixed precision on a CPU too, if it has that.

    Examples:
        >>> from demur import nn
        >>> nn.Recipe(max_steps=1000, schedule="cosine", warmup=0.05).batch_size
        128
    """

    max_steps: int
    batch_size: int = 128
    learning_rate: float = 1e-3
    optimiser: str = "adam"
    betas: tuple[float, float] = (0.9, 0.999)
    weight_decay: float = 0.0
    schedule: str = "constant"
    warmup: float = 0.0
    drops: tuple[float, ...] = ()
    clip: float | None = None
    average: float = 0.0
    n_checks: int = 25
    keep: str = "nll"
    rollback: bool = True
    sparsity: float = 0.0
    masking: float = 0.0
    folds: int = 0
    contrast_every: int = 1
    patience: float = 1.0
    bfloat16: bool = False

    def __post_init__(self) -> None:
        for name in ("max_steps", "batch_size", "n_checks", "contrast_every"):
            check_count(name, getattr(self, name))
        check_range("learning_rate", self.learning_rate, ends="()")
        check_range("sparsity", self.sparsity)
        check_range("masking", self.masking, 0, 0.5, ends="[]")
        check_count("folds", self.folds, minimum=2 if self.folds else 0)
        check_range("patience", self.patience, 0, 1, ends="(]")
        check_choice("optimiser", self.optimiser, ("adam", "sgd", "soap"))
        check_choice("schedule", self.schedule, ("constant", "cosine"))
        check_choice("keep", self.keep, ("nll", "error", "last"))


@dataclass(frozen=True)
class Plan:
    network: Network | Factory
    n_members: int
    recipe: Recipe
    has_counts: bool = False
    """Whether a numeric target gets the likelihood for counts."""
