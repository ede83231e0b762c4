import io
import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.spatial import KDTree

from demur import InputError
from demur.reproduce.data import images
from demur.reproduce.data.files import DataFiles
from demur.reproduce.data.flow_outliers import FlowOutliers
from demur.reproduce.data.images import FashionMNIST
from demur.reproduce.data.synthetic import Plane, TwoClusters
from demur.reproduce.data.tables import TABLES, UCITable, read_uci, split
from demur.reproduce.store import Store


def workbook(rows):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for name, sheet in (("Sheet1", rows), ("Sheet2", rows[::-1])):
            pd.DataFrame(sheet).add_prefix("X").to_excel(writer, sheet_name=name, index=False)
    return buffer.getvalue()


@pytest.mark.parametrize("table", TABLES)
def test_each_official_format_is_read(table, tmp_path):
    n_inputs, download = TABLES[table]
    rows = np.random.default_rng(0).normal(size=(30, n_inputs + 1)).round(3)
    path = tmp_path / download.path
    path.parent.mkdir()
    if path.suffix == ".data":
        path.write_text("".join(f" {'  '.join(map(str, row))} \n" for row in rows) + "\n")
    elif path.suffix == ".csv":
        pd.DataFrame(rows).to_csv(path, sep=";", index=False)
    elif path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("CCPP/Folds5x2_pp.xlsx", workbook(rows))
    else:
        cooling_load = np.ones((30, int(table == "energy")))
        path.write_bytes(workbook(np.hstack([rows, cooling_load])))
    np.testing.assert_allclose(read_uci(DataFiles(tmp_path), table), rows)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame: frame.iloc[:, 1:],
        lambda frame: frame.assign(extra=1),
        lambda frame: frame.assign(target="high"),
        lambda frame: frame.assign(target=frame.target.where(frame.index > 0)),
        lambda frame: frame.head(5),
    ],
)
def test_another_table_is_refused(data, spoil):
    path = data / "tables/yacht.csv"
    spoil(pd.read_csv(path)).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"yacht\.csv"):
        read_uci(DataFiles(data), "yacht")


def test_splits_are_disjoint_and_vary_with_the_seed():
    parts = split(1030, seed=0)
    assert [len(part) for part in parts] == [824, 103, 103]
    assert sorted(torch.cat(parts).tolist()) == list(range(1030))
    assert set(parts[2].tolist()) != set(split(1030, seed=1)[2].tolist())


def test_tables_and_their_outliers_are_scaled_by_the_training_rows(data):
    files, source = DataFiles(data), UCITable("yacht")
    problem, rows = source.load(files, 3), read_uci(files, "yacht")
    train = torch.cat([problem.train.x, problem.train.y[:, None]], 1)
    np.testing.assert_allclose(train.mean(0), 0, atol=1e-6)
    np.testing.assert_allclose(train.std(0), 1, atol=1e-6)
    tested = rows[split(len(rows), 3)[2], :-1]
    torch.testing.assert_close(source.encode(files, 3, tested), problem.test.x)


def test_flow_outliers_leave_the_data_s_ridge(tmp_path):
    rng = np.random.default_rng(0)
    along, across = rng.normal(size=500), 0.1 * rng.normal(size=500)
    inputs = torch.from_numpy(np.stack([100 + 10 * along, along + across], 1))
    state = torch.get_rng_state()
    made = FlowOutliers(count=400, steps=120).make(inputs, Store(tmp_path))
    assert torch.equal(state, torch.get_rng_state())
    along = (made[:, 0] - 100) / 10
    # Unfiltered, a tenth of the draws would lie within this distance of the true Gaussian.
    distance = torch.hypot(along, (made[:, 1] - along) / 0.1)
    assert made.shape == (400, 2)
    assert distance.min() > 2.5


def test_fashion_is_split_and_scaled(data):
    problem = FashionMNIST().load(DataFiles(data), 0)
    assert [len(rows.y) for rows in (problem.train, problem.validation, problem.test)] == [
        87,
        3,
        30,
    ]
    assert (problem.train.x.min(), problem.train.x.max()) == (-1, 1)
    assert len(torch.cat([problem.train.x, problem.validation.x]).unique(dim=0)) == 90
    assert {name: x.shape for name, x in problem.outliers.items()} == dict.fromkeys(
        ("mnist", "kmnist", "omniglot"), (20, 1, 28, 28)
    )


def test_fashion_is_found_where_debian_puts_it(data):
    (data / "fashion-mnist").rename(images.DEBIAN_FOLDER)
    assert len(FashionMNIST(outliers=()).load(DataFiles(None), 0).test.y) == 30


def test_official_outlier_files_are_read_and_omniglot_is_inverted(data, write_idx):
    for path in (data / "images").iterdir():
        path.unlink()
    write_idx(data / images.OUTLIERS["mnist"].path, np.full((4, 28, 28), 255))
    drawing, encoded = Image.new("1", (105, 105), 1), io.BytesIO()
    drawing.paste(0, (0, 0, 50, 105))
    drawing.save(encoded, "png")
    (data / "omniglot").mkdir()
    with zipfile.ZipFile(data / images.OUTLIERS["omniglot"].path, "w") as archive:
        archive.writestr("images_evaluation/Alphabet/character01/1.png", encoded.getvalue())
    outliers = FashionMNIST(("mnist", "omniglot")).load(DataFiles(data), 0).outliers
    assert (outliers["mnist"] == 1).all()
    assert (outliers["omniglot"][..., :10] == 1).all()
    assert (outliers["omniglot"][..., -10:] == -1).all()


@pytest.mark.parametrize(
    "arrays",
    [{"x": np.zeros((5, 28, 28))}, {"x": np.zeros((5, 32, 32), np.uint8)}, {"images": [0]}],
)
def test_other_images_are_refused(data, arrays):
    np.savez(data / "images/mnist_test.npz", **arrays)
    with pytest.raises(InputError, match=r"mnist_test\.npz"):
        FashionMNIST().load(DataFiles(data), 0)


@pytest.mark.parametrize("source", [Plane("two-moons"), Plane("five-blobs"), TwoClusters()])
def test_synthetic_outliers_keep_their_distance(source):
    problem = source.load(DataFiles(None), 0)
    outliers = torch.cat(list(problem.outliers.values()))
    assert 0.3 <= KDTree(problem.train.x).query(outliers)[0].min() < 0.32
    assert all(len(x) > 100 for x in problem.outliers.values())
    assert max(problem.train.x.abs().max(), outliers.abs().max()) <= 3
