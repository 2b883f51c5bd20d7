"""Run studies, write a CSV for each, and print its tables. An interrupted run resumes.

    python examples/benchmarks/run.py accuracy --data FOLDER --jobs 2
    python examples/benchmarks/run.py accuracy --data FOLDER --only name=Car name=Wine --set cv=3

docs/results/benchmarks.md lists the studies, and what FOLDER holds.
"""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

from studies import STUDIES
from studies.harness import run_cases


def assignment(text: str) -> tuple[str, Any]:
    key, value = text.split("=", 1)
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--data", type=Path, default=Path(), help="the folder of the data sets")
    parser.add_argument("--out", type=Path, default=Path(), help="the folder of the CSVs")
    parser.add_argument("--seeds", type=int, help="the default is as in the docs")
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once")
    pairs = {"nargs": "+", "type": assignment, "default": [], "metavar": "KEY=VALUE"}
    parser.add_argument("--only", **pairs, help="run the cases that have one of these values")
    parser.add_argument("--set", **pairs, help="give every case a further argument")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.studies:
        study = STUDIES[name]
        cases = [
            {**case, "seed": seed, **dict(args.set)}
            for seed in range(args.seeds or study.seeds)
            for case in study.cases(args.data)
            if all((key, case.get(key)) in args.only for key, _ in args.only)
        ]
        if not cases:
            parser.error(f"{name} has no such case. Check --data and --only.")
        runs = run_cases(partial(study.job, args.data), cases, args.out / f"{name}.csv", args.jobs)
        print(study.report(runs), flush=True)
        if study.figure:
            study.figure(runs).savefig(args.out / f"{name}.png")


if __name__ == "__main__":
    main()
