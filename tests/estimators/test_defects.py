"""Finding defects in photographs of parts, on a tiny encoder with random weights."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import demur
from demur import DemurWarning, InputError, Pretrained
from demur.encoding.images.backbone import Backbone, load_backbone
from demur.encoding.images.patches import Patching
from demur.tensorfile import read_tree
from tests.cli.commands import run
from tests.estimators.test_pretrained import write_encoder

HEIGHT, WIDTH = 96, 160
SPOTS = [(8, 16), (40, 72), (72, 128), (16, 120)]
CPU = torch.device("cpu")


def parts(count, seed=0):
    rng = np.random.default_rng(seed)
    stripes = 110 + 25 * np.sin(np.arange(WIDTH) / 3 + rng.uniform(0, 7, (count, 1, 1)))
    return (stripes + rng.normal(0, 6, (count, HEIGHT, WIDTH))).astype(np.uint8)


def faulty_parts():
    """With a chequered spot of 16 pixels, which leaves the mean brightness as it is."""
    images = parts(len(SPOTS), seed=9)
    masks = np.zeros_like(images)
    for image, mask, (top, left) in zip(images, masks, SPOTS, strict=True):
        image[top : top + 16, left : left + 16] = 20 + 180 * (np.indices((16, 16)).sum(0) // 3 % 2)
        mask[top : top + 16, left : left + 16] = 255
    return images, masks


FAULTY, MASKS = faulty_parts()


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    write_encoder(folder := tmp_path_factory.mktemp("encoder"), "dinov2")
    return Pretrained(folder, size=124, hidden=(8,), cache=False)


def fit(network, images, **settings):
    settings = {"max_steps": 5, "random_state": 0} | settings
    return demur.NoveltyDetector(network=network, **settings).fit(images)


@pytest.fixture(scope="module")
def detector(network):
    return fit(network, parts(24), max_steps=150)


@pytest.fixture
def saved(detector, tmp_path):
    detector.save(tmp_path / "m.demur")
    return tmp_path / "m.demur"


@pytest.fixture
def mvtec(tmp_path):
    """Two kinds of defect, whose images have the same names."""
    sets = {"train/good": parts(8), "test/good": parts(6, 1)}
    for kind, own in {"dent": slice(2), "spot": slice(2, 4)}.items():
        sets |= {f"test/{kind}": FAULTY[own], f"ground_truth/{kind}": MASKS[own]}
    for place, images in sets.items():
        (folder := tmp_path / "parts" / place).mkdir(parents=True)
        for number, image in enumerate(images):
            Image.fromarray(image).save(folder / f"{number}{'_mask' * ('truth' in place)}.png")
    return tmp_path / "parts"


def test_two_dozen_images_give_an_alarm_that_names_the_region(detector):
    result = detector.assess(FAULTY)
    assert result.is_ood.all()
    places = ["upper left", "centre", "lower right", "upper right"]
    boxes = result.reason.str.extract(r"\(x (\d+) to (\d+), y (\d+) to (\d+)\)").astype(int)
    for reason, place, box, (top, left) in zip(
        result.reason, places, boxes.values, SPOTS, strict=True
    ):
        assert f"an unusual region at the {place} " in reason
        assert np.abs(box - [left, left + 16, top, top + 16]).max() <= 8
    assert (
        detector.ood_score(FAULTY, "energy").min() > detector.ood_score(parts(9, 2), "energy").max()
    )
    assert detector.assess(parts(60, 2)).is_ood.mean() < 0.2


def test_a_batch_of_faulty_parts_has_drifted(detector):
    batch = parts(30, 6)
    batch[:, 8:24, 16:32] = FAULTY[0, 8:24, 16:32]
    assert (
        "(ood score)"
        in demur.drift(detector, batch).columns.query("p_value < 0.05").column.tolist()
    )


def test_another_object_is_caught_and_has_no_one_region(detector):
    result = detector.assess(np.random.default_rng(0).integers(256, size=(3, 96, 160), dtype="u1"))
    assert result.is_ood.all()
    assert not result.reason.str.contains("region").any()


def test_maps_have_their_images_size_and_one_scale(detector):
    doubled = Image.fromarray(FAULTY[0]).resize((2 * WIDTH, 2 * HEIGHT), Image.Resampling.NEAREST)
    with pytest.warns(DemurWarning, match="plain grey"):
        found = demur.explain(detector, [FAULTY[0], doubled, b"damaged", *parts(9, 3)])
    first, second, damaged, *good = found.anomaly_maps
    assert (first.shape, second.shape, damaged.size) == ((96, 160), (192, 320), 0)
    assert MASKS[0].flat[first.argmax()]
    assert np.median([own.max() for own in good]) < 1.2 < first.max()
    assert second.max() == pytest.approx(first.max(), rel=0.3)
    assert len(demur.plots.contact_sheet(found).axes) == 12 * 5


def test_the_pixel_auroc_is_that_of_the_maps(detector):
    good = parts(3, 4)
    wrong_place = MASKS.copy()
    wrong_place[1] = MASKS[2]
    maps = demur.explain(detector, np.concatenate([good, FAULTY])).anomaly_maps
    truth = np.concatenate([0 * good, wrong_place]).ravel() > 0
    expected = roc_auc_score(truth, np.ravel(maps))
    painted = [Image.fromarray(np.dstack([own | 255, own])) for own in wrong_place]
    for masks in (wrong_place, wrong_place > 0, wrong_place // 255, painted):
        found = demur.evaluate(detector, good, outliers=FAULTY, masks=masks)["pixel_auroc"]
        assert found == pytest.approx(expected, abs=1e-3)
    assert 0.7 < expected < 0.97


@pytest.mark.parametrize(
    ("masks", "message"),
    [
        (MASKS[:2], "a mask for each"),
        (0 * MASKS, "mark no pixel"),
        (~MASKS, "nearly every pixel"),
        (MASKS.mT, "another shape"),
    ],
)
def test_masks_that_do_not_fit_are_refused(detector, masks, message):
    with pytest.raises(InputError, match=message):
        demur.evaluate(detector, parts(2, 4), outliers=FAULTY, masks=masks)


def test_a_score_is_the_same_alone_and_after_saving(detector, saved):
    scores = detector.ood_score(FAULTY)
    np.testing.assert_array_equal(demur.load(saved).ood_score(FAULTY), scores)
    np.testing.assert_allclose(detector.ood_score(FAULTY[2:3]), scores[2:3], atol=1e-7)


def test_the_file_holds_no_patch(saved):
    signals = read_tree(saved, "model")["model"]["detector"]["signals"]
    [state] = [signal["state"] for signal in signals if signal["name"] == "patches"]
    assert [name for name, own in state.items() if torch.is_tensor(own)] == ["centre"]


def test_each_image_is_embedded_once_in_a_fit_and_once_in_scoring(network, monkeypatch):
    calls = []
    embed = Backbone.embed_patches

    def counting(self, x, block, stride):
        calls.extend([1] * bool(x.any()))
        return embed(self, x, block, stride)

    monkeypatch.setattr(Backbone, "embed_patches", counting)
    model = fit(network, parts(20))
    assert len(calls) == 20
    demur.evaluate(model, parts(3, 1), outliers=FAULTY, masks=MASKS)
    assert len(calls) == 27


def test_a_folder_in_the_mvtec_layout_works_as_it_is(network, saved, mvtec, tmp_path):
    own = tmp_path / "own.demur"
    arguments = "--network", network.source, "--size", 124, "--max-steps", 3, "-o", own
    assert "Found 8 images" in run("fit", mvtec, *arguments)[1]
    assert demur.load(own).model_.encoder.patching.largest == 124

    page = tmp_path / "report.html"
    figures = json.loads(run("evaluate", saved, mvtec, "--json", "--report", page)[0])
    assert (figures["rows"], figures["detected_dent"], figures["detected_spot"]) == (6, 1, 1)
    assert figures["pixel_auroc"] > 0.97
    assert "Pixel AUROC" in page.read_text()
    apart = mvtec / "test/good", "--outliers", mvtec / "test", "--masks", mvtec / "ground_truth"
    assert json.loads(run("evaluate", saved, *apart, "--json")[0]) == figures


def test_python_learns_only_the_training_images_of_such_a_folder(network, mvtec):
    with demur.collect_notices():
        model = fit(network, demur.read_images(mvtec).images)
    assert model.model_.record.row_counts["training"] == 8
    with pytest.raises(InputError, match=r"dent.*spot. seem to be faulty"):
        model.calibrate(demur.read_images(mvtec / "test").images)
    with pytest.raises(InputError, match=r"dent. seem to be faulty"):
        model.update(demur.read_images(mvtec / "test/dent").images)


def test_overlays_colour_only_the_defect_and_a_damaged_file_is_a_marked_row(saved, mvtec, tmp_path):
    (mvtec / "test/good/cut.png").write_bytes((mvtec / "test/good/0.png").read_bytes()[:200])
    Image.fromarray(FAULTY[0]).save(mvtec / "test/dent/0.bmp")
    Image.fromarray(FAULTY[0]).save(mvtec / f"test/dent/{'é' * 125}.png")
    run("predict", saved, mvtec, "--maps", tmp_path / "maps", "-o", tmp_path / "out.csv")
    rows = pd.read_csv(tmp_path / "out.csv")
    [damaged] = rows[rows["map"].isna()].itertuples()
    assert damaged.is_ood
    assert "cannot be read" in damaged.reason
    assert rows["map"].nunique() == len(list((tmp_path / "maps").rglob("*.png"))) == 12

    def coloured(name):
        return np.ptp(np.asarray(Image.open(tmp_path / "maps" / name)), axis=2) > 60

    assert coloured("test/spot/0_map.png")[MASKS[2] > 0].mean() > 0.8
    assert coloured("test/spot/0_map.png").mean() < 0.06
    assert np.mean([coloured(f"test/good/{n}_map.png").mean() for n in range(6)]) < 0.005


def test_maps_are_refused_where_they_would_mislead(saved, mvtec, tmp_path):
    assert "is inside" in run("predict", saved, mvtec, "--maps", mvtec / "maps", status=2)[1]
    assert (
        "other images"
        in run("predict", saved, mvtec / "test", "--maps", mvtec / "train/good", status=2)[1]
    )
    mixed_up = "--outliers", mvtec / "test/dent", "--masks", mvtec / "ground_truth/spot"
    assert "another kind" in run("evaluate", saved, mvtec / "test/good", *mixed_up, status=2)[1]
    shutil.copy(mvtec / "ground_truth/dent/0_mask.png", mvtec / "ground_truth/dent/0.png")
    assert "could be the mask of" in run("evaluate", saved, mvtec, status=2)[1]
    whole = fit(demur.CNN(channels=2, size=8), parts(8))
    assert demur.explain(whole, FAULTY).anomaly_maps is None
    whole.save(saved)
    assert "as wholes" in run("predict", saved, mvtec, "--maps", tmp_path / "maps", status=2)[1]


@pytest.mark.parametrize("length", [1, 40, 41, 74, 75, 300])
def test_tiles_cover_each_patch_once_and_see_past_their_edges(length):
    patching = Patching(1, 14, 448, 448)
    tiles = patching.tiles(length)
    assert [n for tile in tiles for n in range(length)[tile.kept]] == list(range(length))
    for seen, kept in tiles:
        assert seen.stop - seen.start <= patching.longest_tile
        assert kept.start - seen.start >= min(kept.start, patching.margin)
        assert seen.stop - kept.stop >= min(length - kept.stop, patching.margin)


def test_a_picture_keeps_its_shape_within_a_budget_of_patches():
    patching = Patching(1, 14, 168, 448)
    assert patching.grid(280, 140) == (20, 10)
    assert patching.grid(3000, 12_000) == (16, 64)
    assert patching.grid(20, 80) == (6, 24)
    assert patching.grid(1, 10**7) == (1, 1024)


def test_a_defect_is_found_in_any_tile_of_a_very_wide_picture(network):
    def strip(seed):
        return np.hstack(list(parts(6, seed)[:, :32]))

    model = fit(
        Pretrained(network.source, cache=False),
        [*map(strip, range(8))],
        max_steps=100,
        calibration_fraction=0,
    )
    assert len(model.model_.encoder.patching.tiles(120)) == 4
    for left in (0, 232, 480, 944):
        image = strip(20)
        image[8:24, left : left + 16] = FAULTY[0, 8:24, 16:32]
        [found] = demur.explain(model, [image]).anomaly_maps
        assert left <= found.max(0).argmax() < left + 16


@pytest.mark.parametrize("kind", ["dinov2", "vit", "resnet"])
def test_patches_are_the_encoders_own_hidden_states(tmp_path, kind):
    made = write_encoder(tmp_path, kind).base_model
    backbone = load_backbone(str(tmp_path), None, CPU)
    x = torch.rand(1, 3, 32, 48, generator=torch.Generator().manual_seed(0))
    options = {"interpolate_pos_encoding": True} if kind == "vit" else {}
    with torch.no_grad():
        pixels = (x - backbone.mean) / backbone.spread
        state = made(pixels, output_hidden_states=True, **options).hidden_states[1]
        if kind == "resnet":
            expected = torch.nn.functional.avg_pool2d(state, 2).movedim(1, 3)
        else:
            expected = made.layernorm(state)[:, 1:].view(1, 4, 6, -1)
    torch.testing.assert_close(
        backbone.embed_patches(2 * x - 1, 1, 8), expected, atol=1e-4, rtol=1e-4
    )
    assert not backbone.blocks[0]._forward_hooks


def test_the_guides_washers_are_an_inspection_set(tmp_path):
    from demur.io.images.inspection import tests_in
    from examples.make_parts import main

    main(tmp_path, {"train/good": 1, "test/good": 1, "test/chip": 1})
    assert tests_in(tmp_path) == (
        tmp_path / "test/good",
        [tmp_path / "test/chip"],
        tmp_path / "ground_truth",
    )


def test_one_black_frame_among_few_images_does_not_silence_the_alarm(network):
    images = parts(20)
    images[7] = 0
    with pytest.warns(DemurWarning, match="far stranger.*It is image 7"):
        model = fit(network, images, max_steps=60)
    assert model.assess(FAULTY).is_ood.all()


def test_a_reason_names_no_region_that_the_map_does_not_show(detector):
    images = parts(12, 5)
    peaks = [own.max() for own in demur.explain(detector, images).anomaly_maps]
    reasons = detector.assess(images, false_alarm_rate=0.99).reason[np.array(peaks) < 0.9]
    assert reasons.any()
    assert not reasons.str.contains("region").any()


def test_many_images_are_split_and_the_fit_resumes(network, tmp_path, monkeypatch):
    monkeypatch.setattr("demur.fitting.patches.MAX_IMAGES", 30)
    model = demur.NoveltyDetector(network=network, max_steps=60, random_state=0)
    first = model.fit(parts(210), checkpoint=tmp_path).assess(FAULTY)
    assert first.is_ood.all()
    assert not model.model_.calibration.is_cross_validated
    resumed = model.fit(parts(210), checkpoint=tmp_path, resume=True).assess(FAULTY)
    pd.testing.assert_frame_equal(resumed, first)
