"""What the commands do differently for images."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from demur.cli import console
from demur.encoding.images.collection import N_PROBED, has_image_suffix
from demur.encoding.schema.text import name_key, quoted
from demur.errors import InputError, warn
from demur.io.images.folders import holds_images, read_images
from demur.io.tables import ReadOptions, open_table, write_table
from demur.tasks.target_column import as_classes, as_quantity, read_target

if TYPE_CHECKING:
    from demur.estimators.base import EnsembleEstimator

BATCH_IMAGES = 512
ROWS_ON_A_SHEET = 10
Batches = Iterator[tuple[pd.DataFrame, Any]]


def takes_images(model: "EnsembleEstimator", data: Path | str) -> bool:
    """Whether `model` is one of images. Images for any other are refused."""
    if model.model_.modality.name == "image":
        return True
    if holds_images(data):
        raise InputError(f"This model was trained on a table, and {data} is not a table file.")
    return False


def read_for_fitting(
    path: Path | str, target: str | None, task: str | None, say: Callable[[str], None]
) -> tuple[Any, Any, str]:
    """The images, targets and task of a folder or a file of arrays."""
    images, labels = read_images(path, target)
    if labels is None:
        raise InputError(
            f"The images in {path} have no labels. Put each class in a subfolder, list paths and "
            "targets in a table, or name an array of labels with --target."
        )
    if not Path(path).is_dir():
        y, task, _ = read_target(pd.DataFrame({"label": labels}), "label", task)
        labels = y.to_numpy()
    task = task or "classification"
    kinds = f"{pd.Series(labels).nunique():,} classes" if task == "classification" else "quantities"
    say(f"Found {len(images):,} images in {path}, labelled with {kinds} (see --task).")
    return images, labels, task


def _path_columns(frame: pd.DataFrame) -> list[str]:
    cells = {name: frame[name].dropna().head(N_PROBED).tolist() for name in frame}
    return [
        name for name, some in cells.items() if 2 * sum(map(has_image_suffix, some)) > len(some)
    ]


def _located(cells: pd.Series, table: Path | str) -> list[Path | None]:
    """A relative path starts from the table's folder, or failing that from the current one."""

    def locate(cell: object) -> Path | None:
        if not isinstance(cell, str) or not cell.strip():
            return None
        written, beside = Path(cell.strip()), Path(table).parent / cell.strip()
        try:
            return written if not beside.exists() and written.exists() else beside
        except OSError:
            return beside  # Reading it will name the fault.

    return [locate(cell) for cell in cells]


def listed_images(
    frame: pd.DataFrame, table: Path | str, kinds: Mapping[str, str], say: Callable[[str], None]
) -> list[Path | None] | None:
    """The images that a training table lists, or None if it is an ordinary table."""
    settled = set(map(name_key, kinds))
    for name in _path_columns(frame):
        some = _located(frame[name].dropna().head(N_PROBED), table)
        is_found = frame.shape[1] == 1 or any(path and path.is_file() for path in some)
        if is_found and name_key(name) not in settled:
            others = " The other columns are not used (to use only those, --ignore this one)."
            say(f"Column {quoted(name)} lists images.{others * (frame.shape[1] > 1)}")
            return _located(frame[name], table)
    return None


def _path_column(frame: pd.DataFrame, table: Path | str) -> str:
    names = _path_columns(frame)
    if not names:
        raise InputError(f"This model takes images, and {table} has no column of paths to any.")
    if len(names) > 1:
        warn(f"Several columns of {table} list images. The first, {quoted(names[0])}, is used.")
    return names[0]


def read_for_model(
    model: "EnsembleEstimator | None",
    path: Path | str,
    reading: ReadOptions | None,
    target: bool | str = False,
    max_rows: int | None = None,
) -> tuple[Any, Any]:
    """Images in any form, and their targets if asked for, as `load_for_model` gives for tables."""
    classes = getattr(model, "classes_", None)
    images: Any
    if holds_images(path):
        images, y = read_images(path, target if isinstance(target, str) else None)
        is_unasked = not target or (classes is None and Path(path).is_dir() and not _numeric(y))
        y = None if is_unasked else y
    else:
        name = (model and model.target_name_ if target is True else target) or None
        kinds = {name: "number" if classes is None else "category"} if name else None
        options: Any = {"target": name, "kinds": kinds, "needs_target": target is not True}
        with open_table(path, reading, **options) as table:
            frame, name = table.load(), table.target
        images, y = _located(frame[_path_column(frame, path)], path), None
        if name is not None:
            y = as_quantity(frame, name) if classes is None else as_classes(frame[name], classes)
    if max_rows is None or len(images) <= max_rows:
        return images, y
    rows = np.sort(np.random.default_rng(0).choice(len(images), max_rows, replace=False))
    return [images[row] for row in rows], None if y is None else np.asarray(y)[rows]


def _numeric(labels: Any) -> bool:
    return labels is not None and bool(
        pd.to_numeric(pd.Series(labels), errors="coerce").notna().all()
    )


def _places(images: Any, start: int = 0) -> pd.DataFrame:
    if isinstance(images, np.ndarray):
        return pd.DataFrame({"image": np.arange(start, start + len(images))})
    # A name that is not UTF-8 could not be written.
    names = [str(path or "").encode(errors="backslashreplace").decode() for path in images]
    return pd.DataFrame({"path": names})


@contextmanager
def image_batches(data: Path, reading: ReadOptions, typed: bool) -> Iterator[tuple[int, Batches]]:
    """How many images there are, and batches of (the columns to pass through, the images)."""
    if holds_images(data):
        images = read_images(data).images
        if not len(images):
            raise InputError(f"{data} holds no images.")
        parts = ((i, images[i : i + BATCH_IMAGES]) for i in range(0, len(images), BATCH_IMAGES))
        yield len(images), ((_places(part, start), part) for start, part in parts)
        return
    with open_table(data, reading) as table:
        if not table.n_rows:
            raise InputError(f"{data} has a header but no rows.")

        def batches() -> Batches:
            name = None
            for passed, values in table.stream(typed):
                name = name or _path_column(values, data)
                for start in range(0, len(values), BATCH_IMAGES):
                    rows = slice(start, start + BATCH_IMAGES)
                    yield passed[rows].reset_index(drop=True), _located(values[name][rows], data)

        yield table.n_rows, batches()


def write_explanation(
    model: "EnsembleEstimator", images: Any, folder: Path, top: int, false_alarm_rate: float
) -> list[Path]:
    """A table of all the alarms, and contact sheets of the strangest images that can be read."""
    import demur
    from demur.report.sheets import contact_sheet, save_sheet
    from demur.trust.detector import UNREADABLE

    # Coverage plays no part here, and a half is possible with any calibration rows.
    results = model.assess(images, false_alarm_rate, coverage=0.5)
    places, alarms = _places(images), results.loc[:, "ood_score":]
    written = [folder / "alarms.csv"]
    write_table(pd.concat([places, results["prediction"], alarms], axis=1), written[0])
    names = places["path"] if "path" in places else "image " + places["image"].astype(str)
    drawn = alarms[alarms["ood_score"] < UNREADABLE].nlargest(top, "ood_score")
    for number, start in enumerate(range(0, len(drawn), ROWS_ON_A_SHEET), 1):
        page = drawn.iloc[start : start + ROWS_ON_A_SHEET]
        captions = [
            f"{'/'.join(Path(names[row]).parts[-2:])}, p = {p_value:.2g}: {reason or 'not flagged'}"
            for row, p_value, reason in zip(
                page.index, page["ood_p_value"], page["reason"], strict=True
            )
        ]
        written.append(folder / f"sheet-{number}.png")
        explanation = demur.explain(model, [images[row] for row in page.index])
        save_sheet(contact_sheet(explanation, captions), written[-1])
    console.show(f"Flagged {alarms['is_ood'].sum():,} of {len(alarms):,} images.")
    flagged = alarms[alarms["is_ood"]].nlargest(top, "ood_score")
    if len(flagged):
        console.show(
            console.aligned(zip(names[flagged.index], flagged["reason"], strict=True), "  ")
        )
    return written


def corrupted_figures(table: pd.DataFrame) -> dict[str, float]:
    """The means of `evaluate_corrupted`'s table, named after whose corruptions they are."""
    is_official = table.index[0][0] == "cifar-c"
    prefix = "cifar_c" if is_official else "generated_corruption"
    note = "" if is_official else " They are demur's own, so not comparable with CIFAR-C."
    console.say(f"The {prefix} figures are means over {len(table)} corrupted sets.{note}")
    return {f"{prefix}_{key}": float(mean) for key, mean in table.mean().items()}
