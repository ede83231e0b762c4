import pytest

from benchmarks.runs import Store, complete


def test_an_interrupted_benchmark_resumes_without_repeating_finished_runs(tmp_path):
    path = tmp_path / "new" / "runs.jsonl"
    wanted = [("wine", seed) for seed in range(4)]

    def interrupted(name, seed):
        if seed == 2:
            raise KeyboardInterrupt
        return {"attempt": 1}

    with pytest.raises(KeyboardInterrupt):
        complete(path, wanted, interrupted)
    measured = []

    def measure(name, seed):
        measured.append(seed)
        return {"attempt": 2}

    runs = complete(path, wanted, measure)
    assert measured == [2, 3]
    assert [runs[run]["attempt"] for run in wanted] == [1, 1, 2, 2]


def test_a_half_written_run_is_measured_again_and_then_kept(tmp_path):
    path = tmp_path / "runs.jsonl"
    path.write_text('{"run": ["wine", 0], "error": 0.5}\n{"run": ["wine", 1], "err')
    Store(path).get(("wine", 1), lambda: {"error": 0.7})
    assert Store(path).runs == {("wine", 0): {"error": 0.5}, ("wine", 1): {"error": 0.7}}
