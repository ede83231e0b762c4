"""Dataclasses that a model file holds."""

from dataclasses import fields
from typing import Any, ClassVar, Self

Tree = dict[str, Any]
"""JSON values and tensors."""


class Saved:
    """`keys` names each field in the file, in order. So renaming a field leaves files as they are,
    and adding one fails until it has a key."""

    keys: ClassVar[str]

    def to_tree(self) -> Tree:
        values = (getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]
        trees = (value.to_tree() if isinstance(value, Saved) else value for value in values)
        return dict(zip(self.keys.split(), trees, strict=True))

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        kinds = (field.type for field in fields(cls))  # type: ignore[arg-type]
        values = (
            kind.from_tree(tree[key]) if hasattr(kind, "from_tree") else tree[key]
            for key, kind in zip(cls.keys.split(), kinds, strict=True)
        )
        return cls(*values)
