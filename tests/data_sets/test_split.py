import numpy as np
import pytest
import torch

import demur
from demur.data.dataset import Dataset
from demur.data.split import GroupSplitter, TimeSplitter, held_out_sizes
from demur.fitting.images import ImageKind
from demur.fitting.tables import TableKind
from demur.training.batches import BatchOrder

SHARES = TableKind.held_out_shares


def sample_of(codes):
    return Dataset(None, np.arange(len(codes)), groups=np.asarray(codes), times=np.asarray(codes))


@pytest.mark.parametrize("kind", [TableKind, ImageKind])
def test_one_more_row_never_costs_more_than_one_training_row(kind):
    sizes = np.array([held_out_sizes(n, None, kind.held_out_shares) for n in range(2, 3000)])
    training = np.arange(2, 3000) - sizes.sum(1)
    assert (np.maximum.accumulate(training) - training).max() <= 1
    assert sizes[50 - 2, 0] >= 19


def test_three_hundred_images_give_the_alarm_a_hundred():
    assert held_out_sizes(300, None, ImageKind.held_out_shares)[0] == 99


@pytest.mark.parametrize("n_times", [3, 8, 5000])
def test_later_rows_validate_and_the_latest_calibrate(n_times):
    sample = sample_of(np.random.default_rng(0).integers(n_times, size=2000))
    training, validation, calibration = TimeSplitter(None, SHARES).split(sample, 0)
    assert training.times.max() < validation.times.min()
    assert validation.times.max() < calibration.times.min()
    assert len(training) + len(validation) + len(calibration) == 2000
    assert len(calibration) == pytest.approx(300, abs=1 + 2000 / n_times)


@pytest.mark.parametrize(("n_groups", "n_calibrating"), [(3, 1), (31, 10), (60, 20), (1000, 150)])
def test_groups_stay_whole(n_groups, n_calibrating):
    sample = sample_of(np.arange(5 * n_groups) % n_groups)
    parts = [set(part.groups) for part in GroupSplitter(None, SHARES).split(sample, 0)]
    assert all(parts)
    assert sum(map(len, parts)) == n_groups
    assert len(parts[2]) == n_calibrating


@pytest.mark.parametrize("splitter", [TimeSplitter, GroupSplitter])
def test_two_times_or_groups_are_too_few(splitter):
    with pytest.raises(demur.InputError, match="only 2 different"):
        splitter(None, SHARES).split(sample_of(np.arange(100) % 2), 0)


def test_rows_are_drawn_in_proportion_to_their_weights():
    weights = torch.tensor([0, 0.1, 1, 1, 2, 5.9])
    order = BatchOrder(6, 3, 1, 0, weights)
    drawn = torch.cat([order.at(step)[0] for step in range(2000)]).bincount() / 6000
    np.testing.assert_allclose(drawn, weights / 10, atol=0.005)
    assert drawn[0] == 0


def test_a_last_period_that_has_only_begun_does_not_calibrate_alone():
    sample = sample_of(np.repeat(np.arange(4), [300, 300, 400, 5]))
    assert list(map(len, TimeSplitter(None, SHARES).split(sample, 0))) == [300, 300, 405]
