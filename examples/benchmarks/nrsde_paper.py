"""Rerun tables 1 and 15 of the NRSDE paper, on UCR/UEA sets.

The two splits are pooled and cut 70/15/15 by class, anew for each seed. A model trains for at most
100 epochs with early stopping. Each regulariser's setting is that of the lowest validation loss.

    python examples/benchmarks/nrsde_paper.py 1 --data FOLDER
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from archive import names_in, pooled
from runs import Row, paired, parser_for, print_markdown, run_cases
from sklearn.model_selection import train_test_split

import sk_nrsde

PROTOCOL = {
    "readout": "last",
    "max_steps": None,
    "label_smoothing": 0,
    "max_epochs": 100,
    "early_stopping": True,
    "validation_fraction": 15 / 85,
}
MODELS = {
    "Neural ODE": ("NeuralODE", {"field_input": "time"}),
    "Neural CDE": ("NeuralCDE", {"field_input": None, "interpolation": "cubic"}),
    "Neural SDE": ("NeuralSDE", {"field_input": "time", "kind": "general"}),
    "Neural LSDE": ("NeuralSDE", {"field_input": "value", "kind": "lsde"}),
    "Neural LNSDE": ("NeuralSDE", {"field_input": "value", "kind": "lnsde"}),
    "Neural GSDE": ("NeuralSDE", {"field_input": "value", "kind": "gsde"}),
}
TABLE_1_SETS = ["SmoothSubspace", "ArticularyWordRecognition", "ERing", "RacketSports"]
TABLE_1 = {
    "none": [0.569, 0.859, 0.839, 0.565],
    "drift": [0.594, 0.862, 0.844, 0.598],
    "head": [0.600, 0.860, 0.856, 0.554],
    "jump": [0.617, 0.871, 0.861, 0.609],
    "jump_ttn": [0.606, 0.876, 0.878, 0.598],
    "steer": [0.578, 0.871, 0.850, 0.592],
    "nrsde": [0.639, 0.882, 0.884, 0.625],
}
TABLE_15 = {
    "none": [0.521, 0.709, 0.526, 0.717, 0.727, 0.716],
    "nrsde": [0.568, 0.781, 0.571, 0.741, 0.761, 0.752],
}
# As many settings for NRSDE as for each rival.
SETTINGS = [{"p": 0.1, "m": 10}, {"p": 0.3, "m": 50}]


def score(folder: Path, name: str, model: str, method: str, seed: int, **setting: float) -> Row:
    X, y = pooled(folder, name)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.15, stratify=y, random_state=seed)
    (family, params), dropout = MODELS[model], None if method == "none" else method
    classifier = getattr(sk_nrsde, f"{family}Classifier")(**PROTOCOL, **params, **setting)
    classifier.set_params(dropout=dropout, random_state=seed).fit(X, y)
    loss = min(classifier.history_[:, "valid_loss"])
    return {"validation_loss": loss, "accuracy": classifier.score(X_test, y_test)}


def cases(names: list[str], models: list[str], methods: list[str], seeds: int) -> Iterator[Row]:
    for seed, name, model, method in pd.MultiIndex.from_product(
        [range(seeds), names, models, methods]
    ):
        for setting in [{}] if method == "none" else SETTINGS:
            yield {"name": name, "model": model, "method": method, "seed": int(seed), **setting}


def chosen_on_validation(runs: pd.DataFrame) -> pd.Series:
    keys = ["method", "model", "name", "seed"]
    return runs.loc[runs.groupby(keys)["validation_loss"].idxmin()].set_index(keys)["accuracy"]


def report_table_1(accuracy: pd.Series) -> None:
    rows = {}
    for method, paper in TABLE_1.items():
        sets, theirs = accuracy[method].groupby("name"), dict(zip(TABLE_1_SETS, paper, strict=True))
        rows[method] = {
            name: f"{x.mean():.3f} ± {x.std():.3f} [{theirs.get(name, np.nan):.3f}]"
            for name, x in sets
        }
        rows[method]["Gain"] = paired(accuracy[method], accuracy["none"]) * (method != "none")
    print_markdown(pd.DataFrame(rows).T.rename_axis("Regulariser"))


def report_table_15(accuracy: pd.Series) -> None:
    rows = {}
    for n, model in enumerate(MODELS):
        means = {x: accuracy[x, model].groupby("name").mean() for x in TABLE_15}
        rows[model] = {x: f"{means[x].mean():.3f} [{TABLE_15[x][n]:.3f}]" for x in TABLE_15}
        rows[model]["Gain"] = paired(means["nrsde"], means["none"])
        rows[model]["Its standard error"] = (means["nrsde"] - means["none"]).sem()
    print_markdown(pd.DataFrame(rows).T.rename_axis("Model"))


def main() -> None:
    parser = parser_for(__doc__, "nrsde_paper", seeds=5)
    parser.add_argument("table", type=int, choices=[1, 15])
    parser.add_argument("--sets", nargs="+")
    args = parser.parse_args()
    if args.table == 1:
        design, report = (args.sets or TABLE_1_SETS, ["Neural ODE"], [*TABLE_1]), report_table_1
    else:
        design, report = (args.sets or names_in(args.data), [*MODELS], [*TABLE_15]), report_table_15
    runs = run_cases(partial(score, args.data), cases(*design, args.seeds), args.out, args.jobs)
    report(chosen_on_validation(runs))


if __name__ == "__main__":
    main()
