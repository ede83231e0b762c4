"""The methods as the thesis sets them, under its names for them."""

from demur import DeepEnsemble, EBDEOriginal, FunctionWGD, WeightWGD
from demur.method import Method
from demur.nn import Recipe

REPULSION = 1.0
"""λ, against the batch-mean likelihood. This, not 1/N, gives the thesis's f-WGD rows."""

PLAIN: dict[str, Method] = {"deep-ensemble": DeepEnsemble(), "w-WGD": WeightWGD(REPULSION)}

PRACTICAL = Recipe(1000, 128, 3e-3, schedule="cosine", warmup=0.05, clip=5.0)
"""How the default `ebde` is trained on tables and points, with the thesis's networks."""

CONTROL = "deep-ensemble, ebde's recipe"
"""The row that parts the method's gain from the recipe's."""


def function_wgd(space: str, noise: float = 0.0) -> FunctionWGD:
    return FunctionWGD(space, noise, REPULSION)


def synthetic_ebde(alpha: float, start_scale: float, energy: str = "epds") -> EBDEOriginal:
    """With section 5.2's sampler for the line and the plane."""
    return EBDEOriginal(
        alpha=alpha,
        energy=energy,
        langevin_steps=10,
        step_size=5.0,
        noise=0.005,
        clip=0.01,
        buffer_size=1000,
        replay=0.9,
        start="normal",
        start_scale=start_scale,
    )
