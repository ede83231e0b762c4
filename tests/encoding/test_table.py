import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from demur.encoding.scaling import Squash, centre_and_scale
from demur.encoding.table.categories import MORE_SLOTS, USUAL_SLOTS
from demur.encoding.table.encoder import TableEncoder
from demur.randomness import seeded
from tests.samples import mixed_table
from tests.schemas import infer


def encoder_of(frame, **options):
    rows = np.arange(len(frame))
    schema = infer(frame, **options)
    return TableEncoder.fit(schema, schema.read(frame), rows)


def tensor_of(encoder, frame):
    return encoder.encode(frame)[torch.arange(len(frame))]


cells = st.tuples(
    st.none() | st.floats(allow_nan=False, allow_infinity=False),
    st.none() | st.text(max_size=5),
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(cells, min_size=1, max_size=12), st.lists(cells, min_size=1, max_size=5))
def test_an_encoder_survives_json_and_gives_finite_tensors(training, later):
    frame, new = (
        pd.DataFrame([(0.5, "a"), *rows], columns=["n", "c"]) for rows in (training, later)
    )
    encoder = encoder_of(frame, kinds={"n": "number", "c": "category"})
    copy = TableEncoder.from_tree(json.loads(json.dumps(encoder.to_tree(), allow_nan=False)))
    assert torch.equal(tensor_of(copy, new), tensor_of(encoder, new))
    assert tensor_of(encoder, new).isfinite().all()
    assert torch.equal(
        *(e.encode(new).surprise(torch.arange(len(new)), None) for e in (encoder, copy))
    )


def test_decoding_returns_the_users_rows():
    frame, _ = mixed_table(100)
    frame.loc[::7, "colour"] = None
    encoder = encoder_of(frame)
    decoded = encoder.decode(tensor_of(encoder, frame))
    pd.testing.assert_frame_equal(decoded, frame, check_dtype=False, rtol=1e-5)


def test_beyond_the_usual_slots_categories_seen_once_share_a_coordinate():
    towns = [f"t{i}" for i in range(500)] * 4 + [f"hamlet {i}" for i in range(100)]
    frame = pd.DataFrame({"town": towns, "size": np.arange(2100) % 7})
    x = tensor_of(encoder_of(frame, kinds={"town": "category"}), frame)
    assert x.shape[1] == 1 + 500 + 1
    assert (x[:, 1:].sum(1) == 1).all()
    assert x[:, -1].tolist() == [0] * 2000 + [1] * 100


def test_columns_with_many_categories_share_a_budget():
    sizes = {"a": 1500, "b": 200, "c": 1500}
    frame = pd.DataFrame({n: [f"{n}{i % size}" for i in range(3000)] for n, size in sizes.items()})
    [block] = encoder_of(frame, kinds=dict.fromkeys(sizes, "category")).layout.blocks
    a, b, c = (coding.own_slots for coding in block.codings)
    assert (a, b, a + b + c) == (c, 200, 3 * USUAL_SLOTS + MORE_SLOTS)


def test_scaling_ignores_an_absurd_value_but_not_a_sparse_column():
    values = np.random.default_rng(0).normal(5, 2, 1000)
    sparse = np.r_[np.zeros(990), np.arange(10) * 1e4]
    assert centre_and_scale(np.r_[values, 1e30]) == pytest.approx((values.mean(), values.std()))
    assert centre_and_scale(sparse) == pytest.approx((sparse.mean(), sparse.std()))
    z = np.array([-1e6, -3, 0, 4, 50])
    np.testing.assert_allclose(Squash().undo(Squash().apply(z)), z)


def test_corruption_breaks_the_link_between_columns_but_keeps_rows_well_formed():
    frame, _ = mixed_table(2000)
    encoder = encoder_of(frame)
    x = tensor_of(encoder, frame)
    broken = encoder.space.corrupt(x, seeded(0))
    assert (broken != x).any(1).float().mean() > 0.9
    assert broken[:, :2].T.corrcoef()[0, 1] < 0.6 < 0.95 < x[:, :2].T.corrcoef()[0, 1]
    assert (broken[:, -3:].sum(1) == 1).all()


def test_zeros_decode_as_zeros():
    frame = pd.DataFrame({"loss": [0.0] * 90 + [1579.0, 2001.0, 33.3], "age": np.arange(93) % 7})
    frame.loc[0, "loss"] = -5.0  # or clipping to the training range would hide a speck
    encoder = encoder_of(frame)
    assert not encoder.decode(tensor_of(encoder, frame)).loss[1:90].any()
