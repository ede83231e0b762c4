import numpy as np
import pytest
import torch

from demur.trust.feedback import MAX_ROWS, RATES, Tracker

STREAMS = {
    "steady": lambda t: np.ones_like(t),
    "a jump": lambda t: np.where(t < 0.3, 1, 6),
    "ever growing": lambda t: np.exp(4 * t),
    "waves": lambda t: np.exp(1.5 * np.sin(60 * t)),
    "shrinking": lambda t: np.exp(-3 * t),
}


def follow(scores, batch, rate):
    tracker, misses = (
        Tracker.start(torch.randn(300, generator=torch.Generator().manual_seed(0)).abs().double()),
        [],
    )
    for part in torch.tensor(scores).split(batch):
        scale = tracker.scale(0)
        misses.append(part > scale.threshold(1 - rate))
        assert torch.equal(misses[-1], scale.p_values(part) <= rate + 1e-12)
        tracker = tracker.after(part, scale)
    return torch.cat(misses).double(), tracker


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize(("batch", "rate"), [(100, 0.1), (7, 0.05)])
def test_the_long_run_rate_holds_under_any_drift(stream, batch, rate):
    n_rows = 200 * batch if batch > 50 else 6000
    scores = np.abs(np.random.default_rng(0).normal(size=n_rows)) * STREAMS[stream](
        np.linspace(0, 1, n_rows)
    )
    misses, tracker = follow(scores, batch, rate)
    assert misses.mean() <= rate + 0.01
    # Falling scores leave the threshold behind, which is safe.
    assert misses.mean() >= rate - (0.04 if stream in ("shrinking", "waves") else 0.01)
    assert misses.sum() <= rate * n_rows + tracker.debts[(RATES - rate).abs().argmin()] + 1e-6


def test_the_state_stays_bounded_and_thresholds_stay_finite():
    tracker = Tracker.start(torch.ones(50).double())
    for step in range(60):
        tracker = tracker.after(
            torch.full((500,), 1.0 + (step % 10 == 9) * 1e3).double(), tracker.scale(0)
        )
    assert len(tracker.scores) == MAX_ROWS
    assert tracker.debts.abs().max() < MAX_ROWS
    edges = tracker.scale(0).edges
    assert edges.isfinite().all()
    assert (edges.diff() >= 0).all()


def test_a_strict_rate_holds_on_steady_scores():
    scores = torch.randn(24_000, generator=torch.Generator().manual_seed(1)).abs().double()
    tracker = Tracker.start(scores[:4000])
    n_missed = 0
    for part in scores[4000:].split(100):
        scale = tracker.scale(0)
        n_missed += int((part > scale.threshold(0.999)).sum())
        tracker = tracker.after(part, scale)
    assert 10 <= n_missed <= 27
