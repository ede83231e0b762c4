"""Which column of a table holds the images, and which folders hold good ones."""

import base64
import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

import demur
from demur import DemurWarning, InputError, read_images, read_table
from demur.data.building import Arguments, Reading, build_dataset
from demur.data.inputs import find_images
from demur.encoding.images.listing import images_of
from tests.cli.commands import run
from tests.pictures import shapes, write_folder
from tests.schemas import infer

PICTURES, LABELS = shapes(120)


def as_png(picture):
    Image.fromarray(picture).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "store",
    [
        lambda png: png,
        lambda png: {"bytes": png, "path": "0.png"},
        lambda png: "data:image/png;base64," + base64.b64encode(png).decode(),
    ],
    ids=["bytes", "record", "address"],
)
def test_pictures_in_a_table_are_images(tmp_path, store):
    frame = pd.DataFrame({"image": [store(as_png(picture)) for picture in PICTURES], "n": 1})
    frame.to_parquet(tmp_path / "t")
    for table in (frame, read_table(tmp_path / "t"), pl.read_parquet(tmp_path / "t")):
        images = images_of(find_images(table, None))
        np.testing.assert_array_equal(images.read(7)[0].squeeze(), PICTURES[7])


def test_a_parquet_file_of_pictures_is_fitted_and_scored(tmp_path):
    cells = [{"bytes": as_png(picture), "path": None} for picture in PICTURES]
    cells[3] = None
    pd.DataFrame({"image": cells, "label": LABELS}).to_parquet(tmp_path / "t")
    options = ["--target", "label", "--max-steps", 1, "--members", 2, "--method", "deep-ensemble"]
    run("fit", tmp_path / "t", *options, "-o", tmp_path / "m")
    assert demur.load(tmp_path / "m").model_.encoder.kind == "image"
    run("predict", tmp_path / "m", tmp_path / "t", "-o", tmp_path / "o.csv")
    scored = pd.read_csv(tmp_path / "o.csv")
    assert scored.reason.str.contains("is missing", na=False).tolist() == [c is None for c in cells]
    assert f"({len(cells[0]['bytes'])} bytes)" in scored.image[0]


def test_other_binary_data_is_no_text():
    sounds = [b"RIFF\0\0 a b c d e f " + bytes([n]) for n in range(30)]
    with pytest.raises(InputError, match="binary data"):
        infer({"sound": sounds, "more": sounds})


def test_paths_that_lead_nowhere_are_refused():
    table = pd.DataFrame({"image": [f"/uploads/{n}.jpg" for n in range(9)], "seconds": range(9)})
    with pytest.raises(InputError, match=r'not found, such as "/uploads/0.jpg".*--ignore image'):
        find_images(table, None)
    assert find_images(table, {"image": "ignore"}) is None
    assert find_images(table.assign(image="rain.png"), None) is None
    assert find_images(table.assign(image="https://shop.example" + table.image), None) is None


def test_of_several_columns_of_images_none_is_taken_by_chance(tmp_path):
    first, second = write_folder(tmp_path, PICTURES[:2], ["a", "b"])
    with_masks = pd.DataFrame({"mask_path": [first], "photo": [second]})
    assert find_images(with_masks, None) == images_of(with_masks).items == [second]
    views = pd.DataFrame({"left": [first], "right": [second]})
    with pytest.raises(InputError, match=r'"left", "right" all list images.*--ignore'):
        find_images(views, None)
    assert find_images(views, {"left": "ignore"}) == [second]
    with pytest.raises(InputError, match="Remove those"):
        images_of(views)


def learnt_as_good(root, folders):
    write_folder(root, PICTURES[: len(folders)], folders)
    paths = read_images(root).images
    rows = build_dataset(Arguments(paths), "novelty", Reading()).rows
    return [paths[row].parent.relative_to(root).as_posix() for row in rows]


@pytest.mark.filterwarnings("ignore:.*parts of a data set")
@pytest.mark.parametrize(
    ("good", "others"),
    [
        (["normal"], ["abnormal"]),
        (["ok_front"], ["def_front"]),
        (["no_defect"], ["not_ok"]),
        (["monday", "tuesday"], ["rejects/monday"]),
        (["train/good"], ["test/good", "test/crack", "ground_truth/crack"]),
    ],
)
def test_folders_of_faults_are_not_learnt_as_good(tmp_path, good, others):
    with pytest.warns(DemurWarning, match=f"Left out {len(others)} image"):
        assert learnt_as_good(tmp_path, good + others) == good


@pytest.mark.parametrize("folders", [["bolts", "nuts"], ["bad", "broken"]])
def test_folders_that_set_no_faults_apart_are_all_learnt(tmp_path, folders):
    assert learnt_as_good(tmp_path / "defects", folders) == folders
