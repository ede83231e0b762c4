"""Defects in photographs of parts, against a search for the nearest good patch.

python -m benchmarks.defects --data DIR
"""

import hashlib
import tempfile
import time
from functools import cache
from itertools import chain, product
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn.functional import interpolate

import demur
from benchmarks import report
from benchmarks.alarms.novelty import auroc
from benchmarks.runs import complete, parser_for
from demur.analysis.anomaly_maps import AnomalyMaps
from demur.encoding.images.collection import Images
from demur.encoding.images.patches import Patches, Patching
from demur.fitting.patches import N_STRANGEST

SETS = {"bottle": False, "magnetic_tile": False, "kolektor": True, "toothbrush": True}
"""Whether each is held out."""
N_SEEDS = 3
N_STORED = 8000
N_CANDIDATES = 40_000
N_FEW = 20
N_TIMED = 20
N_OTHER_OBJECTS = 4
"""Of each other set."""


class Case(NamedTuple):
    train: list[Path]
    good: list[Path]
    faulty: list[Path]
    other_objects: list[Path]


def read(data: Path, name: str) -> Case:
    def files(name: str, pattern: str) -> list[Path]:
        return sorted((data / "defects" / name).glob(pattern))

    good = files(name, "test/good/*")
    faulty = [path for path in files(name, "test/*/*") if path not in good]
    others = [files(other, "train/good/*")[:N_OTHER_OBJECTS] for other in SETS if other != name]
    return Case(files(name, "train/good/*"), good, faulty, list(chain(*others)))


def pixel_auroc(case: Case, grids: list[torch.Tensor]) -> float:
    """Exact, on every second row and column. `grids` are of the good images, then the faulty."""
    truth, values = [], []
    for path, grid in zip(case.good + case.faulty, grids, strict=True):
        with Image.open(path) as image:
            mask = np.zeros(image.size[::-1], bool)
        if path in case.faulty:
            file = path.parents[2] / "ground_truth" / path.parent.name / f"{path.stem}_mask.png"
            with Image.open(file) as image:
                mask = np.asarray(image.convert("L")) > 127
        truth.append(mask[::2, ::2].ravel())
        whole = interpolate(grid[None, None], mask.shape, mode="bilinear")[0, 0].numpy()
        values.append(whole[::2, ::2].ravel())
    return float(roc_auc_score(np.concatenate(truth), np.concatenate(values)))


def fit(images: list[Path], seed: int, **settings) -> demur.NoveltyDetector:
    return demur.NoveltyDetector(random_state=seed, **settings).fit(images)


def ours(case: Case, detector: demur.NoveltyDetector) -> dict:
    good, faulty, others = map(detector.assess, case[1:])
    encoded = detector.model_.encode(case.good + case.faulty)
    maps = AnomalyMaps.of(detector.model_, encoded)
    with tempfile.TemporaryDirectory() as folder:
        detector.save(file := Path(folder, "model.demur"))
        size = file.stat().st_size
    return {
        "auroc": auroc(good.ood_score, faulty.ood_score),
        "pixel_auroc": pixel_auroc(case, [maps.grid(row) for row in range(len(encoded))]),
        "caught": faulty.is_ood.mean(),
        "false_alarms": good.is_ood.mean(),
        "n_good": len(good),
        "other_objects": others.is_ood.mean(),
        "megabytes": size / 1e6,
    }


class NearestPatch:
    """PatchCore's idea (Roth et al. 2022), on the very embeddings that demur uses."""

    def __init__(self, images: list[Path], seed: int) -> None:
        # A fit of one step is the quickest way to the encoder and its resolution.
        self.encoder = encoder_for(tuple(images))
        generator = torch.Generator().manual_seed(seed)
        patches = torch.cat([grid.flatten(0, 1) for grid in self.embeddings(images)])
        some = patches[torch.randperm(len(patches), generator=generator)[:N_CANDIDATES]].float()
        projected = some @ torch.randn(some.shape[1], 128, generator=generator)
        self.stored = some[farthest_first(projected, N_STORED)]

    def embeddings(self, images: list[Path]):
        patches = Patches(Images(images), self.encoder.embedder, self.encoder.patching)
        return map(patches.of, range(len(images)))

    def grids(self, images: list[Path]) -> list[torch.Tensor]:
        cosines = ((grid.float() @ self.stored.T).amax(2) for grid in self.embeddings(images))
        return [(2 - 2 * own).clamp_min(0).sqrt() for own in cosines]


@cache
def encoder_for(images: tuple[Path, ...]):
    return fit(list(images), 0, calibration_fraction=0, max_steps=1).model_.encoder


def farthest_first(points: torch.Tensor, count: int) -> list[int]:
    """A greedy coreset."""
    squares = points.square().sum(1)
    gaps = torch.full_like(squares, torch.inf)
    chosen = [0]
    while len(chosen) < min(count, len(points)):
        last = chosen[-1]
        gaps = gaps.minimum(squares - 2 * (points @ points[last]) + squares[last])
        chosen.append(int(gaps.argmax()))
    return chosen


def peer(case: Case, seed: int) -> dict:
    search = NearestPatch(case.train, seed)
    grids = search.grids(case.good + case.faulty)
    scores = [float(grid.flatten().topk(N_STRANGEST)[0].mean()) for grid in grids]
    return {
        "auroc": auroc(scores[: len(case.good)], scores[len(case.good) :]),
        "pixel_auroc": pixel_auroc(case, grids),
        "megabytes": 2 * search.stored.numel() / 1e6,
    }


def few(case: Case, seed: int) -> dict:
    chosen = np.random.default_rng(seed).permutation(len(case.train))[:N_FEW]
    return ours(case, fit([case.train[row] for row in chosen], seed))


CONTENDERS = {
    "demur": lambda case, seed: ours(case, fit(case.train, seed)),
    "nearest patch": peer,
    "no negatives": lambda case, seed: ours(case, fit(case.train, seed, method="deep-ensemble")),
    f"{N_FEW} images": few,
}


def speed(case: Case) -> dict:
    """From files to scores, with nothing cached. The two take turns, so noise hits both alike."""
    some = case.train[:N_FEW]
    detector = fit(some, 0, network=demur.Pretrained(cache=False))
    search = NearestPatch(some, 0)
    search.stored = search.stored.repeat(-(-N_STORED // len(search.stored)), 1)[:N_STORED]
    seconds = {"demur": 0.0, "nearest patch": 0.0}
    tested = (case.good + case.faulty)[:N_TIMED]
    for start in range(0, N_TIMED, 4):
        for who, score in {"demur": detector.assess, "nearest patch": search.grids}.items():
            began = time.process_time()
            score(tested[start : start + 4])
            seconds[who] += (time.process_time() - began) / N_TIMED
    return seconds


class Remembered:
    """Every contender and seed embeds the same patches, which takes most of the time."""

    def __init__(self) -> None:
        self.known = {}
        self.embed = Patching.embed

    def active(self):
        def embed(patching, backbone, picture, device):
            key = patching.grid(*picture.shape[:2]), hashlib.sha256(picture.tobytes()).digest()
            if key not in self.known:
                self.known[key] = self.embed(patching, backbone, picture, device)
            return self.known[key]

        return mock.patch.object(Patching, "embed", embed)


def sections(runs: dict) -> list[str]:
    timed = {run[1]: figures for run, figures in runs.items() if run[0] == "speed"}
    scored = {run: figures for run, figures in runs.items() if run[0] != "speed"}
    rows = []
    if scored:
        frame = report.to_frame(scored, ["contender", "set", "seed"])
        labels = {report.row_label(name, held): [name] for name, held in SETS.items()}
        for (label, names), who in product((labels | {"all": list(SETS)}).items(), CONTENDERS):
            own = frame.query("contender == @who and set in @names")
            if len(own.groupby("set")) == len(names):
                rows.append({"set": label, "detector": who, **cells(own.dropna(axis=1))})
    times = [
        {"seconds an image": name, **{who: f"{own[who]:.3f}" for who in own}}
        | {"ratio": f"{own['demur'] / own['nearest patch']:.2f}"}
        for name, own in timed.items()
    ]
    return [report.markdown(table) for table in (rows, times) if table]


def cells(runs) -> dict:
    shares = {"auroc": "image AUROC", "pixel_auroc": "pixel AUROC", "caught": "caught %"}
    row = {shares[key]: report.percent(report.by_seed(runs[key])) for key in shares if key in runs}
    if "false_alarms" in runs:
        row["false alarms %"] = f"{100 * np.average(runs.false_alarms, weights=runs.n_good):.1f}"
        row["other objects caught %"] = f"{100 * runs.other_objects.mean():.0f}"
    return row | {"MB": f"{runs.megabytes.max():.1f}"}


def main() -> None:
    parser = parser_for("defects", [*CONTENDERS, "speed"])
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--seeds", type=int, default=N_SEEDS)
    args = parser.parse_args()
    names = [name for name in args.sets if not (args.development and SETS[name])]
    jobs = [job for job in args.jobs if job != "speed"]
    wanted = [(job, name, seed) for name, seed, job in product(names, range(args.seeds), jobs)]
    wanted += [("speed", name, 0) for name in names if "speed" in args.jobs]
    remembered = Remembered()

    def measure(job: str, name: str, seed: int) -> dict:
        case = read(args.data, name)
        if job == "speed":
            return speed(case)
        with remembered.active():
            return CONTENDERS[job](case, seed)

    report.print_report(sections(complete(args.output, wanted, measure)))


if __name__ == "__main__":
    main()
