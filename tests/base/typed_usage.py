"""A user's file, for mypy. It reports an ignore that is not needed, so each marks a rejection."""

import numpy as np

from sk_nrsde import ITDSampler, LatentSDEForecaster, NeuralCDEClassifier, NeuralSDERegressor


def accepted() -> None:
    X = np.zeros((4, 1, 5))
    NeuralCDEClassifier(hidden_size=3, solver="euler", dropout=None).fit(X, ["a", "b"] * 2).predict(
        X
    )
    NeuralSDERegressor(kind="gsde", solver="srk", random_state=np.random.default_rng())
    LatentSDEForecaster(sp=(24, 168), point="median", preprocessing={"cycles": False}).fit([X[0]])
    ITDSampler(max_epochs="auto").fit([[1.0], [2.0]]).sample(3, random_state=0).mean()


def rejected() -> None:
    NeuralCDEClassifier(hiden_size=3)  # type: ignore[call-arg]
    NeuralCDEClassifier(solver="eulr")  # type: ignore[arg-type]
    NeuralCDEClassifier(kind="gsde")  # type: ignore[call-arg]
    NeuralSDERegressor(max_epochs="many")  # type: ignore[arg-type]
    LatentSDEForecaster(point="mode")  # type: ignore[arg-type]
