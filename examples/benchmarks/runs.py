"""Run the cases of a benchmark side by side, into a CSV from which an interrupted run resumes."""

import argparse
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.stats import wilcoxon

Row = dict[str, Any]


def parser_for(docstring: str, name: str, seeds: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path(f"{name}.csv"), help="to write or resume")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once")
    return parser


def run_cases(job: Callable[..., Row], cases: Iterable[Row], out: Path, jobs: int) -> pd.DataFrame:
    """A row for each case, with its arguments and the result of ``job(**case)``."""
    wanted = {json.dumps(case): case for case in cases}
    table = pd.read_csv(out) if out.exists() else pd.DataFrame({"case": []})
    missing = [key for key in wanted if key not in set(table["case"])]
    calls = (delayed(job)(**wanted[key]) for key in missing)
    for key, result in zip(missing, Parallel(jobs, return_as="generator")(calls), strict=True):
        row = pd.DataFrame([{"case": key, **result}])
        table = pd.concat([table, row]) if len(table) else row
        # Renamed into place, so that an interruption leaves a whole file.
        table.to_csv(partial := out.with_suffix(".partial"), index=False, float_format="%.5g")
        partial.replace(out)
    results = table.set_index("case").loc[list(wanted)].reset_index(drop=True)
    return pd.DataFrame(wanted.values()).join(results)


def paired(first: pd.Series, second: pd.Series) -> str:
    """The mean difference over sets, the wins, ties and losses, and Wilcoxon's two-sided p."""
    gaps = (first - second).round(4)
    record = "/".join(str((np.sign(gaps) == sign).sum()) for sign in (1, 0, -1))
    return f"{gaps.mean():+.3f} ({record}, p = {wilcoxon(gaps).pvalue if gaps.any() else 1:.2f})"


def print_markdown(table: pd.DataFrame) -> None:
    table = table.reset_index().map(lambda x: f"{x:.3f}" if isinstance(x, float) else str(x))
    print(f"\n| {' | '.join(map(str, table.columns))} |\n{'|---' * table.shape[1]}|")
    for row in table.itertuples(index=False):
        print(f"| {' | '.join(row)} |")
