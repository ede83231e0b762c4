import pytest

from tests.samples import mixed_table, regressor


def test_samples_follow_the_data_and_the_asked_target():
    model = regressor(150).fit(*mixed_table(700))
    low, high = model.sample(40, y=8.5), model.sample(40, y=13.0)
    assert list(low.columns) == list(mixed_table(1)[0].columns)
    assert model.predict(low).mean() == pytest.approx(8.5, abs=0.7)
    assert model.predict(high).mean() == pytest.approx(13, abs=0.7)
    free = model.sample(70)
    assert len(free) == 70
    assert free.length.corr(free.mass) > 0.6
    assert model.assess(free).is_ood.mean() < 0.2
