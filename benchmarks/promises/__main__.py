"""Run whatever the results file lacks, then print the report."""

import itertools

from benchmarks.promises.jobs import JOBS
from benchmarks.promises.report import report
from benchmarks.runs import complete, parser_for

CONTENDERS = ("demur", "peer")


def main() -> None:
    parser = parser_for("promises", JOBS)
    parser.add_argument("--only", nargs="*", choices=CONTENDERS, default=CONTENDERS)
    args = parser.parse_args()
    wanted = (
        (job, name, seed, contender)
        for job in args.jobs
        for name, table in JOBS[job][1].items()
        for seed, contender in itertools.product(range(JOBS[job][2]), args.only)
        if not (args.development and table.held_out)
    )

    def measure(job: str, name: str, seed: int, contender: str) -> dict:
        return JOBS[job][0](args.data, name, seed, contender == "peer")

    print(report(complete(args.output, wanted, measure)))


if __name__ == "__main__":
    main()
