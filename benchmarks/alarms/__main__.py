"""Run whatever the results file lacks, then print the report."""

from benchmarks.alarms import guard, novelty, text
from benchmarks.alarms.report import report
from benchmarks.runs import complete, parser_for

JOBS = {
    "adbench": (novelty.adbench, novelty.adbench_sets, 5),
    "photos": (novelty.photos, lambda data: novelty.PHOTO_CLASSES, 1),
    "clinc": (text.clinc, lambda data: {"validation": False, "test": True}, 3),
    "banking": (text.banking, lambda data: {"banking77": True}, 5),
    "clothing": (text.clothing, lambda data: {"validation": False, "test": True}, 3),
    "guard": (guard.around_catboost, lambda data: guard.HELD_OUT, 3),
}
"""name -> (function, its sets and whether each is held out, seeds). A function gives the figures of
demur and of each peer, by their names."""


def main() -> None:
    args = parser_for("alarms", JOBS).parse_args()
    wanted = (
        (job, name, seed)
        for job in args.jobs
        for seed in range(JOBS[job][2])
        for name, is_held_out in JOBS[job][1](args.data).items()
        if not (args.development and is_held_out) and (args.development or name != "validation")
    )

    def measure(job: str, name: str, seed: int) -> dict:
        function, sets, _ = JOBS[job]
        return {"held_out": sets(args.data)[name], "figures": function(args.data, name, seed)}

    print(report(complete(args.output, wanted, measure)))


if __name__ == "__main__":
    main()
