"""Run the cases of a study side by side, into a CSV from which an interrupted run resumes."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from sklearn.model_selection import ParameterGrid

Row = dict[str, Any]
Job = Callable[..., Row | list[Row]]


@dataclass(frozen=True)
class Study:
    """`job(folder, seed=, **case)` scores a case, and `report` makes Markdown of all scores."""

    job: Job
    cases: Callable[[Path], Iterable[Row]]
    report: Callable[[pd.DataFrame], str]
    seeds: int
    figure: Callable[[pd.DataFrame], Any] | None = None


def grid(**options: Iterable[Any]) -> list[Row]:
    return list(ParameterGrid({key: list(values) for key, values in options.items()}))


def named(rows: dict[str, Row]) -> list[Row]:
    return [{"model": name, **row} for name, row in rows.items()]


def run_cases(job: Job, cases: Sequence[Row], out: Path, jobs: int) -> pd.DataFrame:
    """The rows that ``job(**case)`` returns for each case, with its arguments."""
    wanted = {json.dumps(case, sort_keys=True): case for case in cases}
    rows = pd.read_csv(out).to_dict("records") if out.exists() else []
    done = {row["case"] for row in rows}
    missing = [key for key in wanted if key not in done]
    calls = (delayed(job)(**wanted[key]) for key in missing)
    for key, result in zip(missing, Parallel(jobs, return_as="generator")(calls), strict=True):
        rows += [{"case": key, **row} for row in (result if isinstance(result, list) else [result])]
        # Renamed into place, so that an interruption leaves a whole file.
        partial = out.with_suffix(".partial")
        pd.DataFrame(rows).to_csv(partial, index=False, float_format="%.5g")
        partial.replace(out)
    return read_runs(out, list(wanted))


def read_runs(file: Path, cases: list[str] | None = None) -> pd.DataFrame:
    """The results in `file`, with a column for each argument of their cases."""
    results = pd.read_csv(file, index_col="case")
    results = results if cases is None else results.loc[cases]
    return pd.DataFrame(map(json.loads, results.index)).join(results.reset_index(drop=True))
