"""Measure the peak memory of a fit at 2,000 steps, with and without adjoint=True. Needs Linux.

Each fit runs in a new process, after a short one that loads the libraries. The figure is the peak
of resident memory over what was resident before the fit, so it includes the encoded data.

    python examples/benchmarks/memory.py
"""

import argparse
import multiprocessing
import re
from pathlib import Path
from typing import Any

import numpy as np

import sk_nrsde

CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "ODE, torch": ("NeuralODEClassifier", {"engine": "torch"}),
    "CDE, torch": ("NeuralCDEClassifier", {"engine": "torch"}),
    "GRU-ODE, torch": ("GRUODEClassifier", {"engine": "torch"}),
    "LNSDE, torch": ("NeuralSDEClassifier", {"engine": "torch"}),
    "LNSDE, torchsde, Milstein": ("NeuralSDEClassifier", {"solver": "milstein"}),
    "LNSDE, torchsde, reversible Heun": ("NeuralSDEClassifier", {"solver": "reversible_heun"}),
    "CDE, fused": ("NeuralCDEClassifier", {}),
    "LNSDE, fused": ("NeuralSDEClassifier", {}),
}


def mebibytes(entry: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{entry}:\s+(\d+) kB", status)[0]) / 1024


def peak_of_fit(name: str, params: dict[str, Any], steps: int) -> float:
    X = np.random.default_rng(0).normal(size=(32, 1, steps + 1))
    y = np.arange(32) % 2
    settings = {"hidden_size": 32, "max_steps": None, "max_epochs": 2, "augment": False}
    settings |= {"memory": False}
    classifier = getattr(sk_nrsde, name)(device="cpu", random_state=0, **settings, **params)
    classifier.fit(X[..., :5], y)
    before = mebibytes("VmRSS")
    classifier.fit(X, y)
    return mebibytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()

    print("| Model, engine | Direct, MiB | `adjoint=True`, MiB | Ratio |")
    print("|---|---|---|---|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in args.cases:
            name, params = CASES[case]
            direct, adjoint = (
                pool.apply(peak_of_fit, (name, {**params, "adjoint": on}, args.steps))
                for on in (False, True)
            )
            print(f"| {case} | {direct:.0f} | {adjoint:.0f} | {adjoint / direct:.2f} |", flush=True)


if __name__ == "__main__":
    main()
