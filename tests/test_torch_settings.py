"""The caller's PyTorch: its defaults, its tensors, and a GPU that cannot be used."""

import threading
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import demur
from demur import DemurWarning, EnsembleClassifier, EnsembleRegressor, InputError
from demur.likelihood import categorical
from demur.torch_settings import standard_torch
from demur.training.ranks import Ranks, choose_device
from tests.cuda_rules import cuda_rules, tensors_in
from tests.pictures import shapes

X = np.random.default_rng(0).normal(size=(120, 3))
Y = X[:, 0]
QUICK = {"max_steps": 3, "n_members": 2, "random_state": 0}


@contextmanager
def defaults(dtype=torch.float32, device=None, precision="highest"):
    torch.set_default_dtype(dtype)
    torch.set_default_device(device)
    torch.set_float32_matmul_precision(precision)
    try:
        yield
        assert torch.get_default_dtype() == dtype
        assert torch.get_default_device() == torch.device(device or "cpu")
        assert torch.get_float32_matmul_precision() == precision
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.set_float32_matmul_precision("highest")


def everything(path):
    EnsembleRegressor(**QUICK).fit(X, Y).save(path)
    model = demur.load(path).calibrate(X + 0.1, Y).update(X[:9] + 0.2, Y[:9])
    evaluation = demur.evaluate(model, X + 0.3, Y)
    results = (
        model.assess(9 * X[:9]).ood_score,
        model.ood_score(X, "ams"),
        model.predict(X, return_std=True),
        model.predict_quantiles(X, [0.3]),
        model.score(X, Y),
        model.sample(2),
        demur.explain(model, X[:3]),
        demur.drift(model, X + 0.3).p_value,
        evaluation.importance,
    )
    return np.concatenate([np.ravel(result) for result in results])


def test_the_callers_defaults_change_no_result(tmp_path):
    expected = everything(tmp_path / "m")
    # The meta device holds no values, so any tensor that strays there ends in an error.
    with defaults(torch.float64, "meta", "medium"):
        found = everything(tmp_path / "m")
    np.testing.assert_array_equal(found, expected)


def test_a_guarded_model_keeps_the_callers_defaults():
    seen = set()

    def model(rows):
        seen.add((torch.get_default_dtype(), torch.get_default_device().type))
        return rows[:, 0] + rows[:, 1] / 9

    with defaults(torch.float64, "meta"):
        demur.Guard(model, prefit=True, task="regression").fit(X, Y).assess(X)
    assert seen == {(torch.float64, "meta")}


def test_the_last_thread_to_leave_gives_the_settings_back():
    has_entered = threading.Event()
    may_leave = threading.Event()

    def other():
        with standard_torch():
            has_entered.set()
            may_leave.wait()

    with defaults(torch.float64):
        with standard_torch():
            (thread := threading.Thread(target=other)).start()
            has_entered.wait()
        meanwhile = torch.get_default_dtype()
        may_leave.set()
        thread.join()
    assert meanwhile == torch.float32


def test_no_convolution_that_scores_may_round_to_tf32(monkeypatch):
    images, labels = shapes(60)
    model = EnsembleClassifier(network=demur.CNN(channels=2), **QUICK)
    convolve = nn.Conv2d.forward
    seen = set()

    def watched(layer, x):
        seen.add((torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.allow_tf32))
        return convolve(layer, x)

    monkeypatch.setattr(nn.Conv2d, "forward", watched)
    model.fit(images, labels).assess(images)
    assert seen == {("ieee", False)}
    assert torch.backends.cudnn.conv.fp32_precision == "tf32"
    assert torch.backends.cudnn.allow_tf32


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(DemurWarning, match="no target") as warned:
        EnsembleRegressor(**QUICK).fit(X, Y).calibrate(X + 1, [None, *Y[1:]])
    assert {warning.filename for warning in warned} == {__file__}


class Recurrent(nn.Module):
    def __init__(self, shape):
        super().__init__()
        self.lstm = nn.LSTM(1, 4, batch_first=True)

    def forward(self, x):
        features = self.lstm(x[..., None])[0][:, -1]
        if features.requires_grad and torch.backends.cudnn.enabled:
            assert self.lstm.training, "cuDNN would refuse to go backward."
        return features


@pytest.mark.parametrize("method", ["ebde", demur.FunctionWGD(noise=0.5)])
def test_a_recurrent_network_keeps_to_the_rule_of_cudnn(method):
    model = EnsembleRegressor(method, network=Recurrent, **QUICK).fit(X, Y)
    assert model.ood_score(X[:3], "ams").all()
    assert torch.backends.cudnn.enabled


@pytest.mark.parametrize("kind", [torch.OutOfMemoryError, torch.AcceleratorError])
def test_a_gpu_that_cannot_be_used_is_passed_over_or_named(kind, tmp_path):
    model = EnsembleRegressor(**QUICK).fit(X, Y)
    model.save(path := tmp_path / "m")
    failing = mock.Mock(side_effect=kind("CUDA fails."))
    named = 'The GPU cannot be used: CUDA fails.*device="cpu"'
    with mock.patch.multiple(
        torch.cuda, is_available=lambda: True, device_count=lambda: 1, _lazy_init=failing
    ):
        with pytest.warns(DemurWarning, match="runs on the CPU.*CUDA fails"):
            np.testing.assert_array_equal(demur.load(path).predict(X), model.predict(X))
        with pytest.raises(InputError, match=named):
            demur.load(path, device="cuda")
    # It has room for the trial, but not for the model.
    with (
        cuda_rules(),
        mock.patch.object(demur.nn.Ensemble, "to", failing),
        pytest.raises(InputError, match=named),
    ):
        demur.load(path)


@pytest.mark.parametrize("is_torchrun", [True, False])
def test_in_the_callers_group_each_process_trains_and_talks_on_its_own_gpu(
    is_torchrun, monkeypatch
):
    if is_torchrun:
        monkeypatch.setenv("LOCAL_RANK", "1")
    set_device = mock.Mock()
    cuda = {"is_available": lambda: True, "device_count": lambda: 2, "current_device": lambda: 0}
    group = {"is_initialized": lambda: True, "get_rank": lambda: 1, "get_world_size": lambda: 2}
    with (
        mock.patch.multiple(torch.cuda, set_device=set_device, **cuda),
        mock.patch.multiple(dist, **group),
    ):
        Ranks.join(choose_device("auto"))
        with pytest.raises(InputError, match="a GPU of its own"):
            choose_device("cuda:0")
    set_device.assert_called_once_with(torch.device("cuda:1"))


@pytest.mark.parametrize("fact", ["sample_weight", "groups", "time"])
def test_bfloat16_tensors_on_a_gpu_are_read_as_their_values(fact):
    given = [torch.tensor(values).bfloat16() for values in (X, Y, 1 + np.arange(120) // 2)]
    x, y, values = (tensor.float().numpy() for tensor in given)
    model = EnsembleRegressor(device="cpu", **QUICK)
    expected = model.fit(x, y, **{fact: values}).score(x, y, values)
    with cuda_rules():
        x, y, values = (tensor.cuda() for tensor in given)
        assert model.fit(x, y, **{fact: values}).score(list(x), list(y), values) == expected


def test_a_list_of_images_on_a_gpu():
    images, labels = shapes(60)
    model = EnsembleClassifier(network=demur.CNN(channels=2), device="cpu", **QUICK)
    expected = model.fit(images, labels).predict_proba(images)
    with cuda_rules():
        found = model.predict_proba(list(torch.from_numpy(images).cuda()))
    np.testing.assert_array_equal(found, expected)


def test_class_weights_without_their_labels_are_refused():
    with pytest.raises(InputError, match=r"class_weight must .* map labels to weights"):
        EnsembleClassifier(class_weight=np.array([1.0, 6.0]), **QUICK).fit(X, Y > 0)


@pytest.mark.parametrize("holder", [list, pd.Series])
def test_a_list_of_labels_for_each_row_is_refused(holder):
    tags = holder([["bug", "urgent"][: number % 3] for number in range(len(X))])
    with pytest.raises(InputError, match="y has a list in a cell"):
        EnsembleClassifier(**QUICK).fit(X, tags)


class LargeResults(TorchDispatchMode):
    """Counts the new tensors of at least `size` values."""

    def __init__(self, size):
        super().__init__()
        self.size = size
        self.count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs)
        old = {tensor.untyped_storage().data_ptr() for tensor in tensors_in(args)}
        new = (t for t in tensors_in(result) if t.untyped_storage().data_ptr() not in old)
        self.count += sum(tensor.numel() >= self.size for tensor in new)
        return result


def test_with_many_classes_the_members_outputs_are_never_copied(monkeypatch):
    many = np.random.default_rng(0).normal(size=(600, 2))
    model = EnsembleClassifier(max_steps=2, random_state=0).fit(many, np.arange(600) % 150)
    expected = model.assess(many[:200])
    monkeypatch.setattr(categorical, "VALUES_AT_ONCE", 2**14)
    with LargeResults(8 * 200 * 150) as large:
        scores = model.ood_score(many[:200])
    assert large.count == 1
    np.testing.assert_allclose(scores, expected.ood_score, rtol=1e-9)
    np.testing.assert_allclose(model.assess(many[:200]).epistemic, expected.epistemic, rtol=1e-9)
