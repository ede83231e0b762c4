"""Images a second while training the default CNN, on one rank and on two, with a thread each."""

import argparse
import os
import subprocess
import sys
import time

BATCH_SIZE, SHAPE = 128, (1, 28, 28)


def work(n_steps: int) -> None:
    import torch

    import demur
    from demur import nn
    from demur.nn import ImageSpace
    from demur.training import Ranks

    ranks = Ranks.join(torch.device("cpu"))
    torch.manual_seed(0)
    data = nn.Dataset(2 * torch.rand(2048, *SHAPE) - 1, torch.randint(10, (2048,)))
    ensemble, recipe = nn.Ensemble(demur.CNN(), SHAPE, 10, 3), nn.Recipe(10**6, BATCH_SIZE)
    trainer = nn.Trainer(
        ensemble, nn.Categorical(10), demur.EBDE(), recipe, ImageSpace(SHAPE), data, ranks=ranks
    )
    for _ in range(5):
        trainer.take_step()
    start = time.perf_counter()
    for _ in range(n_steps):
        trainer.take_step()
    if ranks.rank == 0:
        print(n_steps * BATCH_SIZE / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    args = parser.parse_args()
    if "RANK" in os.environ:
        work(args.steps)
        return
    rates = []
    for n_ranks in (1, 2):
        launch = [
            "-m",
            "torch.distributed.run",
            "--master-addr=127.0.0.1",
            f"--nproc-per-node={n_ranks}",
        ]
        command = [sys.executable, *launch, __file__, f"--steps={args.steps}"]
        output = subprocess.check_output(command, env={**os.environ, "OMP_NUM_THREADS": "1"})
        rates.append(float(output))
        print(f"{n_ranks} rank(s): {rates[-1]:,.0f} images/s, {rates[-1] / rates[0]:.2f}×")


if __name__ == "__main__":
    main()
