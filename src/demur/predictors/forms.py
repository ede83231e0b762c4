"""Inputs in the form that another model was fitted with, whatever form they come in."""

import json
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from demur.columns.frames import as_frame, is_unnamed
from demur.columns.names import match_names
from demur.columns.schema import Schema
from demur.encoding.table.text import as_text_column
from demur.saved import Saved, Tree


@dataclass(frozen=True)
class Form(Saved):
    """`container` is "array", "tensor", "list", "series", "pandas" or another library of frames.
    A frame had `width` columns, of which the model gets those at `places`, called `labels`."""

    keys = "container is_flat width places labels"
    container: str
    is_flat: bool
    """Whether each input is one item, such as a text or an image, and not a row of cells."""
    width: int
    places: list[int]
    labels: list[Any]

    @classmethod
    def of(
        cls, X: Any, schema: Schema | None, wanted: list[str] | None, withheld: list[str]
    ) -> Self:
        """The model gets the columns that it `wanted` by name, or else all but those `withheld`."""
        if schema is None or as_text_column(X, "") is not X:
            return cls(
                _container(X) if _container(X) in _PLAIN else "list",
                True,
                1,
                [0],
                list(schema.used if schema else ()),
            )
        frame = as_frame(X)
        names = list(frame.columns)
        if wanted is not None and not is_unnamed(frame):
            places = match_names(wanted, names)
        else:
            left_out = match_names(withheld, names)
            places = [place for place in range(len(names)) if place not in left_out]
        own = list(getattr(X, "columns", names))
        labels = [int(own[p]) if isinstance(own[p], int | np.integer) else names[p] for p in places]
        container = "pandas" if isinstance(X, dict) else _container(X)
        is_records = container == "list" and isinstance(X[0], dict)
        return cls("records" if is_records else container, False, len(names), places, labels)

    def take(self, given: Any, rows: NDArray[np.int64]) -> Any:
        if self.is_flat:
            if self.labels and as_text_column(given, "", True) is given:
                frame = as_frame(given)
                given = frame.iloc[
                    :, 0 if frame.shape[1] == 1 else match_names(self.labels, list(frame))[0]
                ]
            return self._held(_safe_indexing(given, rows))
        if isinstance(given, np.ndarray | torch.Tensor) and self.container in ("array", "tensor"):
            return self._held(given[rows])
        is_own = self.container == _container(given) not in _PLAIN
        some = _safe_indexing(given, rows) if is_own else as_frame(given).iloc[rows]
        places = self._locate(some)
        if is_own and self.container != "pandas":
            chosen = nw.from_native(some)[:, places]
            return chosen.rename(dict(zip(chosen.columns, self.labels, strict=True))).to_native()
        frame = some.iloc[:, places].set_axis(self.labels, axis=1)
        if self.container == "pandas":
            return frame
        if self.container == "records":
            return frame.to_dict("records")
        if self.container in _PLAIN:
            return self._held(frame.to_numpy())
        columns = {name: cells.to_numpy() for name, cells in frame.items()}
        return nw.from_dict(columns, backend=self.container).to_native()  # type: ignore[arg-type]

    def _locate(self, some: Any) -> list[int]:
        frame = as_frame(some)
        names = list(map(str, self.labels))
        offered = list(map(str, some.columns))
        lacks_names = is_unnamed(frame) or names == [f"x{place}" for place in self.places]
        if lacks_names and frame.shape[1] == self.width and not set(names) <= set(offered):
            return self.places
        return match_names(names, offered)

    def _held(self, items: Any) -> Any:
        if self.container == "tensor":
            return items if isinstance(items, torch.Tensor) else torch.as_tensor(np.array(items))
        if self.container == "series":
            return items if isinstance(items, pd.Series) else pd.Series(list(items))
        return np.asarray(items) if self.container == "array" else list(items)


_PLAIN = ("array", "tensor", "list", "series")


def _container(X: Any) -> str:
    if isinstance(frame := nw.from_native(X, pass_through=True), nw.DataFrame):
        return str(frame.implementation.value)
    kinds = {np.ndarray: "array", torch.Tensor: "tensor", pd.Series: "series", list | tuple: "list"}
    return next((name for kind, name in kinds.items() if isinstance(X, kind)), "array")


def inputs_to_tree(inputs: Any) -> Tree:
    """A few inputs as JSON values and tensors, near enough for a model to take them."""
    if isinstance(inputs, torch.Tensor) or np.asarray(inputs[:1]).ndim > 2:
        return {"array": torch.as_tensor(np.array(inputs))}
    frame = as_frame(as_text_column(inputs, "text"))
    if isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fiub":
        return {"array": torch.from_numpy(inputs.copy())}
    return {"columns": [[name, _cells_to_tree(cells)] for name, cells in frame.items()]}


def _cells_to_tree(cells: pd.Series) -> Tree:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        categories = _cells_to_tree(cells.cat.categories.to_series())
        return {
            "categories": categories,
            "ordered": cells.cat.ordered,
            "codes": cells.cat.codes.tolist(),
        }
    options: Any = {"date_format": "iso", "double_precision": 15, "default_handler": str}
    return {
        "dtype": str(cells.dtype),
        "values": json.loads(cells.to_json(orient="values", **options)),
    }


def _cells_from_tree(tree: Tree) -> pd.Series:
    if "categories" in tree:
        categories = _cells_from_tree(tree["categories"])
        return pd.Series(pd.Categorical.from_codes(tree["codes"], categories, tree["ordered"]))
    return pd.Series(tree["values"], dtype=object).astype(tree["dtype"])


def inputs_from_tree(tree: Tree) -> Any:
    if "array" in tree:
        return tree["array"].numpy()
    return pd.DataFrame({name: _cells_from_tree(cells) for name, cells in tree["columns"]})
