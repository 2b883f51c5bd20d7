"""The time to an event: from landmarks in a trial, and where the hazard is known."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sk_nrsde import NeuralDESurvival, from_long
from studies.harness import Row, Study, grid
from studies.tables import markdown, paired, paragraphs, summary

LABORATORY = ["serBilir", "serChol", "albumin", "alkaline", "SGOT", "platelets", "prothrombin"]
SIGNS = {"No": 0, "Yes": 1, "No edema": 0, "edema no diuretics": 0.5, "edema despite diuretics": 1}
LANDMARKS = (1, 3, 5)
AHEAD = 3
FOLDS = 5


def trial(folder: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The visits of PBC2, with the laboratory's values in logarithms, and each outcome."""
    table = pd.read_csv(folder / "pbc2" / "pbc2.csv.xz").set_index(["id", "year"])
    signs = table[["ascites", "hepatomegaly", "spiders", "edema"]].apply(lambda x: x.map(SIGNS))
    visits = pd.concat([np.log(table[LABORATORY]), signs, table[["histologic", "age"]]], axis=1)
    visits = visits.assign(drug=table["drug"] == "placebo", sex=table["sex"] == "male")
    outcomes = table[["status2", "years"]].groupby("id").first().astype({"status2": bool})
    return visits.astype(float), outcomes


def landmarks(folder: Path, fold: int, seed: int, **params: Any) -> list[Row]:
    """Among those alive at a landmark. A rival is fitted for each, on the last values."""
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.metrics import brier_score, concordance_index_censored

    visits, outcomes = trial(folder)
    is_test = np.random.default_rng(seed).permutation(len(outcomes)) % FOLDS == fold
    X = from_long(visits, static=["age", "drug", "sex"])
    ours = NeuralDESurvival(random_state=seed, **params).fit(X[~is_test], outcomes[~is_test])
    rivals = {
        "Cox": CoxPHSurvivalAnalysis(alpha=1.0),
        "Random survival forest": RandomSurvivalForest(200, min_samples_leaf=5, random_state=seed),
    }
    rows = []
    for landmark in LANDMARKS:
        last = visits.query(f"year <= {landmark}").groupby("id").last()
        end = landmark + AHEAD
        alive = (outcomes["years"] > landmark).to_numpy()
        y = outcomes.to_records(index=False)
        train = alive & ~is_test
        test = alive & is_test
        curve = ours.predict_survival_function(X[test], [end], at=landmark)[:, 0]
        found = {"NeuralDESurvival": (ours.predict(X[test], at=landmark), curve)}
        for name, rival in rivals.items():
            model = make_pipeline(SimpleImputer(), StandardScaler(), rival).fit(
                last[train], y[train]
            )
            curves = model[-1].predict_survival_function(model[:-1].transform(last[test]))
            found[name] = model.predict(last[test]), np.array([x(end) for x in curves])
        for name, (risks, curve) in found.items():
            agreement = concordance_index_censored(y["status2"][test], y["years"][test], risks)[0]
            brier = brier_score(y[alive], y[test], curve, end)[1][0]
            rows.append({"model": name, "year": landmark, "Concordance": agreement, "Brier": brier})
    return rows


def report_landmarks(runs: pd.DataFrame) -> str:
    table = runs.pivot_table(["Concordance", "Brier"], "model", "year", sort=False)
    table = table.set_axis([f"{x}, year {n}" for x, n in table], axis=1)
    means = runs.groupby(["model", "seed", "fold"])[["Concordance", "Brier"]].mean()
    gaps = {k: paired(x["NeuralDESurvival"], x["Cox"]) for k, x in means.items()}
    return paragraphs(markdown(table, "Model"), markdown(gaps, "Against Cox, over all years"))


def known_hazard(_: Path, seed: int, **params: Any) -> Row:
    """A Weibull law, whose scale follows a marker that is measured at random times."""
    rng = np.random.default_rng(seed)
    times = np.linspace(1, 4, 13)
    markers = rng.normal(size=1200)
    events = rng.exponential(size=1200)
    scales = 3 * np.exp(-0.7 * markers)
    ends = scales * events ** (1 / 1.5)
    censored = rng.uniform(0, 10, 1200)
    y = pd.DataFrame({"event": ends < censored, "time": np.minimum(ends, censored)})
    X = []
    for marker, end in zip(markers, y["time"], strict=True):
        visits = np.append(0, rng.exponential(0.5, 40).cumsum())
        values = rng.normal([marker, 0], [0.05, 1], ((visits <= end).sum(), 2))
        X.append(pd.DataFrame(values, visits[: len(values)]))
    model = NeuralDESurvival(random_state=seed, **params).fit(X[:1000], y[:1000])
    test = 1000 + np.flatnonzero(y["time"][1000:] > 1)
    curves = model.predict_survival_function([X[n] for n in test], times, at=1)
    truth = np.exp(-(times**1.5 - 1) / scales[test, None] ** 1.5)
    return {"model": "NeuralDESurvival", "Mean distance": np.abs(curves - truth).mean()}


STUDIES = {
    "landmarks": Study(landmarks, lambda _: grid(fold=range(FOLDS)), report_landmarks, seeds=2),
    "known-hazard": Study(
        known_hazard, lambda _: [{}], lambda runs: summary(runs, "model", ["Mean distance"]), 3
    ),
}
