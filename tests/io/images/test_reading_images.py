import gzip
import struct

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from demur import DemurWarning, InputError, read_images
from demur.encoding.images import pictures, resized
from demur.encoding.images.collection import as_images, is_images
from demur.encoding.images.resized import Pixels
from demur.io.images import read_idx
from tests.pictures import shapes, write_folder

RGB = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)
GREY = RGB[..., 0]


def seen(images, shape=(3, 12, 20)):
    """Pixels from 0 to 255, channels last, as a network of this shape gets them."""
    encoded = Pixels(as_images(images), shape)
    assert not encoded.faults
    return ((encoded[torch.arange(len(images))] + 1) * 127.5).movedim(1, -1).numpy()


def saved(folder, image, name="a.png", **options):
    image.save(folder / name, **options)
    return [folder / name]


@pytest.mark.parametrize("shape", [(3, 12, 20), (3, 5, 7), (1, 30, 30)])
def test_every_form_of_a_picture_gives_the_same_tensor(tmp_path, shape):
    expected = seen(RGB[None], shape)
    path = saved(tmp_path, Image.fromarray(RGB))
    opaque = np.dstack([RGB, np.full_like(GREY, 255)])
    forms = [path, [str(path[0])], pd.Series(path), [Image.fromarray(RGB)], [RGB], opaque[None]]
    forms += [RGB[None] / 255, torch.tensor(RGB[None]) / 255, RGB[None].astype(np.int64)]
    for form in [*forms, RGB[None].astype(np.uint16) * 257]:
        assert is_images(form)
        np.testing.assert_array_equal(seen(form, shape), expected)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_keep_their_precision(tmp_path, name):
    deep = np.random.default_rng(0).integers(2**16, size=GREY.shape, dtype=np.uint16)
    # Older versions of Pillow write a 16-bit PGM only from 32-bit values.
    image = Image.fromarray(deep.astype(np.int32) if name == "a.pgm" else deep)
    found = seen(saved(tmp_path, image, name), (1, 12, 20))
    np.testing.assert_allclose(found[0, ..., 0], deep / 257, atol=1e-4)


def test_grey_palette_bilevel_and_cmyk_files_show_their_colours(tmp_path):
    for mode, name in [("L", "a.png"), ("P", "a.png"), ("1", "a.png"), ("CMYK", "a.tif")]:
        image = Image.fromarray(RGB).convert(mode)
        found = seen(saved(tmp_path, image, name))[0]
        np.testing.assert_allclose(found, np.asarray(image.convert("RGB")), atol=1e-3)


def test_transparency_shows_white(tmp_path):
    rgba = Image.fromarray(np.dstack([RGB, GREY]))
    on_white = Image.alpha_composite(Image.new("RGBA", rgba.size, "white"), rgba).convert("RGB")
    np.testing.assert_allclose(seen(saved(tmp_path, rgba))[0], np.asarray(on_white), atol=0.6)
    palette = Image.new("P", (20, 12), 0)
    assert seen(saved(tmp_path, palette, transparency=0)).min() == 255


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_exif_rotation_is_undone(tmp_path, name):
    smooth = np.add.outer(10 * np.arange(12), 6 * np.arange(20)).astype(np.uint8)
    exif = Image.Exif()
    exif[0x0112] = 6  # The viewer must turn it clockwise.
    path = saved(tmp_path, Image.fromarray(np.rot90(smooth)), name, exif=exif)
    np.testing.assert_allclose(seen(path, (1, 12, 20))[0, ..., 0], smooth, atol=6)
    assert as_images(path).survey.sizes.tolist() == [[12, 20]]


def test_shrinking_averages_instead_of_aliasing():
    checks = (255 * (np.indices((90, 90)).sum(0) % 2)).astype(np.uint8)
    np.testing.assert_allclose(seen([checks], (1, 8, 8)), 127.5, atol=2)


def test_unreadable_images_are_named_and_the_others_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "MAX_IMAGE_PIXELS", 1000)
    good = saved(tmp_path, Image.fromarray(RGB))[0]
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:200])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "script.png").write_text("%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    saved(tmp_path, Image.new("L", (40, 40)), "huge.png")
    names = ["cut.png", "empty.jpg", "script.png", "huge.png", "gone.png"]
    items = [good, *(tmp_path / name for name in names), None, np.full((4, 4), np.nan)]
    encoded = Pixels(as_images(items), (3, 8, 8))
    assert list(encoded.faults) == [1, 2, 3, 4, 5, 6, 7]
    assert all(name in encoded.faults[row] for row, name in enumerate(names, 1))
    assert "limit is 1,000" in encoded.faults[4]
    assert encoded[torch.arange(8)].isfinite().all()
    assert as_images(items).survey.faults == encoded.faults


@pytest.mark.parametrize(
    ("X", "advice"),
    [
        (np.zeros((2, 3, 8, 8), np.uint8), "moveaxis"),
        (RGB, r"X\[None\]"),
        (RGB[None].astype(float), "from 0 to 1"),
        (RGB[None] / 127.5 - 1, "from 0 to 1"),
        (GREY, "in a list"),
        ("photos/", "read_images"),
    ],
)
def test_arrays_that_would_be_misread_are_refused(X, advice):
    with pytest.raises(InputError, match=advice):
        as_images(X)


def test_tables_are_not_taken_for_images():
    frame = pd.DataFrame({"file": ["a.png", "b.png"], "size": [1, 2]})
    assert not any(map(is_images, [frame, GREY, GREY.tolist(), list(GREY), ["red", "blue"], []]))
    assert is_images(frame[["file"]])


def test_images_beyond_the_memory_limit_go_through_a_file(monkeypatch):
    x = as_images(shapes(20)[0])
    expected = Pixels(x, (1, 8, 8))[torch.tensor([7, 2])]
    monkeypatch.setattr(resized, "IN_MEMORY_BYTES", 100)
    streamed = Pixels(x, (1, 8, 8))
    assert isinstance(streamed.levels, np.memmap)
    assert torch.equal(streamed[torch.tensor([7, 2])], expected)


def test_a_folder_gives_classes_and_counts_what_it_skips(tmp_path):
    paths = write_folder(tmp_path, shapes(3)[0], ["cat", "dog/puppy", "none"])
    for name in (".DS_Store", "cat/._000.png", "cat/notes.txt", "loose.PNG"):
        (tmp_path / name).touch()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    with pytest.warns(DemurWarning, match=r"1 file\(s\) that are not images and 2 hidden"):
        images, labels = read_images(tmp_path)
    assert images == [paths[0], paths[1], tmp_path / "loose.PNG", paths[2]]
    assert labels.tolist() == ["cat", "dog", None, "none"]


def test_train_and_test_folders_are_not_taken_for_classes(tmp_path):
    write_folder(tmp_path, shapes(2)[0], ["train/cat", "test/cat"])
    with pytest.warns(DemurWarning, match="parts of a data set"):
        assert read_images(tmp_path).labels is None


def idx_bytes(array, code=8):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def test_idx_files_are_read_with_the_labels_beside_them(tmp_path):
    x, y = shapes(4)[0], np.array([300, -2, 7, 0], ">i2")
    (tmp_path / "t-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx_bytes(x)))
    (tmp_path / "t-labels-idx1-ubyte.gz").write_bytes(idx_bytes(y, 0x0B))
    images, labels = read_images(tmp_path / "t-images-idx3-ubyte.gz")
    np.testing.assert_array_equal(images, x)
    assert labels.tolist() == [300, -2, 7, 0]


@pytest.mark.parametrize(
    ("content", "fault"),
    [
        (idx_bytes(GREY)[:-1], "truncated"),
        (idx_bytes(GREY) + b"\0", "damaged"),
        (gzip.compress(idx_bytes(GREY))[:-20], "Cannot read"),
        (b"\0\0\x08\x03" + b"\xff" * 12, "limit"),
        (b"a,b\n1,2\n", "not an IDX file"),
    ],
    ids=range(5),
)
def test_broken_idx_files_are_refused(tmp_path, content, fault):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=fault):
        read_idx(tmp_path / "file")


def test_npz_files_give_named_labels_and_are_never_unpickled(tmp_path):
    x, path = shapes(3)[0], tmp_path / "a.npz"
    np.savez(path, x=x, y=[[1], [0], [1]], classes=["cat", "dog"], age=[0.5, 1.5, 2.5])
    assert read_images(path).labels.tolist() == ["dog", "cat", "dog"]
    assert read_images(path, "age").labels.tolist() == [0.5, 1.5, 2.5]
    for arrays, fault in [
        ({"x": x, "y": [0, 1]}, "one label for each image"),
        ({"x_train": x, "x_test": x}, "which array"),
        ({"x": np.array([{}], object)}, "Cannot read"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=fault):
            read_images(path)
