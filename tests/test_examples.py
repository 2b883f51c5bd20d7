"""The examples run, on small files of the form that they expect."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from timing.workloads import WORKLOADS, Workload

from sk_nrsde._supervised.series.series_network import SeriesBuilder
from sk_nrsde._training.rules import Budget


@pytest.fixture(autouse=True)
def _short_fits(monkeypatch):
    monkeypatch.setattr(SeriesBuilder, "budget", lambda *_: Budget(updates=20, epochs=1))


def scores(output):
    return [float(line.split("AUROC ")[1][:5]) for line in output.splitlines()]


def test_mortality(run, tmp_path, rng):
    (tmp_path / "set-a").mkdir()
    for n in range(60):
        first = {"RecordID": n, "Age": 50, "Gender": n % 3 - 1, "Height": -1, "ICUType": n // 20}
        rows = [("00:00", *item) for item in first.items()]
        rows += [(f"{t}:30", "HR", rng.normal(70 + 40 * (n % 2))) for t in (1, 12, 47)]
        table = pd.DataFrame(rows, columns=["Time", "Parameter", "Value"])
        table.to_csv(tmp_path / "set-a" / f"{n}.txt", index=False)
    outcomes = pd.DataFrame({"RecordID": range(60), "In-hospital_death": np.arange(60) % 2})
    outcomes.to_csv(tmp_path / "Outcomes-a.txt", index=False)
    for n in range(5):  # Boosting needs each column to have a value.
        with (tmp_path / "set-a" / f"{n}.txt").open("a") as file:
            file.write("00:00,Height,170\n")
    assert min(scores(run("mortality.py", tmp_path))) > 0.9


def test_sepsis(run, tmp_path, rng):
    (tmp_path / "training_setA").mkdir()
    static = dict.fromkeys(["Age", "Gender", "Unit1", "Unit2", "HospAdmTime"], 1)
    for n in range(60):
        hours = np.arange(1, 7)
        septic = (hours > 4) * (n % 2)
        table = pd.DataFrame({"HR": rng.normal(70 + 40 * septic), "ICULOS": hours, **static})
        table["SepsisLabel"] = septic
        table.to_csv(tmp_path / "training_setA" / f"p{n}.psv", sep="|", index=False)
    ours, hour = scores(run("sepsis.py", tmp_path))
    assert ours > 0.99 > hour > 0.8


@pytest.mark.exhaustive
def test_forecast_icu(run, tmp_path, rng):
    (tmp_path / "set-a").mkdir()
    for n in range(40):
        first = dict.fromkeys(["RecordID", "Age", "Gender", "Height", "ICUType", "MechVent"], n)
        rows = [("00:00", *item) for item in first.items()]
        # The pulse falls from admission on, which a fading mean cannot know.
        rows += [(f"{t:02}:30", "HR", rng.normal(110 - t)) for t in range(n % 2, 48, 2)]
        rows += [(f"{t:02}:10", "Temp", rng.normal(37)) for t in (5, 20, 40)[n % 3 :]]
        table = pd.DataFrame(rows, columns=["Time", "Parameter", "Value"])
        table.to_csv(tmp_path / "set-a" / f"{n}.txt", index=False)
    ours, fading = (float(x.split()[-1]) for x in run("forecast_icu.py", tmp_path).splitlines())
    assert ours < fading / 2
    assert (tmp_path / "forecast_icu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
def test_the_overview_is_drawn(run, tmp_path):
    run("overview.py", tmp_path / "overview.png")
    assert (tmp_path / "overview.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.exhaustive
def test_the_gpu_benchmark_runs_in_the_interpreter(run, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setitem(WORKLOADS, "S", Workload(2, 2, 2, 3, 4))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = "--workloads", "S", "--epochs", 1, "--device", device, "--skip-tests"
    lines = run("benchmarks/gpu.py", *options).splitlines()
    ratios = [float(x) for line in lines if ", S |" in line for x in line.split("|")[3:-1]]
    assert len(ratios) == 8
    assert max(ratios) > 0


@pytest.mark.exhaustive
def test_sales(run):
    rows = [
        x.split() for x in run("gallery/plot_5_sales.py").splitlines() if x.startswith("2024-09")
    ]
    medians = {promo: np.mean([float(x[2]) for x in rows if x[4] == promo]) for *_, promo in rows}
    assert len(rows) == 12
    assert medians["True"] > 1.3 * medians["False"]
    assert plt.gca().collections  # The fan
