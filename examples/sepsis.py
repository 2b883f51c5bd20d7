"""Warn of sepsis at every hour of PhysioNet 2019. FOLDER holds training_set*/*.psv."""

import sys
from pathlib import Path

import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

from sk_nrsde import NeuralCDEClassifier, from_long

files = {file.stem: pd.read_csv(file, sep="|") for file in Path(sys.argv[1]).glob("*/*.psv")}
rows = pd.concat(files, names=["id"]).eval("hour = ICULOS")
static = ["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"]
X, y = from_long(rows, "id", "hour", static=static, target="SepsisLabel", per_time=True)
X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

monitor = NeuralCDEClassifier(random_state=0).fit(X_train, y_train)
labels = pd.concat(dict(y_test.items()))
risks = monitor.predict_proba_path(X_test, at=labels)[1]
print(f"neural CDE: AUROC {roc_auc_score(labels, risks):.3f}")
print(f"the hour alone: AUROC {roc_auc_score(labels, labels.index.get_level_values(-1)):.3f}")
