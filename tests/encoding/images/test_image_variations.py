from itertools import pairwise, product

import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from demur import InputError
from demur.analysis import corruptions
from demur.encoding.images import negatives
from demur.encoding.images.space import ImageSpace
from demur.randomness import seeded, uniform


@pytest.mark.parametrize(
    ("fill", "padding"),
    [
        ("edge", {"mode": "replicate"}),
        ("reflect", {"mode": "reflect"}),
        ("black", {"value": -1.0}),
    ],
)
def test_augmentation_gives_every_padded_crop_and_nothing_else(fill, padding):
    image = uniform(seeded(0), 1, 3, 5, 7)
    padded = functional.pad(image, (2, 2, 2, 2), **padding)[0]
    corners = product((padded, padded.flip(2)), range(5), range(5))
    crops = {side[:, i : i + 5, j : j + 7].numpy().tobytes() for side, i, j in corners}
    varied = ImageSpace((3, 5, 7), True, 2, fill).augment(image.repeat(600, 1, 1, 1), seeded(1))
    assert {one.numpy().tobytes() for one in varied} == crops


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 9, 20), (1, 3, 2)])
def test_chain_starts_are_changed_images_inside_the_box(shape):
    x = 2 * uniform(seeded(0), 100, *shape) - 1
    before = x.clone()
    broken = ImageSpace(shape).corrupt(x, seeded(1))
    assert torch.equal(x, before)
    assert broken.shape == x.shape
    assert broken.abs().max() <= 1
    assert ((broken - x).abs().flatten(1).mean(1) > 0.1).float().mean() > 0.9


def test_shuffling_moves_whole_patches():
    x = torch.arange(420.0**2).view(1, 1, 420, 420).repeat(4, 1, 1, 1)  # 2 to 7 all divide 420
    shuffled = negatives._shuffled(x, seeded(0))
    assert torch.equal(shuffled.flatten(1).sort().values, x.flatten(1))
    assert 0.98 < (shuffled.diff(dim=3) == 1).float().mean() < 1


@pytest.mark.parametrize("channels", [1, 3])
def test_each_corruption_grows_with_its_severity(channels):
    coarse = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)
    x = np.stack([Image.fromarray(image).resize((32, 32)) for image in coarse])[..., :channels]
    damage = {}
    for corrupted in corruptions.generated_sets(x, np.arange(4)):
        assert (corrupted.x.shape, corrupted.x.dtype) == (x.shape, np.uint8)
        change = np.abs(corrupted.x - x.astype(float)).mean()
        damage.setdefault((corrupted.family, corrupted.name), [0]).append(change)
    assert {family for family, _ in damage} == {"noise", "blur", "weather", "digital"}
    for name, changes in damage.items():
        assert len(changes) == 6
        assert all(a < b for a, b in pairwise(changes)), name


def test_official_arrays_are_split_into_their_severities(tmp_path):
    with pytest.raises(InputError, match="not a CIFAR-C folder"):
        next(corruptions.official_sets(tmp_path))
    x = np.arange(15, dtype=np.uint8).repeat(12).reshape(15, 2, 2, 3)
    np.save(tmp_path / "labels.npy", np.tile([4, 5, 6], 5))
    np.save(tmp_path / "frost.npy", x)
    *_, last = sets = list(corruptions.official_sets(tmp_path, limit=2))
    assert [corrupted.severity for corrupted in sets] == [1, 2, 3, 4, 5]
    assert (last.family, last.x[:, 0, 0, 0].tolist(), last.y.tolist()) == (
        "weather",
        [12, 13],
        [4, 5],
    )
    np.save(tmp_path / "frost.npy", x[:10])
    with pytest.raises(InputError, match="15 labels"):
        next(corruptions.official_sets(tmp_path))
