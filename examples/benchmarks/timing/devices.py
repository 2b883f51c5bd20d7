"""Whole calls of the default estimators, on a GPU and on the CPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import sk_nrsde
from timing.workloads import WORKLOADS, labelled_walks, median_seconds, print_table


class Job(NamedTuple):
    estimator: str
    data: tuple[Any, ...]  # the arguments of fit
    options: dict[str, Any]
    predict: Callable[[Any], Any]


def jobs(epochs: int) -> dict[str, Job]:
    """Each estimator with its default sizes. An epoch of a model of series has 10 updates."""
    X, y = labelled_walks(WORKLOADS["M"], 10)
    outcomes = np.rec.fromarrays([y > 0, 200 + X[:, 1, -1]], names="event,time")
    images = np.random.default_rng(0).random((640, 28, 28))
    paths = X[:32, :1]
    short = {"max_epochs": epochs}

    def of_series(name: str, target: Any = y) -> Job:
        # The linear memory would take the same time on both sides.
        return Job(name, (X, target), short | {"memory": False}, lambda model: model.predict(X))

    def of_paths(name: str, **options: Any) -> Job:
        return Job(name, (paths,), short | options, lambda model: model.predict(paths))

    return {
        "CDE": of_series("NeuralCDEClassifier"),
        "ANCDE": of_series("ANCDEClassifier"),
        "ODE": of_series("NeuralODEClassifier"),
        "SDE": of_series("NeuralSDEClassifier"),
        "GRU-ODE": of_series("GRUODEClassifier"),
        "ODE-RNN": of_series("ODERNNClassifier"),
        "Survival": of_series("NeuralDESurvival", outcomes),
        "Structural forecaster": of_paths("LatentSDEForecaster", latent_state="modes"),
        "With its neural SDE": of_paths("LatentSDEForecaster", latent_state="neural"),
        "`NeuralSDEForecaster`": of_paths("NeuralSDEForecaster"),
        "`LatentODEForecaster`": of_paths("LatentODEForecaster"),
        "`GANSDEForecaster`": of_paths("GANSDEForecaster"),
        "`ITDSampler`": Job("ITDSampler", (X[:, :2, -1],), short, lambda model: model.sample(1000)),
        "Images": Job(
            "NeuralDEImageClassifier",
            (images, np.arange(len(images)) % 10),
            {"max_epochs": 1},
            lambda model: model.predict(images[:64]),
        ),
    }


def default_estimators(device: str, epochs: int, rounds: int) -> None:
    def rows() -> Iterator[list[Any]]:
        for name, job in jobs(epochs).items():
            make = partial(getattr(sk_nrsde, job.estimator), random_state=0)
            models = {"gpu": make(device=device), "cpu": make(device="cpu")}
            for model in models.values():  # Compiles the kernels.
                job.predict(model.set_params(**job.options | {"max_epochs": 1}).fit(*job.data))
                model.set_params(**job.options)
            fits = {side: partial(x.fit, *job.data) for side, x in models.items()}
            predictions = {side: partial(job.predict, x) for side, x in models.items()}
            row: list[Any] = [name]
            for calls in fits, predictions:
                seconds = median_seconds(calls, rounds, warm=False)
                row += [seconds["gpu"], seconds["cpu"] / seconds["gpu"]]
            yield row

    print_table(["Model", "Fit, s", "CPU / GPU", "Prediction, s", "CPU / GPU"], rows())
