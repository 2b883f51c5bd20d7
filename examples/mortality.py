"""Predict death in hospital from 48 hours of PhysioNet 2012. FOLDER: set-a/, Outcomes-a.txt."""

import sys
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedShuffleSplit, cross_validate

from sk_nrsde import NeuralCDEClassifier, from_long

folder = Path(sys.argv[1])
files = {int(file.stem): pd.read_csv(file, na_values=-1) for file in folder.glob("set-a/*.txt")}
rows = pd.concat(files, names=["id"]).query("Parameter != 'RecordID'")
died = pd.read_csv(folder / "Outcomes-a.txt", index_col="RecordID")["In-hospital_death"]
static = ["Age", "Gender", "Height", "ICUType"]
X, y = from_long(rows, "id", "Time", "Parameter", "Value", static=static, target=died)
X = X.astype({"ICUType": "category"})
values = rows.groupby(["id", "Parameter"])["Value"]
table = values.agg(["first", "last", "min", "max", "mean", "count"]).unstack()
table = table.reindex(X.index).to_numpy()
boosting = HistGradientBoostingClassifier(learning_rate=0.05, random_state=0)
splits = StratifiedShuffleSplit(3, test_size=0.2, random_state=0)
ours = NeuralCDEClassifier(random_state=0)
for name, model, data in [("neural CDE", ours, X), ("gradient boosting", boosting, table)]:
    run = cross_validate(model, data, y, cv=splits, scoring="roc_auc", error_score="raise")
    print(f"{name}: AUROC {run['test_score'].mean():.3f}, {run['fit_time'].mean():.0f} s a fit")
