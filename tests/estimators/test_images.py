import sys
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import demur
from demur import CNN, DemurWarning, EnsembleClassifier, EnsembleRegressor, InputError
from demur.encoding.pretrained.hub import EncoderUnavailableError
from demur.fitting import images
from demur.method import METHODS
from tests.info import row_counts
from tests.pictures import noise, shapes, write_folder

X, Y = shapes(500)
NEW_X, NEW_Y = shapes(400, seed=1)
SMALL = CNN(6, 16)


def quick(**settings):
    settings = {"network": SMALL, "max_steps": 2, "batch_size": 16, "n_members": 2} | settings
    return EnsembleClassifier(random_state=0, **settings)


@pytest.fixture(scope="module")
def model():
    return quick(max_steps=150, batch_size=32, n_members=3).fit(X, Y)


def test_it_learns_keeps_its_promises_and_flags_noise(model):
    result = demur.evaluate(model, NEW_X, NEW_Y, outliers=noise(50))
    assert result["accuracy"] > 0.97
    assert result["false_alarm_rate"] < 0.12
    assert result["detected"] == 1
    assert result["auroc"] > 0.99


def test_a_picture_scores_the_same_in_any_form_and_any_company(model, tmp_path):
    large, _ = shapes(3, side=37)
    expected = model.ood_score(large)
    for form in (write_folder(tmp_path, large, "abc"), large / 255, large[..., None].repeat(3, 3)):
        np.testing.assert_allclose(model.ood_score(form), expected, rtol=1e-6)
    among_others = model.ood_score([*noise(9), large[1]])[-1]
    assert among_others == pytest.approx(expected[1], rel=1e-4)


def test_reasons_name_what_is_wrong(model, tmp_path):
    (tmp_path / "broken.png").write_text("no image")
    tinted = np.dstack([NEW_X[0], NEW_X[0], NEW_X[0] // 2])
    result = model.assess([tmp_path / "broken.png", 255 - NEW_X[0], tinted, NEW_X[0] * 1e30])
    assert result["is_ood"].all()
    assert np.isfinite(result.select_dtypes(float)).all(axis=None)
    causes = ["broken.png is not an image", "brightness = 8", "colour = ", "outside 0 to 1"]
    assert all(cause in reason for cause, reason in zip(causes, result["reason"], strict=True))


def test_a_saved_model_gives_the_same_results(model, tmp_path):
    model.save(tmp_path / "m.demur")
    loaded, x = demur.load(tmp_path / "m.demur"), np.concatenate([NEW_X[:5], noise(5)])
    assert loaded.assess(x).equals(model.assess(x))
    np.testing.assert_array_equal(demur.explain(loaded, x).maps, demur.explain(model, x).maps)


def test_samples_are_images_of_the_class_asked_for(model):
    for label in model.classes_:
        samples = model.sample(6, y=label)
        assert (samples.shape, samples.dtype) == ((6, 16, 16), np.uint8)
        assert (model.predict(samples) == label).all()


def test_the_similar_images_are_means_of_training_images_of_the_same_shape(model):
    explanation = demur.explain(model, NEW_X[:20])
    assert explanation.neighbour_names[0] == ["mean of 5 images"] * 3
    nearest = explanation.neighbours[:, 0, ..., 0].astype(float)
    assert not any((thumbnail == X).all((1, 2)).any() for thumbnail in nearest)
    own = np.abs(nearest - NEW_X[:20]).mean()
    assert own < 0.8 * np.abs(nearest - NEW_X[20:40]).mean()


def test_images_are_stored_only_on_request_and_never_shown(model, tmp_path):
    def saves_an_image(fitted):
        fitted.save(tmp_path / "m.demur")
        saved = (tmp_path / "m.demur").read_bytes()
        return any(image.tobytes() in saved for image in X[:150])

    keeping = quick(max_stored_rows=100).fit(X[:150], Y[:150])
    assert (saves_an_image(model), saves_an_image(keeping)) == (False, True)
    result = keeping.assess(noise(2))
    assert result["is_ood"].all()
    assert not result.reason.str.contains("nearest").any()
    shown = demur.explain(keeping, X[:20]).neighbours[..., 0].reshape(-1, *X.shape[1:])
    assert not any((thumbnail == X).all((1, 2)).any() for thumbnail in shown)


@pytest.mark.parametrize("network", [SMALL, "wrn-10-1"])
@pytest.mark.parametrize("method", METHODS)
def test_every_method_trains_every_network(method, network):
    if method == "ebde-original":
        method = demur.EBDEOriginal(langevin_steps=1, buffer_size=16)
    fitted = quick(method=method, network=network, batch_size=8).fit(X[:20, :8, :8], Y[:20])
    assert np.isfinite(fitted.ood_score(X[:3])).all()


def test_a_factory_gets_images_channels_first():
    def factory(shape):
        assert shape == (1, 16, 16)
        return nn.Sequential(nn.Conv2d(1, 4, 4, 4), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())

    fitted = quick(network=factory).fit(X[:40], Y[:40])
    assert demur.explain(fitted, X[:3]).maps.shape == (3, 2, 4, 4)


def test_regression_learns_a_position_without_mirrors_or_shifts():
    def position(x):
        return (x > 100).any(1).argmax(1)

    settings = {"network": SMALL, "max_steps": 150, "batch_size": 32, "n_members": 2}
    fitted = EnsembleRegressor(random_state=0, **settings).fit(X, position(X))
    assert "Images are read as 16×16 pixels in grey." in fitted.notes_
    assert fitted.score(NEW_X, position(NEW_X)) > 0.9
    assert fitted.assess(noise(3))["reason"].all()
    assert demur.explain(fitted, X[:2]).maps.any()


def test_images_are_mirrored_only_where_that_keeps_their_labels():
    both_ways = np.concatenate([X[:150], X[150:300, :, ::-1]])
    assert "mirrored" in " ".join(quick().fit(both_ways, Y[:300]).notes_)
    assert "mirrored" not in " ".join(quick().fit(both_ways, np.arange(300) < 150).notes_)


def test_mixed_files_train_and_a_broken_one_is_skipped_by_name(tmp_path):
    paths = write_folder(tmp_path, X[:30], Y[:30])
    Image.new("RGBA", (50, 9), "red").save(paths[0])
    paths[1].write_bytes(paths[1].read_bytes()[:60])
    with pytest.warns(DemurWarning, match=r"Skipped 1 input.*001\.png"):
        fitted = quick().set_params(calibration_fraction=0).fit(paths, Y[:30])
    assert sum(row_counts(fitted).values()) == 29
    assert any("16×16 pixels in colour" in note for note in fitted.notes_)


def test_without_the_extra_auto_falls_back_to_the_cnn_and_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.warns(DemurWarning, match='photographs.*"pretrained" extra'):
        fitted = quick(network="auto").fit(noise(12, side=100), Y[:12])
    assert any("read as 64×64 pixels in grey" in note for note in fitted.notes_)


def test_a_download_that_fails_does_not_quietly_give_a_worse_model(monkeypatch):
    def offline(*arguments):
        raise EncoderUnavailableError("No connection.")

    pytest.importorskip("transformers")
    monkeypatch.setattr(images, "load_backbone", offline)
    with pytest.raises(InputError, match=r"No connection.*--network cnn"):
        quick(network="auto").fit(noise(12, side=100), Y[:12])


def test_an_image_network_refuses_a_table():
    with pytest.raises(InputError, match="takes images"):
        quick().fit(X[:40, 0], Y[:40])


def test_corruptions_are_labelled_and_harder_as_they_grow(model):
    table = demur.evaluate_corrupted(model, NEW_X, NEW_Y, max_images=20)
    assert set(table.index.get_level_values("source")) == {"generated"}
    flagged = table["flagged"].groupby("severity").mean()
    assert flagged[5] > flagged[1] + 0.2
    assert {"accuracy", "nll", "brier_plain", "ece"} <= set(table)


@pytest.mark.parametrize("names", [range(10), list("abcdefghij")])
def test_cifar_c_labels_meet_numbered_and_named_classes(tmp_path, names):
    names, labels = np.array(names), np.arange(100) % 10
    fitted = quick().fit(X[:100], names[labels])
    np.save(tmp_path / "labels.npy", labels)
    np.save(tmp_path / "fog.npy", X[:100, ..., None].repeat(3, 3))
    row = demur.evaluate_corrupted(fitted, cifar_c=tmp_path, false_alarm_rate=0.1).iloc[2]
    assert row.name == ("cifar-c", "weather", "fog", 3)
    expected = -np.log(fitted.predict_proba(X[40:60])[np.arange(20), labels[40:60]]).mean()
    assert row["nll"] == pytest.approx(expected)


@pytest.mark.parametrize("spelling", ["img/{}", "img\\{}.png", "img\\{}"])
def test_paths_without_extensions_or_with_backslashes(tmp_path, spelling):
    images, labels = shapes(60)
    (tmp_path / "img").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / "img" / f"{number}.png")
    paths = [spelling.format(number) for number in range(60)]
    pd.DataFrame({"file": paths, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    table = demur.read_table(tmp_path / "t.csv")
    fitted = EnsembleClassifier(network="cnn", max_steps=2, n_members=2).fit(
        table[["file"]], labels
    )
    np.testing.assert_array_equal(fitted.predict_proba(table), fitted.predict_proba(images))


def test_explaining_beside_another_threads_pass():
    images, labels = shapes(60)
    fitted = EnsembleClassifier(network="cnn", max_steps=2, n_members=2).fit(images, labels)
    expected = demur.explain(fitted, images[:3]).maps
    found, main = [], threading.get_ident()

    def explain_in_another_thread(*_):
        if threading.get_ident() == main and torch.is_grad_enabled():
            thread = threading.Thread(
                target=lambda: found.append(demur.explain(fitted, images[:3]))
            )
            thread.start()
            thread.join()

    with nn.modules.module.register_module_forward_pre_hook(explain_in_another_thread):
        np.testing.assert_array_equal(demur.explain(fitted, images[:3]).maps, expected)
    assert found
    for explanation in found:
        np.testing.assert_array_equal(explanation.maps, expected)
