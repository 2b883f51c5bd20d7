"""Drop values at random, and compare NeuralCDEClassifier with interpolation and MiniRocket.

Each value of each channel is dropped independently, in the training and the test split. Both
classifiers get the same gaps.

    python examples/benchmarks/missing.py --data FOLDER
"""

from functools import partial
from pathlib import Path

import numpy as np
from archive import load, names_in
from runs import Row, paired, parser_for, print_markdown, run_cases
from sktime.classification.kernel_based import RocketClassifier

from sk_nrsde import NeuralCDEClassifier


def interpolated(X: np.ndarray) -> np.ndarray:
    def filled(x: np.ndarray) -> np.ndarray:
        seen = np.flatnonzero(~np.isnan(x))
        return np.interp(np.arange(len(x)), seen, x[seen]) if len(seen) else np.zeros_like(x)

    return np.apply_along_axis(filled, 2, X)


def score(folder: Path, name: str, rate: float, seed: int) -> Row:
    rng = np.random.default_rng(seed)
    (X, y), (X_test, y_test) = (load(folder, name, split) for split in ("TRAIN", "TEST"))
    X, X_test = (np.where(rng.random(np.shape(x)) < rate, np.nan, x) for x in (X, X_test))
    ours = NeuralCDEClassifier(random_state=seed).fit(X, y)
    rocket = RocketClassifier(rocket_transform="minirocket", random_state=seed)
    return {
        "Ours": ours.score(X_test, y_test),
        "MiniRocket": rocket.fit(interpolated(X), y).score(interpolated(X_test), y_test),
    }


def evenly_spaced_sets(folder: Path, count: int) -> list[str]:
    """Of those with one length, which MiniRocket needs, in alphabetical order."""
    names = [
        x for x in names_in(folder) if len(set(map(np.shape, load(folder, x, "TRAIN")[0]))) == 1
    ]
    return [names[n] for n in np.unique(np.linspace(0, len(names) - 1, count).round().astype(int))]


def main() -> None:
    parser = parser_for(__doc__, "missing", seeds=2)
    parser.add_argument("--sets", nargs="+", help="the default is ten from the folder")
    parser.add_argument("--rates", nargs="+", type=float, default=[0.3, 0.5, 0.7])
    args = parser.parse_args()
    names = args.sets or evenly_spaced_sets(args.data, 10)
    cases = [
        {"name": name, "rate": rate, "seed": seed}
        for seed in range(args.seeds)
        for name in names
        for rate in args.rates
    ]
    runs = run_cases(partial(score, args.data), cases, args.out, args.jobs)
    means = runs.groupby(["rate", "name"])[["Ours", "MiniRocket"]].mean()
    for rate, sets in means.groupby("rate"):
        print(f"{rate:.0%} dropped, ours - MiniRocket: {paired(sets['Ours'], sets['MiniRocket'])}")
    table = means.unstack("rate").swaplevel(axis=1).sort_index(axis=1)
    table.columns = [f"{rate:.0%}: {model}" for rate, model in table.columns]
    table.loc["Mean"] = table.mean()
    print_markdown(table.rename_axis("Set"))


if __name__ == "__main__":
    main()
