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


def test_cutting_colour_to_8_bits_is_said_once(tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"\0" + struct.pack(">3H", 300, 40_000, 65_535)))
    (tmp_path / "deep.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    )
    with pytest.warns(DemurWarning, match="16 bits are read with 8") as caught:
        assert not Images([tmp_path / "deep.png"] * 3).survey.faults
    assert len(caught) == 1


def test_a_16_bit_tiff_in_which_zero_is_white(tmp_path):
    tags = {256: 2, 257: 1, 258: 16, 259: 1, 262: 0, 273: 8, 278: 1, 279: 4}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    content = b"II*\0" + struct.pack("<IHHH", 12, 0, 65_000, len(tags)) + entries + bytes(4)
    (tmp_path / "t.tif").write_bytes(content)
    np.testing.assert_array_equal(Images([tmp_path / "t.tif"]).read(0)[0].ravel(), [65_535, 535])
