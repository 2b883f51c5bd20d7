"""Measure calibration with and without NRSDE, on the test splits of UCR/UEA sets.

python examples/benchmarks/calibration.py --data FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from archive import load
from sklearn.metrics import log_loss

from sk_nrsde import NeuralCDEClassifier

SETS = [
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


def scores(classifier: NeuralCDEClassifier, X: list, y: np.ndarray) -> dict[str, float]:
    proba = classifier.predict_proba(X)
    correct = classifier.classes_[proba.argmax(axis=1)] == y
    return {
        "Error": 1 - correct.mean(),
        "ECE": calibration_error(correct, proba.max(axis=1)),
        "Log loss": log_loss(y, proba, labels=classifier.classes_),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=SETS)
    args = parser.parse_args()

    rows = []
    for name in args.sets:
        train, test = (load(args.data, name, split) for split in ("TRAIN", "TEST"))
        for dropout in ("nrsde", None):
            for smoothing in ("auto", 0):
                classifier = NeuralCDEClassifier(dropout=dropout, label_smoothing=smoothing)
                classifier.set_params(random_state=0).fit(*train)
                setting = {"label_smoothing": str(smoothing), "dropout": repr(dropout)}
                rows.append(setting | scores(classifier, *test))
    print(pd.DataFrame(rows).groupby(["label_smoothing", "dropout"]).mean().round(3))


if __name__ == "__main__":
    main()
