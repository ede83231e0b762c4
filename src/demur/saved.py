"""Dataclasses that a model file holds."""

from dataclasses import fields
from types import UnionType
from typing import Any, ClassVar, Self, get_args

Tree = dict[str, Any]
"""JSON values and tensors."""


class Saved:
    """`keys` names each field in the file, in order. So renaming a field leaves files as they are,
    and adding one fails until it has a key."""

    keys: ClassVar[str]

    def to_tree(self) -> Tree:
        values = (getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]
        trees = (value.to_tree() if hasattr(value, "to_tree") else value for value in values)
        return dict(zip(self.keys.split(), trees, strict=True))

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        pairs = zip(cls.keys.split(), fields(cls), strict=True)  # type: ignore[arg-type]
        return cls(*(_restored(field.type, tree[key]) for key, field in pairs))


def _restored(annotation: Any, value: Any) -> Any:
    options = get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
    if value is not None and hasattr(options[0], "from_tree"):
        return options[0].from_tree(value)
    return value
