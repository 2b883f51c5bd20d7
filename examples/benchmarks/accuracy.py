"""Score a classifier on UCR/UEA sets, with and without NRSDE.

To compare settings, use --cv, which never opens a test file.

    python examples/benchmarks/accuracy.py --data FOLDER
    python examples/benchmarks/accuracy.py --data FOLDER --cv 3 --params '{"readout": "last"}'
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from archive import load, names_in
from runs import Row, paired, parser_for, print_markdown, run_cases
from sklearn.model_selection import StratifiedKFold, cross_validate

import sk_nrsde


def score(folder: Path, name: str, family: str, gate: bool, seed: int, cv: int, params: Row) -> Row:
    X, y = load(folder, name, "TRAIN")
    if cv:
        splits = list(StratifiedKFold(cv, shuffle=True, random_state=seed).split(X, y))
    else:
        X_test, y_test = load(folder, name, "TEST")
        splits = [(np.arange(len(y)), len(y) + np.arange(len(y_test)))]
        X, y = X + X_test, np.concatenate([y, y_test])
    settings = {**params, "dropout": "nrsde" if gate else None, "random_state": seed}
    classifier = getattr(sk_nrsde, f"{family}Classifier")(**settings)
    result = cross_validate(classifier, X, y, cv=splits, error_score="raise")
    return {"accuracy": result["test_score"].mean(), "seconds": result["fit_time"].mean()}


def report(runs: pd.DataFrame, published: Path | None) -> None:
    gated, plain = (runs[runs["gate"] == on].groupby("name") for on in (True, False))
    table = pd.DataFrame(
        {"NRSDE": gated["accuracy"].mean(), "No dropout": plain["accuracy"].mean()}
    )
    if published:
        others = pd.read_csv(published).pivot(index="dataset", columns="classifier")["accuracy"]
        table = table.join(others[["ROCKET", "HIVE-COTE 2"]])
    for other in table.columns[1:]:
        print(f"NRSDE - {other}: {paired(table['NRSDE'], table[other])}")
    by_seed = runs[runs["gate"]].groupby("seed")["accuracy"].mean()
    print(f"Mean by seed: {by_seed.round(3).tolist()}")
    table.insert(1, "Deviation over seeds", gated["accuracy"].std())
    table.loc["Mean"] = table.mean()
    seconds = gated["seconds"].median()
    print(f"Median fit: {seconds.median():.1f} s; longest: {seconds.max():.1f} s")
    print_markdown(table.rename_axis("Set"))


def main() -> None:
    parser = parser_for(__doc__, "accuracy", seeds=3)
    parser.add_argument("--sets", nargs="+", help="the default is all in the folder")
    parser.add_argument("--family", default="NeuralCDE")
    parser.add_argument("--cv", type=int, default=0, help="folds of the training split")
    parser.add_argument("--params", type=json.loads, default={}, help="JSON of parameters")
    parser.add_argument("--published", type=Path, help="CSV of dataset, classifier and accuracy")
    args = parser.parse_args()
    shared = {"family": args.family, "cv": args.cv, "params": args.params}
    cases = [
        {"name": name, "gate": gate, "seed": seed, **shared}
        for seed in range(args.seeds)
        for name in args.sets or names_in(args.data)
        for gate in (True, False)
    ]
    report(run_cases(partial(score, args.data), cases, args.out, args.jobs), args.published)


if __name__ == "__main__":
    main()
