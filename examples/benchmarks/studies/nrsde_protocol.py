"""The models of the NRSDE paper, and how a regulariser's setting is chosen."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

import sk_nrsde
from studies.harness import Row
from studies.tables import beside, paired, spread

# The parameters that take away what the package adds to the paper's models.
PLAIN = {
    "memory": False,
    "hidden_size": 32,
    "readout": "last",
    "head_depth": 1,
    "max_steps": None,
    "intensity": False,
    "augment": False,
}
MODELS: dict[str, tuple[str, Row]] = {
    "Neural ODE": ("NeuralODE", {"field_input": "time"}),
    "GRU-ODE": ("GRUODE", {"field_input": "value", "depth": 0}),
    "ODE-RNN": ("ODERNN", {"field_input": "value"}),
    "Neural CDE": ("NeuralCDE", {"field_input": None, "interpolation": "cubic"}),
    "ANCDE": ("ANCDE", {"field_input": None, "interpolation": "cubic"}),
    "Neural SDE": ("NeuralSDE", {"field_input": "time", "kind": "general"}),
    "Neural LSDE": ("NeuralSDE", {"field_input": "value", "kind": "lsde"}),
    "Neural LNSDE": ("NeuralSDE", {"field_input": "value", "kind": "lnsde"}),
    "Neural GSDE": ("NeuralSDE", {"field_input": "value", "kind": "gsde"}),
}
# As many for NRSDE as for each rival. The paper finds that jumps need a lower p.
_JUMPS = [{"p": 0.01}, {"p": 0.1}]
_SETTINGS = {"none": [{}], "nrsde": [{"p": 0.1, "m": 10}, {"p": 0.3, "m": 50}]}
_SETTINGS |= {"jump": _JUMPS, "jump_ttn": _JUMPS}
_DRAWS_IN_VALIDATION, _DRAWS_IN_TEST = 3, 10


def with_settings(cases: Iterable[Row], methods: Sequence[str] = ("none", "nrsde")) -> list[Row]:
    return [
        {**case, "method": method, **setting}
        for case in cases
        for method in methods
        for setting in _SETTINGS.get(method, [{"p": 0.1}, {"p": 0.3}])
    ]


def paper_model(name: str, **params: Any) -> Any:
    family, own = MODELS[name]
    return getattr(sk_nrsde, f"{family}Classifier")(**PLAIN | own | params)


def train(model: Any, X: Any, y: Any, method: str, seed: int, held: float = 15 / 85) -> Row:
    """Fit with early stopping on the share `held`, and return the loss there."""
    model.set_params(
        dropout=None if method == "none" else method,
        label_smoothing=0,
        early_stopping=True,
        validation_fraction=held,
        n_mc=_DRAWS_IN_VALIDATION,
        random_state=seed,
    )
    model.fit(X, y).set_params(n_mc=_DRAWS_IN_TEST)
    return {"validation_loss": min(model.history_[:, "valid_loss"])}


def chosen(runs: pd.DataFrame, keys: list[str], on_test: bool = False) -> pd.DataFrame:
    """For each method and `keys`, the run with the best validation loss, or the best test score."""
    groups = runs.groupby(keys := ["method", *keys])
    best = groups["score"].idxmax() if on_test else groups["validation_loss"].idxmin()
    return runs.loc[best].set_index(keys)


def compared(scores: pd.Series, paper: Sequence[float | None] = (None, None)) -> Row:
    """The cells for the `scores` of both methods, whose other index levels make the pairs."""
    return {
        "No dropout": beside(spread(scores["none"]), paper[0]),
        "NRSDE": beside(spread(scores["nrsde"]), paper[1]),
        "Gain": paired(scores["nrsde"], scores["none"]),
    }


def by_model(runs: pd.DataFrame, paper: dict[str, Sequence[float]]) -> dict[str, Row]:
    """A row of `compared` for each model, paired by seed, and the gain over all of them."""
    scores = chosen(runs, ["model", "seed"])["score"]
    names = [name for name in paper if name in set(runs["model"])]
    rows = {name: compared(scores.xs(name, level="model"), paper[name]) for name in names}
    return rows | {"All": {"Gain": paired(scores["nrsde"], scores["none"])}}
