"""Older model files, as today's. Each step spells out the constants of its own version."""

from demur.saved import Tree
from demur.storage.from_1 import from_1
from demur.storage.from_2 import from_2
from demur.tensorfile import FORMAT_VERSION

STEPS = {1: from_1, 2: from_2}


def migrate(tree: Tree) -> Tree:
    for version in range(tree["format_version"], FORMAT_VERSION):
        tree = STEPS[version](tree)
    return tree
