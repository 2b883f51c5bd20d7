"""A classifier's accuracy and calibration on UCR/UEA sets, with and without NRSDE."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_validate

import sk_nrsde
from studies.harness import Row, Study, grid
from studies.sources import archive, archive_names, published
from studies.tables import markdown, paired, paragraphs

PUBLISHED = ["ROCKET", "HIVE-COTE 2"]
CALIBRATION_SETS = [
    "ArticularyWordRecognition",
    "BasicMotions",
    "ERing",
    "GunPoint",
    "JapaneseVowels",
    "RacketSports",
    "SmoothSubspace",
]


def calibration_error(correct: np.ndarray, confidence: np.ndarray, bins: int = 10) -> float:
    """The mean gap between accuracy and confidence, over bins of equal width in confidence."""
    which = np.minimum(confidence * bins, bins - 1).astype(int)
    return np.abs(np.bincount(which, correct - confidence)).sum() / len(correct)


def scores(classifier: Any, X: list, y: np.ndarray) -> Row:
    proba = classifier.predict_proba(X)
    correct = classifier.classes_[proba.argmax(axis=1)] == y
    return {
        "Accuracy": correct.mean(),
        "ECE": calibration_error(correct, proba.max(axis=1)),
        "Log loss": log_loss(y, proba, labels=classifier.classes_),
    }


def score(
    folder: Path, name: str, seed: int, family: str = "NeuralCDE", cv: int = 0, **params: Any
) -> Row:
    """On the test split, or on `cv` folds of the training split alone."""
    classifier = getattr(sk_nrsde, f"{family}Classifier")(random_state=seed, **params)
    X, y = archive(folder, name, "TRAIN")
    if cv:
        folds = StratifiedKFold(cv, shuffle=True, random_state=seed)
        result = cross_validate(classifier, X, y, cv=folds, scoring=scores, error_score="raise")
        row = {key.removeprefix("test_"): x.mean() for key, x in result.items() if "test_" in key}
        return row | {"seconds": result["fit_time"].mean()}
    row = scores(classifier.fit(X, y), *archive(folder, name, "TEST"))
    return row | {"seconds": classifier.fit_time_ / 1000} | published(folder, name, PUBLISHED)


def report(runs: pd.DataFrame) -> str:
    gated, plain = (runs[(runs["p"] > 0) == on].groupby("name") for on in (True, False))
    table = pd.DataFrame(
        {"NRSDE": gated["Accuracy"].mean(), "No dropout": plain["Accuracy"].mean()}
    ).join(gated[[x for x in PUBLISHED if x in runs]].first())
    gains = {x: {"Difference": paired(table["NRSDE"], table[x])} for x in table.columns[1:]}
    table.insert(1, "Deviation over seeds", gated["Accuracy"].std())
    table.loc["Mean"] = table.mean()
    seconds = gated["seconds"].median()
    times = f"The median fit takes {seconds.median():.0f} s, and the longest {seconds.max():.0f} s."
    return paragraphs(markdown(table, "Set"), markdown(gains, "NRSDE against"), times)


def report_calibration(runs: pd.DataFrame) -> str:
    settings = [f"{x!r}, {p}" for x, p in zip(runs["label_smoothing"], runs["p"], strict=True)]
    means = runs[["Accuracy", "ECE", "Log loss"]].groupby(settings).mean()
    return markdown(means, "`label_smoothing`, `p`")


STUDIES = {
    "accuracy": Study(
        score, lambda folder: grid(name=archive_names(folder), p=[0.2, 0]), report, 3
    ),
    "calibration": Study(
        score,
        lambda _: grid(name=CALIBRATION_SETS, label_smoothing=["auto", 0], p=[0.2, 0]),
        report_calibration,
        seeds=1,
    ),
}
