"""A torch Dataset of 6 GB, in a process whose memory is capped, and which is killed once.

python -m benchmarks.large_dataset
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import torch
from torch import nn

import demur

CAP = 1_500_000_000
N_ITEMS = 12_000
SHAPE = (2, 2**16)


class Recordings(torch.utils.data.Dataset):
    """Each is made when it is read. Its class sets the level of its first channel."""

    def __init__(self, start: int, count: int):
        self.seeds = range(start, start + count)

    def __len__(self):
        return len(self.seeds)

    def __getitem__(self, index):
        label = self.seeds[index] % 2
        steps = torch.randn(2, 64, generator=torch.Generator().manual_seed(self.seeds[index]))
        steps[0] += label
        return steps[..., None].expand(-1, -1, SHAPE[1] // 64).flatten(1), label


def network(shape):
    return nn.Sequential(nn.AvgPool1d(1, 1024), nn.Flatten(), nn.Linear(128, 32), nn.ReLU())


def fit(folder: str) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    torch.set_num_threads(1)
    model = demur.EnsembleClassifier(network=network, max_steps=200, batch_size=32, random_state=0)
    model.fit(Recordings(0, N_ITEMS), checkpoint=folder, checkpoint_every=50, resume=True)
    evaluation = demur.evaluate(model, Recordings(N_ITEMS, 4000))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    figures = ", ".join(f"{key} {evaluation[key]:.3f}" for key in ("accuracy", "false_alarm_rate"))
    print(f"Resumed under a cap of {CAP / 1e9} GB. Peak {peak:.2f} GB; {figures}.")


def main() -> None:
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        first = context.Process(target=fit, args=(folder,))
        first.start()
        while first.is_alive() and not any(Path(folder).glob("*.demur")):
            time.sleep(0.1)
        first.kill()
        first.join()
        second = context.Process(target=fit, args=(folder,))
        second.start()
        second.join()
    raise SystemExit(second.exitcode)


if __name__ == "__main__":
    main()
