"""Tell who is ever septic, from 72 hours of PhysioNet 2019. FOLDER holds training_set*/*.psv."""

import sys
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedShuffleSplit, cross_validate

from sk_nrsde import NeuralODEClassifier, from_long

files = {file.stem: pd.read_csv(file, sep="|") for file in Path(sys.argv[1]).glob("*/*.psv")}
rows = pd.concat(files, names=["id"])
septic = rows.pop("SepsisLabel").groupby("id").max()
rows, static = rows.query("ICULOS <= 72"), ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]
X, y = from_long(rows, "id", "ICULOS", static=static, target=septic)
table = rows.groupby("id").agg(["first", "last", "min", "max", "mean", "count"])
boosting = HistGradientBoostingClassifier(learning_rate=0.05, random_state=0)
splits = StratifiedShuffleSplit(3, test_size=0.2, random_state=0)
for name, model, data in [
    ("neural ODE", NeuralODEClassifier(random_state=0), X),
    ("without intensity", NeuralODEClassifier(intensity=False, random_state=0), X),
    ("gradient boosting", boosting, table.to_numpy()),
    ("record length alone", boosting, table[[("ICULOS", "count")]].to_numpy()),
]:
    run = cross_validate(model, data, y, cv=splits, scoring="roc_auc", error_score="raise")
    print(f"{name}: AUROC {run['test_score'].mean():.3f}, {run['fit_time'].mean():.0f} s a fit")
