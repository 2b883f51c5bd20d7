"""The forecasters on simulated processes, whose laws are known.

python examples/benchmarks/processes.py [--studies observed latent kalman gan noise] [--seeds 3]
"""

import argparse

import numpy as np
import pandas as pd
from scipy import signal, stats

from sk_nrsde import GANSDEForecaster, LatentSDEForecaster, NeuralSDEForecaster
from sk_nrsde.datasets import make_process
from sk_nrsde.metrics import increment_mmd, mmd

Row = dict[str, object]
TRAIN, TEST = 500, 500
# The sensors, their error, and the rate of jumps.
LATENT_CASES = ((1, 0.005, 5), (1, 0.02, 5), (2, 0.005, 5), (1, 0.01, 10))


def split(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    paths = make_process(name, TRAIN + TEST, random_state=seed)
    return paths[:TRAIN], paths[TRAIN:]


def likeness(truth: np.ndarray, made: np.ndarray) -> Row:
    return {
        "path MMD x100": 100 * mmd(truth, made[: len(truth)]),
        "increment MMD x100": 100 * increment_mmd(truth, made),
        "kurtosis": stats.kurtosis(np.diff(made) / made[..., :-1], axis=None),
    }


def generative(model: NeuralSDEForecaster | GANSDEForecaster, name: str, seed: int) -> Row:
    train, test = split(name, seed)
    model.set_params(random_state=seed).fit(train)
    nats = model.score_samples(test).mean() / (test.shape[2] - 1)
    return {"nats": nats, **likeness(test, model.sample(2 * TEST)), "fit s": model.fit_time_ / 1000}


def observed(seed: int) -> dict[str, Row]:
    rows = {}
    for name in ("jump", "ou", "gbm"):
        rows[f"{name}, truth"] = likeness(
            split(name, seed)[1], make_process(name, 2 * TEST, random_state=seed + 1000)
        )
        for itd in (True, False):
            rows[f"{name}, itd={itd}"] = generative(NeuralSDEForecaster(itd=itd), name, seed)
    return rows


def gan(seed: int) -> dict[str, Row]:
    return {
        f"itd={itd}": generative(GANSDEForecaster(itd=itd), "jump", seed) for itd in (True, False)
    }


def noise(seed: int) -> dict[str, Row]:
    settings = {"branches": {"itd_p": (0.2, 0.5, 0.8)}, "fresh masks": {"itd_masks": "fresh"}}
    return {
        name: generative(NeuralSDEForecaster(**x), "jump", seed) for name, x in settings.items()
    }


def true_nats(y: np.ndarray, error: float, rate: float) -> np.ndarray:
    """Each series' log-likelihood given its first values, by a filter on a grid."""
    grid = np.linspace(-4, 3, 2**13)
    width = grid[1] - grid[0]
    steps = np.diff(np.log(make_process("jump", 20_000, jump_rate=rate, random_state=0))).ravel()
    kernel = np.histogram(steps, (np.arange(-1200, 1202) - 0.5) * width)[0] / len(steps)
    belief, total = np.ones((len(y), len(grid))), np.zeros(len(y))
    for k in range(y.shape[2]):
        for values, earlier in zip(y[:, :, k].T, ~np.isnan(y[:, :, :k]).all(2).T, strict=True):
            seen = ~np.isnan(values)
            belief /= belief.sum(1, keepdims=True)
            belief[seen] *= stats.norm.pdf(values[seen, None], grid, error)
            total += np.log(belief.sum(1)) * earlier
        belief = signal.fftconvolve(belief, kernel[None], "same", axes=1).clip(min=1e-300)
    return total


def latent(seed: int) -> dict[str, Row]:
    """The logarithm of the jump process, whose diffusion step is 0.02, seen by noisy sensors."""
    rows, rng = {}, np.random.default_rng(seed)
    for sensors, error, rate in LATENT_CASES:
        state = np.log(make_process("jump", TRAIN + TEST, jump_rate=rate, random_state=rng))
        full = state + rng.normal(0, error, (len(state), sensors, state.shape[2]))
        gappy = np.where(rng.random(full.shape) < 0.4, np.nan, full)
        train, test, truth = gappy[:TRAIN], gappy[TRAIN:], full[TRAIN:]
        lines = np.array([pd.DataFrame(x.T).interpolate(limit_direction="both").T for x in test])
        case, entries = (
            f"{sensors} x {error}, rate {rate}",
            (~np.isnan(test)).sum() - sensors * TEST,
        )
        rows[f"{case}, true model"] = {"nats": true_nats(test, error, rate).sum() / entries}
        of_lines = rmse((lines - truth)[np.isnan(test)])
        # Labelled, so that the horizon counts from the cutoff and not from the last value.
        index = pd.MultiIndex.from_product([range(TEST), range(80)])
        past = pd.DataFrame(test[..., :80].swapaxes(1, 2).reshape(len(index), -1), index)
        for itd in (True, False):
            model = LatentSDEForecaster(itd=itd, random_state=seed).fit(train)
            low, high = np.quantile(model.sample_paths([1, 10], 400, past), [0.05, 0.95], axis=0)
            covered = ((low <= truth[..., [80, 89]]) & (truth[..., [80, 89]] <= high)).mean((0, 1))
            rows[f"{case}, itd={itd}"] = {
                "RMSE to linear": rmse((model.impute(test) - truth)[np.isnan(test)]) / of_lines,
                "nats": model.score_samples(test).sum() / entries,
                "90% at 1": covered[0],
                "90% at 10": covered[1],
                "fit s": model.fit_time_ / 1000,
            }
    return rows


def rmse(errors: np.ndarray) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def kalman(seed: int) -> dict[str, Row]:
    """``x[k] = 0.9 x[k - 1] + N(0, 0.25)``, seen with errors of variance 0.09."""
    rng, lags = np.random.default_rng(seed), np.abs(np.subtract.outer(*[np.arange(60)] * 2))
    covariance = 0.25 / (1 - 0.9**2) * 0.9**lags + 0.09 * (lags == 0)
    law = stats.multivariate_normal(cov=covariance)
    train, test = (law.rvs(n, random_state=rng)[:, None] for n in (TRAIN, 300))
    exact = law.logpdf(test[:, 0]) - stats.norm.logpdf(test[:, 0, 0], scale=covariance[0, 0] ** 0.5)
    rows: dict[str, Row] = {"exact": {"nats": exact.mean() / 59}}
    for settings in ({"itd": True}, {"itd": False}, {"itd": False, "objective": "girsanov"}):
        model = LatentSDEForecaster(random_state=seed, **settings).fit(train)
        rows[str(settings)] = {
            "nats": model.score_samples(test).mean() / 59,
            "fit s": model.fit_time_ / 1000,
        }
    return rows


STUDIES = {study.__name__: study for study in (observed, latent, kalman, gan, noise)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.studies:
        runs = pd.concat(pd.DataFrame(STUDIES[name](seed)).T for seed in range(arguments.seeds))
        summary = runs.groupby(level=0, sort=False).agg(["mean", "min", "max"])
        print(name, summary.round(3).to_string(), sep="\n", flush=True)
