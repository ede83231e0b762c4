import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from demur import DemurWarning, read_images
from demur.encoding.images.collection import Images


def labels_of(root, names):
    for name in names:
        (root / name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(root / name / "0.png")
    return read_images(root).labels


@pytest.mark.parametrize(
    "names",
    [
        ["train/good", "test/good", "ground_truth/crack"],
        ["Train", "Test", "extra"],
        ["seg_train/sea", "seg_test/sea"],
        ["train2017", "val2017"],
        ["images", "masks"],
    ],
)
def test_parts_of_a_data_set_are_not_classes(tmp_path, names):
    with pytest.warns(DemurWarning, match="look like parts of a data set"):
        assert labels_of(tmp_path, names) is None


@pytest.mark.parametrize("names", [["bus", "train"], ["freight_train", "toy_train"]])
def test_a_train_can_be_a_class(tmp_path, names):
    assert labels_of(tmp_path, names).tolist() == names


DEEP = np.array([[[300, 40_000, 65_535], [1, 255, 256]]], np.uint16)


def deep_png(values, colour_type):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 1, 16, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0" + values.astype(">u2").tobytes()))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")


def deep_tiff(order, is_packed):
    data = DEEP.astype(f"{order}u2").tobytes()
    data = (zlib.compress(data) if is_packed else data).ljust(40, b"\0")
    tags = {256: 2, 257: 1, 258: 16, 259: 8 if is_packed else 1, 262: 2, 273: 8, 277: 3, 278: 1}
    tags[279] = len(data)
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, tags[tag], 0) for tag in tags)
    start = (b"II*\0" if order == "<" else b"MM\0*") + struct.pack(f"{order}I", 48)
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "content",
    [
        deep_png(DEEP, 2),
        deep_png(np.dstack([DEEP, [[65_535, 65_535]]]), 6),
        *(deep_tiff(order, is_packed) for order in "<>" for is_packed in (False, True)),
    ],
    ids=range(6),
)
def test_colour_keeps_all_of_its_16_bits(tmp_path, content):
    (tmp_path / "deep.png").write_bytes(content)
    np.testing.assert_array_equal(Images([tmp_path / "deep.png"]).read(0)[0], DEEP)


def test_16_bits_that_cannot_be_kept_make_an_image_unreadable():
    faults = Images([b"P6 2 1 65535\n" + DEEP.tobytes(), deep_png(DEEP[..., :2], 4)]).survey.faults
    assert ["has 16 bits" in fault for fault in faults.values()] == [True, True]


def test_a_16_bit_tiff_in_which_zero_is_white(tmp_path):
    tags = {256: 2, 257: 1, 258: 16, 259: 1, 262: 0, 273: 8, 278: 1, 279: 4}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    content = b"II*\0" + struct.pack("<IHHH", 12, 0, 65_000, len(tags)) + entries + bytes(4)
    (tmp_path / "t.tif").write_bytes(content)
    np.testing.assert_array_equal(Images([tmp_path / "t.tif"]).read(0)[0].ravel(), [65_535, 535])
