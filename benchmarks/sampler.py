"""demur's sampler and `ebde-original` step beside the thesis written literally, in one run."""

import argparse
import itertools
import time
from typing import NamedTuple

import torch
from torch import nn as layers
from torch.nn import functional

import demur
from demur import nn
from demur.method.sampling import bfloat16


class Shape(NamedTuple):
    widths: tuple[int, ...]
    n_members: int
    batch_size: int
    chain_steps: int
    is_regression: bool


SHAPES = [
    Shape((8, 50, 50, 50, 2), 5, 50, 50, True),
    Shape((2, 256, 256, 256, 2), 2, 1000, 10, False),
    Shape((784, 500, 500, 100, 10), 3, 250, 50, False),
]


class Literal:
    """Algorithms 1 and 2 with a module for each member, a loop over pairs, and autograd."""

    def __init__(self, shape: Shape):
        def member():
            linears = [layers.Linear(a, b) for a, b in itertools.pairwise(shape.widths)]
            return layers.Sequential(
                *[m for linear in linears for m in (linear, layers.ReLU())][:-1]
            )

        self.shape = shape
        self.members = layers.ModuleList(member() for _ in range(shape.n_members))
        self.optimiser = torch.optim.Adam(self.members.parameters(), 1e-4)
        self.buffer = 10 * torch.rand(10_000, shape.widths[0]) - 5

    def predict(self, member, x):
        outputs = member(x)
        if self.shape.is_regression:
            return outputs[:, 0], functional.softplus(outputs[:, 1]) + 1e-6
        return outputs.log_softmax(1)

    def divergence(self, p, q):
        if self.shape.is_regression:
            return ((q[1] / p[1]).log() + (p[1] + (p[0] - q[0]) ** 2) / q[1] - 1) / 2
        return (p.exp() * (p - q)).sum(1)

    def energy(self, x):
        pairs = list(itertools.permutations([self.predict(m, x) for m in self.members], 2))
        return sum(self.divergence(p, q) for p, q in pairs) / len(pairs)

    def sample(self, x):
        for _ in range(self.shape.chain_steps):
            x = x.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(self.energy(x).sum(), x)
            x = x - gradient.clamp(-0.1, 0.1) + 0.01 * torch.randn_like(x)
        return x.detach()

    def nll(self, member, x, y):
        predicted = self.predict(member, x)
        if self.shape.is_regression:
            return functional.gaussian_nll_loss(predicted[0], y, predicted[1])
        return functional.nll_loss(predicted, y)

    def step(self, x, y):
        size = self.shape.batch_size
        slots = torch.randint(len(self.buffer), (size,))
        fresh = 10 * torch.rand(size, x.shape[1]) - 5
        negatives = self.sample(torch.where(torch.rand(size, 1) < 0.95, self.buffer[slots], fresh))
        self.buffer[slots] = negatives
        loss = self.energy(x[torch.randint(len(x), (size,))]).mean() - self.energy(negatives).mean()
        for member in self.members:
            rows = torch.randint(len(x), (size,))
            loss = loss + self.nll(member, x[rows], y[rows])
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()


def median_seconds(functions: dict, budget: float) -> dict:
    """The contenders take turns, so that a slow moment of the machine hits all alike."""
    times = {name: [] for name in functions}
    for function in functions.values():
        function()
    end = time.perf_counter() + budget
    while time.perf_counter() < end or len(next(iter(times.values()))) < 3:
        for name, function in functions.items():
            turn_ends = time.perf_counter() + 0.1
            while (start := time.perf_counter()) < turn_ends:
                function()
                times[name].append(time.perf_counter() - start)
    return {name: sorted(seconds)[len(seconds) // 2] for name, seconds in times.items()}


def compare(shape: Shape, budget: float) -> str:
    x = torch.randn(2000, shape.widths[0])
    y = x[:, 0] if shape.is_regression else torch.randint(shape.widths[-1], (len(x),))
    starts, space, literal = x[: shape.batch_size], nn.TableSpace.around(x), Literal(shape)
    likelihood = nn.Gaussian() if shape.is_regression else nn.Categorical(shape.widths[-1])
    network = demur.MLP(shape.widths[1:-1])
    ensemble = nn.Ensemble(network, space.shape, likelihood.n_outputs, shape.n_members)
    method = demur.EBDEOriginal(langevin_steps=shape.chain_steps)
    recipe = nn.Recipe(10**6, shape.batch_size, 1e-4)
    trainer = nn.Trainer(ensemble, likelihood, method, recipe, space, nn.Dataset(x, y))
    energy, langevin = nn.Energy(ensemble, likelihood), nn.Langevin(shape.chain_steps, 1, 0.01, 0.1)
    square, product = torch.randn(2, 1024, 1024)

    def chain(precision):
        return nn.run_chains(energy, langevin, starts, space, trainer.generator, precision)

    # Emulated bfloat16 is far slower than float32, and demur never chooses it.
    has_bfloat16 = bfloat16.is_native(ensemble.device)
    seconds = median_seconds(
        {
            **({"bfloat16 chain": lambda: chain("bfloat16")} if has_bfloat16 else {}),
            "literal chain": lambda: literal.sample(starts),
            "chain": lambda: chain("float32"),
            "literal step": lambda: literal.step(x, y),
            "step": trainer.take_step,
            "product": lambda: torch.mm(square, square, out=product),
        },
        budget,
    )
    # Forward, and backward to the input: two products for each weight matrix.
    weights = sum(a * b for a, b in itertools.pairwise(shape.widths))
    flops = 4 * weights * shape.n_members * shape.batch_size * shape.chain_steps
    rate, peak = flops / seconds["chain"] / 1e9, 2 * 1024**3 / seconds["product"] / 1e9
    cells = [f"{'-'.join(map(str, shape.widths))}, {shape.n_members}, {shape.batch_size}"]
    for part in ("chain", "step"):
        theirs, ours = seconds[f"literal {part}"], seconds[part]
        cells.append(f"{1e3 * theirs:.0f} → {1e3 * ours:.1f} ms, {theirs / ours:.2f}×")
    cells.append(f"{rate:.0f} of {peak:.0f} GFLOP/s, {rate / peak:.0%}")
    cells.append(f"{1e3 * seconds['bfloat16 chain']:.1f} ms" if has_bfloat16 else "not native")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10, help="for each shape")
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    print("| network, members, batch | sampling | training step | sampler's rate | in bfloat16 |")
    print("|---|---|---|---|---|")
    for shape in SHAPES:
        print(compare(shape, args.seconds), flush=True)


if __name__ == "__main__":
    main()
