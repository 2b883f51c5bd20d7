"""The examples and benchmarks run, on small files of the form that they expect."""

import importlib
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sk_nrsde._estimator.series import SeriesEstimator
from sk_nrsde._training.train import Budget

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a script with short fits, and return what it prints."""
    monkeypatch.setattr(SeriesEstimator, "_BUDGET", Budget(updates=20, epochs=1))
    monkeypatch.syspath_prepend(EXAMPLES / "benchmarks")
    monkeypatch.chdir(tmp_path)

    def script(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    return script


@pytest.fixture
def archive(tmp_path, waves):
    header = "@problemName Waves\n@timeStamps false\n@univariate true\n@classLabel true slow fast\n"
    (tmp_path / "Waves").mkdir()
    for seed, split in enumerate(["TRAIN", "TEST"]):
        X, y = waves(channels=1, length=12, seed=seed)
        rows = [f"{','.join(map(str, x[0]))}:{label}" for x, label in zip(X, y, strict=True)]
        (tmp_path / "Waves" / f"Waves_{split}.ts").write_text(header + "\n".join(["@data", *rows]))
    return tmp_path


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
        hours = np.arange(1, 4 + 3 * (n % 2))
        rows = {"HR": rng.normal(70 + 40 * (n % 2), size=len(hours)), "ICULOS": hours}
        table = pd.DataFrame({**rows, **static, "SepsisLabel": 1 * (hours > 4)})
        table.to_csv(tmp_path / "training_setA" / f"p{n}.psv", sep="|", index=False)
    assert min(scores(run("sepsis.py", tmp_path))) > 0.9


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["accuracy.py", "--seeds", 1], "| Waves | "),
        (["accuracy.py", "--seeds", 1, "--cv", 2], "NRSDE - No dropout"),
        (["calibration.py", "--sets", "Waves"], "ECE"),
        (["nrsde_paper.py", 1, "--seeds", 1, "--sets", "Waves"], "| steer | "),
    ],
    ids=str,
)
def test_a_benchmark_of_the_archive(run, archive, arguments, expected):
    assert expected in run(f"benchmarks/{arguments[0]}", *arguments[1:], "--data", archive)


def test_an_interrupted_benchmark_resumes(run, tmp_path):
    run_cases, calls = importlib.import_module("runs").run_cases, []

    def job(n):
        calls.append(n)
        if calls == [0, 1, 2]:
            raise KeyboardInterrupt
        return {"square": n * n}

    arguments = job, [{"n": n} for n in range(4)], tmp_path / "runs.csv", 1
    with pytest.raises(KeyboardInterrupt):
        run_cases(*arguments)
    assert run_cases(*arguments).to_dict("list") == {"n": [0, 1, 2, 3], "square": [0, 1, 4, 9]}
    assert calls == [0, 1, 2, 2, 3]
