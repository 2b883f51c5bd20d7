"""Tell who is ever septic, from 72 hours of PhysioNet 2019. FOLDER holds training_set*/*.psv."""

import sys
from functools import partial
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, VotingClassifier
from sklearn.model_selection import StratifiedShuffleSplit, cross_validate

from sk_nrsde import NeuralODEClassifier, from_long

files = {file.stem: pd.read_csv(file, sep="|") for file in Path(sys.argv[1]).glob("*/*.psv")}
rows = pd.concat(files, names=["id"])
septic = rows.pop("SepsisLabel").groupby("id").max()
rows, static = rows.query("ICULOS <= 72"), ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]
X, y = from_long(rows, "id", "ICULOS", static=static, target=septic)
ode = partial(NeuralODEClassifier, hidden_size=32)
odes = [(str(n), ode(random_state=n)) for n in range(3)]
plain = [(str(n), ode(intensity=False, random_state=n)) for n in range(3)]
table = rows.groupby("id").agg(["first", "last", "min", "max", "mean", "count"])
boosting = HistGradientBoostingClassifier(learning_rate=0.05, random_state=0)
splits = StratifiedShuffleSplit(3, test_size=0.2, random_state=0)
for name, model, data in [
    ("three ODEs", VotingClassifier(odes, voting="soft"), X),
    ("three ODEs without intensity", VotingClassifier(plain, voting="soft"), X),
    ("gradient boosting", boosting, table.to_numpy()),
    ("record length alone", boosting, table[[("ICULOS", "count")]].to_numpy()),
]:
    run = cross_validate(model, data, y, cv=splits, scoring="roc_auc", error_score="raise")
    print(f"{name}: AUROC {run['test_score'].mean():.3f}, {run['fit_time'].mean():.0f} s a fit")
