import pytest

from benchmarks import drift_power
from tests.samples import mixed_table


def test_the_benchmark_counts_false_alarms_and_power(tmp_path, capsys):
    X, y = mixed_table(500)
    X[["length", "mass"]].assign(strength=y).to_csv(tmp_path / "concrete.csv", index=False)
    drift_power.main(["--data", str(tmp_path), "--fits", "1", "--trials", "1", "--max-steps", "10"])
    lines = {line.split()[0]: line.split()[-4:] for line in capsys.readouterr().out.splitlines()}
    assert lines["mass"][:2] == ["100.0%", "100.0%"]
    assert float(lines["(no"][0].rstrip("%")) <= 25


def test_a_folder_without_the_table_is_refused(tmp_path):
    with pytest.raises(SystemExit):
        drift_power.main(["--data", str(tmp_path)])
