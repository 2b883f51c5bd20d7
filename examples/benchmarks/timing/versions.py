"""This version of the package against another, each in a process of its own, taking turns."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

import torch

import sk_nrsde
from timing.fits import plain_cde
from timing.workloads import WORKLOADS, labelled_walks, median_seconds, print_table

_BENCHMARKS = Path(__file__).parents[1]
# Each job's calls in a turn.
JOBS = {"Fit of 200 updates": 1, "Prediction of a batch": 20, "Prediction of one series": 100}
# The network of the other tables, and one with the default inputs and readout.
MODELS: dict[str, dict[str, Any]] = {
    "Plain": {},
    "Default": {"field_input": "lags", "readout": "pool"},
}


@cache
def _jobs(workload: str, model: str) -> list[Callable[[], Any]]:
    size = WORKLOADS[workload]
    X, y = labelled_walks(size, 10)
    fitted = plain_cde(size, max_epochs=1, **MODELS[model]).fit(X, y)
    fitted.predict_proba(X[:2])
    predictions = (partial(fitted.predict_proba, X[:n]) for n in (size.batch, 1))
    return [partial(plain_cde(size, max_epochs=20, **MODELS[model]).fit, X, y), *predictions]


def serve() -> None:
    """Do the job that each line of the input names, and answer with a line."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    for line in sys.stdin:
        workload, model, job, calls = line.split() or [""] * 4
        for _ in range(int(calls or 0)):
            _jobs(workload, model)[int(job)]()
        print(flush=True)


def _ask(worker: subprocess.Popen, *request: object) -> None:
    print(*request, file=worker.stdin, flush=True)
    if not worker.stdout.readline():
        raise RuntimeError("A worker has failed. Its error is above.")


def against(folder: Path, workloads: list[str], rounds: int) -> None:
    """`folder` holds the other version's `sk_nrsde`."""
    with ExitStack() as stack:
        workers = {}
        for name, home in {"other": folder, "this": Path(sk_nrsde.__file__).parents[1]}.items():
            empty = stack.enter_context(tempfile.TemporaryDirectory())
            paths = {"PYTHONPATH": f"{home.resolve()}{os.pathsep}{_BENCHMARKS}"}
            command = [sys.executable, "-P", "-c", "import timing.versions as v; v.serve()"]
            pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            environment = os.environ | paths | {"NUMBA_CACHE_DIR": empty}
            workers[name] = stack.enter_context(subprocess.Popen(command, env=environment, **pipes))
            _ask(workers[name])

        def ratio(rounds: int, *request: Any) -> list[float]:
            sides = {name: partial(_ask, worker, *request) for name, worker in workers.items()}
            time = median_seconds(sides, rounds, warm=False)
            return [1e3 * time["this"] / request[-1], time["other"] / time["this"]]

        def rows() -> Iterator[list[Any]]:
            yield ["First-ever fit of 10 updates", "S", "Plain", *ratio(1, "S", "Plain", 2, 1)]
            for (n, (job, calls)), name, model in product(
                enumerate(JOBS.items()), workloads, MODELS
            ):
                ratio(1, name, model, 2, 1)
                yield [job, name, model, *ratio(rounds, name, model, n, calls)]

        print_table(["Job", "Workload", "Model", "This version, ms", "Other / this"], rows())
