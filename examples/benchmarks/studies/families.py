"""Every model family with its default settings: on data that ships with sktime, and on MNIST."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score
from sklearn.model_selection import PredefinedSplit
from sktime.benchmarking.classification import ClassificationBenchmark
from sktime.benchmarking.regression import RegressionBenchmark
from sktime.datasets import load_arrow_head, load_japanese_vowels, load_tecator

import sk_nrsde
from studies.harness import Row, Study, grid
from studies.sources import images
from studies.tables import markdown, spread, summary

KINDS = ["lnsde", "lsde", "gsde", "additive", "multiplicative", "general"]
FAMILIES: dict[str, tuple[str, Row]] = {
    **{name: (name, {}) for name in ["NeuralCDE", "ANCDE", "NeuralODE", "GRUODE", "ODERNN"]},
    **{f"NeuralSDE, {kind}": ("NeuralSDE", {"kind": kind}) for kind in KINDS},
}
PROBLEMS = {
    "ArrowHead": (load_arrow_head, "Classifier"),
    "JapaneseVowels": (load_japanese_vowels, "Classifier"),
    "Tecator, R²": (load_tecator, "Regressor"),
}
TASKS = {
    "Classifier": (ClassificationBenchmark, accuracy_score),
    "Regressor": (RegressionBenchmark, r2_score),
}


def score(_: Path, family: str, problem: str, seed: int, **params: Any) -> Row:
    (prefix, own) = FAMILIES[family]
    (load, task) = PROBLEMS[problem]
    (X, y) = load(split="train")
    (X_test, y_test) = load(split="test")
    split = PredefinedSplit(np.repeat([-1, 0], [len(y), len(y_test)]))
    data = pd.concat([X, X_test], ignore_index=True), np.concatenate([y, y_test])
    benchmark = TASKS[task][0]()
    metric = TASKS[task][1]
    benchmark.add_estimator(getattr(sk_nrsde, prefix + task)(random_state=seed, **own, **params))
    benchmark.add_task(lambda: data, split, [metric])
    result = benchmark.run().iloc[0]
    return {"score": result[f"{metric.__name__}_mean"], "seconds": result["fit_time_mean"]}


def report(runs: pd.DataFrame) -> str:
    table = runs.pivot_table("score", "family", "problem", spread, sort=False)
    seconds = runs.groupby("family")["seconds"].median().round().astype(int)
    return markdown(table.assign(**{"Median fit, s": seconds}), "Family")


def digits(folder: Path, noise: str, seed: int, hold_out: bool = False, **params: Any) -> Row:
    """With `hold_out`, the last fifth of the training images stands in for the test images."""
    X, y, *test = images(folder, "mnist")
    n = len(y) * 4 // 5 if hold_out else len(y)
    classifier = sk_nrsde.NeuralDEImageClassifier(
        noise=None if noise == "none" else noise, random_state=seed, **params
    ).fit(X[:n], y[:n])
    started = time.perf_counter()
    return {
        "Accuracy": classifier.score(*((X[n:], y[n:]) if hold_out else test)),
        "Fit, s": classifier.fit_time_ / 1000,
        "Prediction, s": time.perf_counter() - started,
    }


STUDIES = {
    "families": Study(score, lambda _: grid(family=FAMILIES, problem=PROBLEMS), report, seeds=1),
    "images": Study(
        digits,
        lambda _: grid(noise=["none", "additive", "multiplicative"]),
        lambda runs: summary(runs, "noise", ["Accuracy", "Fit, s", "Prediction, s"]),
        seeds=1,
    ),
}
