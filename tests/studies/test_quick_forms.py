"""Every study runs, with a few updates on tiny data."""

import re
import sys

import pandas as pd
import pytest
from studies import STUDIES, rivals

from sk_nrsde._training.train import Recipe

pytestmark = pytest.mark.exhaustive  # They repeat the package's tests, through the benchmarks.
SIZES = {"PATHS": 24, "DRAWS": 4, "ROWS": 200, "COMPARED": 50, "SCORED": 3}
SIZES |= {"TRAINED": 60, "TESTED": 20, "CHANNEL_COUNTS": (2,), "UPDATES": 1, "BUDGET": 1}
SIZES |= {"TRAINED_STAYS": 20}
# The cases to run, and the packages of the extra "bench" that they need.
QUICK = {
    "accuracy": ("", None),
    "further-sets": ("p=0.2", None),
    "mortality": ("split=1", "lightgbm"),
    "engines": ("", None),
    "calibration": ("name=ERing", None),
    "missing": ("rate=0.5", None),
    "families": ("family=NeuralODE", None),
    "images": ("noise=additive", None),
    "observed": ("name=ou", None),
    "latent": ("sensors=2", None),
    "kalman": ("", None),
    "airline": ("model=Seasonal naive;model=NeuralSDEForecaster", None),
    "sp500": ("model=GARCH-t;model=NeuralSDEForecaster", "arch"),
    "beijing": ("model=Naive;model=NeuralSDEForecaster", None),
    "forecast-speed": ("model=NeuralSDEForecaster", None),
    "physionet": ("variables=36", None),
    "grafiti": ("", None),
    "competitions": ("name=M4 hourly", None),
    "cycles": ("", "statsmodels"),
    "dynamics": ("", None),
    "forecast-scaling": ("series=2;hours=1000", None),
    "channel-scaling": ("", None),
    "shifts": ("name=ERing;name=PhysioNet 2012;name=Beijing;name=M4 hourly", None),
    "car-parts": ("", None),
    "counts": ("name=Poisson, monthly", None),
    "weather": ("", None),
    "anomalies": ("name=normal;name=Beijing temperature", None),
    "hourly-sepsis": ("", "lightgbm"),
    "hourly-kidney": ("", "lightgbm"),
    "wrong-labels": ("name=ERing", None),
    "silent-channel": ("name=ERing", None),
    "engine-cycles": ("", None),
    "landmarks": ("fold=0", "sksurv"),
    "competing-risks": ("fold=0", "sksurv"),
    "known-hazard": ("law=Two causes", None),
    "stream-speed": ("channels=3", "lightgbm"),
    "sampler": ("name=normal", None),
    "nrsde-table-1": ("name=ERing", None),
    "nrsde-table-15": ("", None),
    "nrsde-table-3": ("model=ANCDE", "librosa"),
    "nrsde-table-21": ("p=0.1;m=3", "librosa"),
    "nrsde-table-4": ("model=GRU-ODE;model=ODE-RNN", None),
    "nrsde-table-2": ("", None),
    "nrsde-table-5": ("model=additive", None),
    "nrsde-call-centre": ("", None),
    "itd-table-1": ("name=jump", None),
    "itd-table-1-rivals": ("name=jump", "pypots"),
    "itd-table-2": ("task=PhysioNet, filling;task=Beijing, forecast", None),
    "itd-table-2-rivals": ("task=PhysioNet, filling;task=Beijing, forecast", None),
    "itd-table-3": ("", "arch"),
    "itd-table-6": ("", None),
    "itd-tails": ("", None),
    "itd-depth": ("depth=3", None),
    "itd-coverage": ("layers=3", None),
    "itd-digits": ("", None),
    "itd-objective": ("", None),
    "itd-step-size": ("steps=4", None),
}

# These errors are in cycles or calls, and above 1.
ROWS_OF_LARGE_ERRORS = {
    "engines": "Both",
    "engine-cycles": "Both",
    "nrsde-call-centre": "NRSDE",
    "forecast-scaling": "2, 1,000",
}


@pytest.fixture(autouse=True)
def _short_and_small(monkeypatch):
    start, minimize = Recipe.__init__, rivals.minimize
    monkeypatch.setattr(Recipe, "__init__", lambda self, **x: start(self, **x | {"max_epochs": 1}))
    changes = SIZES | {"minimize": lambda net, loss, *_, **rate: minimize(net, loss, 4, **rate)}
    for module in [x for name, x in sys.modules.items() if name.startswith("studies.")]:
        for name in changes.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, changes[name])


def marked(name):
    return pytest.param(name, marks=[pytest.mark.bench] if QUICK[name][1] else [])


@pytest.mark.parametrize("name", [marked(name) for name in STUDIES])
def test_a_study_scores_its_cases_and_reports_them(run, data, tmp_path, name):
    only, package = QUICK[name]
    if package:
        pytest.importorskip(package)
    chosen = ["--only", *only.split(";")] if only else []
    report = run("benchmarks/run.py", name, "--data", data, "--seeds", 1, *chosen)
    scores = pd.read_csv(tmp_path / f"{name}.csv").select_dtypes("number")
    assert scores.notna().any(axis=1).all()
    if row := ROWS_OF_LARGE_ERRORS.get(name):
        assert re.search(rf"\| {row} \| \d+\.\d \|", report)
    else:
        assert "0." in report
    assert "nan" not in report
    assert (tmp_path / f"{name}.png").exists() == bool(STUDIES[name].figure)


def test_settings_can_be_compared_on_the_training_split_alone(run, data):
    report = run("benchmarks/run.py", "accuracy", "--data", data, "--seeds", 1, "--set", "cv=2")
    assert re.search(r"\| Mean over the sets \| \d", report)
    assert "ROCKET" not in report
