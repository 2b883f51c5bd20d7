"""Default models on raw records: death in hospital, and the remaining life of engines."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from sk_nrsde import NeuralCDEClassifier, NeuralCDERegressor, from_long
from studies import sources
from studies.accuracy import calibration_error
from studies.harness import Row, Study, grid
from studies.parts import parts
from studies.tables import summary

LONGEST_LIFE = 125
FIRST_CUT = 30
CYCLES_APART = 8


def timed_fit(model: Any, X: Any, y: Any) -> tuple[Any, float]:
    started = time.perf_counter()
    return model.fit(X, y), time.perf_counter() - started


def mortality(folder: Path, split: int, seed: int, **params: Any) -> list[Row]:
    from lightgbm import LGBMClassifier

    rows, died, splits = sources.stays(folder)
    static = ["Age", "Gender", "Height", "ICUType"]
    X, y = from_long(rows, "id", "Time", "Parameter", "Value", static=static, target=died)
    X = X.astype({"ICUType": "category"})
    y = np.asarray(y)
    train, test = (splits.loc[X.index, f"split{split}"].to_numpy() == x for x in ("train", "test"))
    values = rows.groupby(["id", "Parameter"])["Value"]
    table = values.agg(["first", "last", "min", "max", "mean", "count"]).unstack()
    table = table.loc[X.index].to_numpy()
    trees = {"n_estimators": 400, "num_leaves": 15, "learning_rate": 0.02, "colsample_bytree": 0.3}
    boosting = LGBMClassifier(**trees, random_state=seed, n_jobs=1, verbose=-1)
    ours, seconds = timed_fit(NeuralCDEClassifier(random_state=seed, **params), X[train], y[train])
    risks = {name: x.predict_proba(X[test])[:, 1] for name, x in parts(ours).items()}
    risks["LightGBM"] = boosting.fit(table[train], y[train]).predict_proba(table[test])[:, 1]
    return [
        {
            "model": name,
            "AUROC": roc_auc_score(y[test], risk),
            "ECE": calibration_error(y[test], risk),
            "seconds": seconds,
        }
        for name, risk in risks.items()
    ]


def engines(folder: Path, seed: int, **params: Any) -> list[Row]:
    """A sample is an engine's whole history up to a cycle."""
    failed, running, remaining = sources.engines(folder)
    rng = np.random.default_rng(seed)
    cuts = [
        (x[:, :end], min(x.shape[1] - end, LONGEST_LIFE))
        for x in failed
        for end in range(x.shape[1] - rng.integers(CYCLES_APART), FIRST_CUT - 1, -CYCLES_APART)
    ]
    X, y = map(list, zip(*cuts, strict=True))
    ours, seconds = timed_fit(NeuralCDERegressor(random_state=seed, **params), X, y)
    truth = remaining.clip(max=LONGEST_LIFE)
    errors = {k: root_mean_squared_error(truth, x.predict(running)) for k, x in parts(ours).items()}
    return [{"model": name, "RMSE": x, "seconds": seconds} for name, x in errors.items()]


def report(runs: pd.DataFrame) -> str:
    columns = [x for x in ("AUROC", "ECE", "RMSE") if x in runs]
    table = summary(runs, "model", columns, 1 if "RMSE" in runs else 3)
    return f"{table}\n\nOur median fit takes {runs['seconds'].median():.0f} s."


STUDIES = {
    "mortality": Study(mortality, lambda _: grid(split=range(1, 6)), report, seeds=1),
    "engines": Study(engines, lambda _: [{}], report, seeds=3),
}
