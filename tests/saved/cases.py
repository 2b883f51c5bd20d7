"""A small fitted model of every estimator, and what it is asked.

    python -m tests.saved.cases

writes the files of the current format, if they are not there yet. Files that a release wrote never
change, and neither do `inputs` and `answers`, on which their expected results depend.
"""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import sk_nrsde
from sk_nrsde._files.migrations import FORMAT
from tests.saved import neural_cases, rich_cases

FOLDER = Path(__file__).parent
PICKLED = ("NeuralCDEClassifier", "LatentSDEForecaster")
SMALL = {"hidden_size": 2, "width": 3, "max_epochs": 3, "random_state": 0, "device": "cpu"}
SMALL |= {"memory": False, "n_units": 5}  # A memory takes 300 kB, so only two models have one.
OPTIONS = {
    "NeuralCDERegressor": {"memory": True},
    "ANCDEClassifier": {"interpolation": "cubic", "solver": "heun", "head_depth": 1},
    "GRUODEClassifier": {"interpolation": "rectilinear", "train_on_prefixes": True},
    "NeuralODEClassifier": {"max_steps": 20, "memory": True},
    "NeuralODERegressor": {"max_steps": 3, "readout": "last", "dropout": "jump_ttn"},
    "NeuralSDERegressor": {"kind": "general", "step_size": 0.2},
    "NeuralDESurvival": {"time_origin": "start"},
    "NeuralDEImageClassifier": {"conv_channels": (2,), "noise": "additive"},
    "LatentSDEForecaster": {"sp": 12, "p": 0.1, "itd_masks": 4, "latent_state": "neural"},
    "NeuralSDEForecaster": {"itd": False},
    "GANSDEForecaster": {"itd": False, "bounds": (-10, 200)},
    "LatentSDEImputer": {"itd": False, "objective": "girsanov"},
}


def inputs(name):
    """The arguments of `fit`, from formulas, since a random generator may change."""
    k = np.arange(48)
    rough = np.sin(k**2)
    if name.endswith("Forecaster"):
        months = pd.period_range("2020-01", periods=48, freq="M")
        return (pd.Series(50 + k + 9 * np.sin(k * np.pi / 6) + rough, months, name="sales"),)
    if name == "ITDSampler":
        return (np.column_stack([rough, np.exp(np.cos(k))]),)
    if name == "NeuralDEImageClassifier":
        return np.sin(np.arange(128) ** 2).reshape(8, 4, 4), [0, 1] * 4
    if name == "NeuralODEClassifier":  # A shared shape, on a lattice with holes
        noise = np.sin(np.arange(384) ** 2).reshape(8, 48)
        return np.where(noise > 0.9, np.nan, np.sin(k / 2) + noise / 50), [0, 1] * 4
    table = pd.DataFrame({"id": k // 6, "t": k + rough / 3, "a": rough, "age": k // 6 * 5})
    table = table.assign(b=np.where(k % 3, np.nan, np.cos(k)), unit=np.where(k < 18, "x", "y"))
    kinds = {}
    if name == "LinearCDETransformer":
        table = table.assign(
            mode=np.where(k % 4, None, np.where(k % 8, "on", "off")), dose=k % 5 == 0
        )
        kinds = {"categorical": "mode", "events": "dose", "aggregate": "max"}
    X = sk_nrsde.from_long(table, "id", "t", static=["age", "unit"], **kinds)
    if name == "NeuralDESurvival":
        return X, pd.DataFrame({"event": k[:8] % 3 > 0, "time": 7 + k[:8] ** 2 % 5})
    return X, ["no", "yes"] * 4 if name.endswith("Classifier") else rough[:8]


def fitted(name, **params):
    cls = getattr(sk_nrsde, name)
    settings = {key: value for key, value in SMALL.items() if key in cls().get_params()}
    return cls(**settings | OPTIONS.get(name, {}) | params).fit(*inputs(name))


def answers(estimator):
    name = type(estimator).__name__
    X = inputs(name)[0]
    if name.endswith("Forecaster"):
        return estimator.predict_quantiles([1, 7], alpha=[0.1, 0.5, 0.9]).to_numpy()
    if name == "ITDSampler":
        return estimator.sample(4)
    if name == "LinearCDETransformer":
        return estimator.transform(X).to_numpy()[:2]
    if name == "LatentSDEImputer":
        return estimator.transform(X).loc[0, "b"].to_numpy()
    return (estimator.predict_proba if name.endswith("Classifier") else estimator.predict)(X)


def write_models(folder, models, pickled, expected):
    folder.mkdir()
    for name, model in models.items():
        sk_nrsde.save(model, folder / f"{name}.safetensors", history=True)
    for name in pickled:
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(models[name]))
    lines = (f'"{name}": {json.dumps(x.tolist())}' for name, x in expected.items())
    (folder / "answers.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_small_cases(folder):
    models = {name: fitted(name) for name in sk_nrsde.__all__ if name[0].isupper()}
    expected = {name: answers(model) for name, model in models.items()}
    stream = rich_cases.paused_stream(rich_cases.CASES["labels-per-time"].fitted())
    paused = pickle.dumps(stream)
    write_models(folder, models, PICKLED, expected | {"paused": rich_cases.resumed(stream)})
    (folder / "paused.stream").write_bytes(paused)


def write_hard_cases(folder):
    models = {name: case.fitted() for name, case in neural_cases.CASES.items()}
    expected = {name: case.answers(models[name]) for name, case in neural_cases.CASES.items()}
    stream = neural_cases.paused_stream(models["competing-risks"])
    paused = pickle.dumps(stream)
    expected["survival"] = neural_cases.resumed(stream)
    write_models(folder / "hard", models, neural_cases.PICKLED, expected)
    (folder / "hard" / "survival.stream").write_bytes(paused)
    (folder / "from_long.frame").write_bytes(pickle.dumps(neural_cases.stays()))
    sk_nrsde.save(models["shocks-and-totals"], folder / "without-history.model", history=False)


if __name__ == "__main__":
    write_small_cases(FOLDER / f"format-{FORMAT}")
    write_hard_cases(FOLDER / f"format-{FORMAT}")
