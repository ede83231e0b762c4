"""Fuzz the model file: opening a damaged one may raise InputError, and nothing else.

python tests/fuzz/fuzz_model_file.py 120    # seconds

Half of the files have changed bytes, and must be refused or give the same results. The others have
a changed tree under a valid checksum, which reaches the code behind it.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

import demur
from demur.storage.description import describe_file
from demur.tensorfile import read_tree, write_tree

FORMATS = Path(__file__).parents[1] / "data" / "formats"
ODD_VALUES = [None, True, -1, 0, 3, 1e300, float("nan"), "", "x", [], [[]], {}, {"name": "mlp"}]


def damage_bytes(rng, source, path):
    data = bytearray(source.read_bytes())
    header_end = 8 + int.from_bytes(data[:8], "little")
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(rng.choice([9, 200, header_end, len(data)]))
        data[at : at + rng.choice([0, 1, 1, 1, 9])] = rng.choice(
            [rng.randbytes(1), b"9", b'"', b""]
        )
    path.write_bytes(data)


def damage_tree(rng, source, path):
    tree = node = read_tree(source, "model")
    key = "model" if rng.random() < 0.8 else rng.choice(list(tree))
    while isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
        node = node[key]
        key = rng.choice(list(node)) if isinstance(node, dict) else rng.randrange(len(node))
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice([*ODD_VALUES, torch.zeros(2, 2), torch.tensor(1)])
    write_tree(path, "model", tree)


def attempt(rng, source, path):
    damage = rng.choice([damage_bytes, damage_tree])
    damage(rng, source, path)
    outcome = "opened"
    for read in (describe_file, demur.load):
        try:
            read(path)
        except demur.InputError:
            outcome = "refused"
    if outcome == "opened" and damage is damage_bytes:
        assert repr(read_tree(path, "model")) == repr(read_tree(source, "model"))
    return f"{damage.__name__} {outcome}"


if __name__ == "__main__":
    sources, outcomes = sorted(FORMATS.glob("*/*.demur")), Counter()
    end = time.process_time() + float(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        while time.process_time() < end:
            rng = random.Random(outcomes.total())
            outcomes[attempt(rng, rng.choice(sources), Path(folder, "m.demur"))] += 1
    print(dict(outcomes))
