import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    IterableDataset,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    WeightedRandomSampler,
)

import demur
from demur.errors import InputError
from demur.trust.metrics import auroc


def signals(n_items, seed=0):
    """[N, 2, 24]: a slow or a fast wave, beside a channel in a far larger unit."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.randint(2, (n_items,), generator=generator)
    noise = torch.randn(n_items, 2, 24, generator=generator)
    wave = (torch.arange(24) * (0.3 + 0.4 * y[:, None])).sin()
    return torch.stack([wave + 0.3 * noise[:, 0], 3 + noise[:, 1]], 1), y


def network(shape):
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(24), nn.BatchNorm1d(24), nn.ReLU())


def classifier(**settings):
    settings = {"network": network, "max_steps": 60, "random_state": 0} | settings
    return demur.EnsembleClassifier(**settings)


@pytest.fixture(scope="module")
def fitted():
    return classifier().fit(TensorDataset(*signals(500)))


def test_a_dataset_is_learnt_and_keeps_the_promises(fitted, tmp_path):
    x, y = signals(1000, seed=1)
    evaluation = demur.evaluate(fitted, TensorDataset(x, y), outliers=TensorDataset(x.flip(1)))
    assert evaluation["accuracy"] == fitted.score(TensorDataset(x, y)) > 0.97
    assert evaluation["false_alarm_rate"] < 0.1
    assert evaluation["detected"] > 0.95
    demur.write_report(evaluation, tmp_path / "r.html")
    assert not demur.drift(fitted, TensorDataset(x[:200], y[:200])).drifted
    assert demur.drift(fitted, x[:200] + 0.3).drifted
    fitted.save(tmp_path / "m.demur")
    loaded = demur.load(tmp_path / "m.demur", network=network)
    assert loaded.assess(x[:50]).equals(fitted.assess(TensorDataset(x[:50], y[:50])))
    loaded.update(TensorDataset(x[:100], y[:100]))
    assert loaded.model_.calibration.n_outcomes == 100


def test_a_loader_gives_its_own_items_in_the_order_of_the_dataset(fitted):
    items = TensorDataset(*signals(60, seed=1))
    expected = fitted.predict_proba(items)
    shuffled = DataLoader(items, batch_size=7, shuffle=True, drop_last=True)
    assert np.array_equal(fitted.predict_proba(shuffled), expected)
    some = DataLoader(items, batch_size=4, sampler=SubsetRandomSampler([5, 3, 40]))
    assert np.allclose(fitted.predict_proba(some), expected[[3, 5, 40]], atol=1e-5)
    halved = TensorDataset(items.tensors[0] / 2)
    doubling = DataLoader(halved, collate_fn=lambda batch: 2 * torch.stack([x for (x,) in batch]))
    assert np.array_equal(fitted.predict_proba(doubling), expected)


def test_bad_items_are_marked_and_the_rest_is_scored(fitted, tmp_path):
    class Files(Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            x = signals(6, seed=1)[0][index]
            if index == 1:
                raise OSError("cut short")
            return {2: x[:, :20], 3: x * torch.nan, 4: 1000 * x}.get(index, x).double().numpy()

    result = fitted.assess(Files())
    assert result.is_ood[1:5].all()
    for row, words in enumerate(["cut short", "float32 [2, 20]", "NaN", "spread of its values"], 1):
        assert words in result.reason[row]
    demur.write_report(demur.evaluate(fitted, Files()), tmp_path / "r.html")
    assert "cut short" not in (tmp_path / "r.html").read_text()
    assert result.ood_score[0] == pytest.approx(fitted.ood_score(signals(6, 1)[0])[0], abs=1e-4)


def test_tokens_reach_the_network_as_they_are(tmp_path):
    def words(shape):
        return nn.Sequential(nn.Embedding(60, 4), nn.Flatten(), nn.LazyLinear(16), nn.ReLU())

    generator = torch.Generator().manual_seed(0)
    y = torch.randint(2, (500,), generator=generator)
    x = torch.randint(20, (500, 8), generator=generator) + 20 * y[:, None]
    labelled = [(tokens, "ab"[label]) for tokens, label in zip(x, y, strict=True)]
    model = classifier(network=words, learning_rate=1e-2).fit(Subset(labelled, range(400)))
    model.save(tmp_path / "m.demur")
    model = demur.load(tmp_path / "m.demur", network=words)
    assert model.score(Subset(labelled, range(400, 500))) > 0.95
    assert auroc(model.ood_score(x[400:]), model.ood_score(x[400:] % 20 + 40)) > 0.9
    beyond = x[400:404].clone()
    beyond[2, 0] = 60
    result = model.assess(beyond.int())
    assert "beyond its embeddings" in result.reason[2]
    assert result.prediction.drop(2).tolist() == model.predict(x[[400, 401, 403]]).tolist()
    with pytest.raises(InputError, match="whole numbers"):
        model.ood_score(x, "ams")
    with pytest.raises(InputError, match="whole numbers"):
        classifier(method="ebde-original", network=words).fit(TensorDataset(x, y))


def test_items_may_hold_several_targets_or_none():
    x = signals(400)[0]
    y = torch.stack([x[:, 0, 5], 100 * x[:, 1, 0]], 1)
    settings = {"network": network, "max_steps": 200, "learning_rate": 1e-2, "random_state": 0}
    regressor = demur.EnsembleRegressor(**settings).fit(TensorDataset(x[:300], y[:300]))
    assert regressor.score(TensorDataset(x[300:], y[300:])) > 0.7
    detector = demur.NoveltyDetector(**settings | {"max_steps": 20}).fit(TensorDataset(x[:100]))
    assert detector.assess(x[300:].flip(1)).is_ood.mean() > 0.9


def test_a_space_of_ones_own_makes_the_negatives():
    class Raised(demur.nn.InputSpace):
        shape = (2, 24)

        def corrupt(self, x, generator):
            return x + torch.tensor([[1.0], [0.0]])

        def clamp(self, x):
            return x

    items = TensorDataset(*signals(300))
    x = signals(200, seed=1)[0]
    energies = []
    for space in (None, Raised()):
        model = classifier(max_steps=100, learning_rate=1e-2).fit(items, space=space)
        energies.append(np.median(model.ood_score(Raised().corrupt(x, None), "epds")))
    assert energies[1] > 2 * energies[0]
    with pytest.raises(InputError, match=r"whose shape is \(2, 24\)"):
        classifier().fit(items, space=demur.nn.TensorSpace((24,)))


def test_augmentation_is_drawn_anew_for_each_batch_and_the_run_resumes(tmp_path):
    class Augmented(TensorDataset):
        n_reads = 0

        def __getitem__(self, index):
            self.n_reads += 1
            x, y = super().__getitem__(index)
            return x + 0.1 * torch.from_numpy(np.random.default_rng().normal(size=x.shape)), y

    items = Augmented(*signals(250))
    with pytest.warns(demur.DemurWarning, match="differ each time"):
        classifier().fit(items, checkpoint=tmp_path)
    assert items.n_reads > 60 * 64
    items.n_reads = 0
    with pytest.warns(demur.DemurWarning, match="differ each time"):
        classifier().fit(items, checkpoint=tmp_path, resume=True)
    assert items.n_reads < 60 * 64


@pytest.mark.parametrize("noise", [np.random.normal, np.random.default_rng().normal])
def test_augmented_copies_stay_together_and_the_training_set_cannot_calibrate(noise):
    class Augmented(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + 0.05 * torch.from_numpy(noise(size=x.shape)), y

    x, y = signals(220)
    with demur.collect_notices() as notices:
        model = classifier(max_steps=10).fit(ConcatDataset([Augmented(x, y)] * 2))
    assert "Found 220 duplicate" in " ".join(map(str, notices))
    with pytest.raises(InputError, match="the very targets"):
        model.calibrate(ConcatDataset([TensorDataset(x, y)] * 2))


def test_a_network_that_is_not_what_it_seems_is_refused(fitted, tmp_path):
    def by_batch(shape):
        norm = nn.BatchNorm1d(8, track_running_stats=False)
        return nn.Sequential(nn.Flatten(), nn.LazyLinear(8), norm)

    with pytest.raises(InputError, match="depends on the others in its batch"):
        classifier(network=by_batch).fit(TensorDataset(*signals(300)))
    fitted.save(tmp_path / "m.demur")
    with pytest.raises(InputError, match="gives other outputs"):
        demur.load(tmp_path / "m.demur", network=lambda shape: network(shape)[:3].append(nn.GELU()))


def test_an_interrupted_run_ends_as_an_unbroken_one_does(fitted, tmp_path):
    class Interrupted(TensorDataset):
        n_reads = 0

        def __getitem__(self, index):
            self.n_reads += 1
            if self.n_reads == 5000:
                raise KeyboardInterrupt
            return super().__getitem__(index)

    items = Interrupted(*signals(500))
    with pytest.raises(KeyboardInterrupt):
        classifier().fit(items, checkpoint=tmp_path, checkpoint_every=10)
    with pytest.raises(InputError, match="different data"):
        classifier().fit(
            TensorDataset(2 * items.tensors[0], items.tensors[1]), checkpoint=tmp_path, resume=True
        )
    resumed = classifier().fit(items, checkpoint=tmp_path, resume=True)
    x = signals(20, seed=1)[0]
    assert resumed.assess(x).equals(fitted.assess(x))


def test_what_cannot_be_split_or_batched_is_refused(fitted):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(TensorDataset(*signals(50)))

    x, y = signals(50)
    items = TensorDataset(x, y)
    ragged = Subset([(own[:, : 10 + row % 2], 0) for row, own in enumerate(x)], range(50))
    for X, cause in [
        (DataLoader(Stream()), "A stream cannot be split"),
        (DataLoader(items, sampler=WeightedRandomSampler([1] * 50, 50)), "WeightedRandomSampler"),
        (TensorDataset(x, x, y), r"\(Tensor, Tensor, Tensor\)"),
        (TensorDataset(x), "requires y"),
        (ragged, "share one shape"),
    ]:
        with pytest.raises(InputError, match=cause):
            classifier().fit(X)
    with pytest.raises(InputError, match="network=factory"):
        demur.EnsembleClassifier().fit(items)
    with pytest.raises(InputError, match=r"is float32 \[24, 2\], and the model takes"):
        fitted.assess(x.mT)
