"""The forecasters on real series, beside the usual baselines. Needs the `bench` extra.

python examples/benchmarks/forecasts.py [--studies airline sp500 beijing speed] [--data FOLDER]
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sktime.datasets import load_airline

import sk_nrsde
from sk_nrsde.datasets import make_process
from sk_nrsde.metrics import crps

Row = dict[str, object]
MODELS = ("LatentSDEForecaster", "NeuralSDEForecaster", "LatentODEForecaster", "GANSDEForecaster")
DRAWS = 1000


def make(name: str, seed: int) -> sk_nrsde.LatentSDEForecaster:
    return getattr(sk_nrsde, name)(random_state=seed)


def coverage(truth: np.ndarray, samples: np.ndarray) -> float:
    low, high = np.quantile(samples, [0.05, 0.95], axis=0)
    return float(((low <= truth) & (truth <= high))[~np.isnan(truth)].mean())


def airline(seed: int, models: list[str], _: Path | None) -> dict[str, Row]:
    y, rows = load_airline(), {}
    for months in (12, 36):
        train, test = y[:-months], y[-months:].to_numpy()
        forecasts = {"seasonal naive": np.resize(train[-12:], months)}
        forecasts |= {x: make(x, seed).fit(train).predict(months).to_numpy() for x in models}
        for name, forecast in forecasts.items():
            rows.setdefault(name, {})[f"MAPE %, {months}"] = (
                100 * np.abs(forecast / test - 1).mean()
            )
    return rows


def sp500(
    seed: int, models: list[str], _: Path | None, split: str = "2011", end: str = "2018"
) -> dict[str, Row]:
    from arch import arch_model
    from arch.data import sp500 as source

    prices = source.load()["Adj Close"][:end]
    known, returns = len(prices[:split]), 100 * np.log(prices).diff().dropna()
    truth = returns.to_numpy()[known - 1 :]
    garch = arch_model(returns, dist="t").fit(last_obs=known - 1, disp="off")
    variance = garch.forecast(start=known - 2).variance.to_numpy()[:-1, 0]
    nu = garch.params["nu"]
    shocks = stats.t.rvs(nu, size=(4 * DRAWS, len(truth)), random_state=seed)
    samples = {"GARCH-t": garch.params["mu"] + shocks * np.sqrt(variance * (nu - 2) / nu)}
    # Both count time in trading days.
    values = prices.to_numpy()
    histories = [values[None, day - 1000 : day] for day in range(known, len(values))]
    for name in models:
        paths = make(name, seed).fit([values[None, :known]]).sample_paths(1, 4 * DRAWS, histories)
        samples[name] = 100 * np.log(paths[:, :, 0, 0] / values[known - 1 : -1])
    return {
        name: {
            "CRPS": crps(truth, x),
            "to GARCH-t": crps(truth, x) / crps(truth, samples["GARCH-t"]),
            **{
                f"VaR {a}% hits %": 100 * (truth < np.percentile(x, a, axis=0)).mean()
                for a in (1, 5)
            },
        }
        for name, x in samples.items()
    }


def empirical_errors(
    train: pd.Series, y: pd.Series, origins: range, period: int, rng: np.random.Generator
) -> np.ndarray:
    """The (seasonal) naive forecast, plus its training errors at the same horizon."""

    def forecasts(series: pd.Series, ends: np.ndarray) -> np.ndarray:
        filled = series.groupby(np.arange(len(series)) % period).ffill().to_numpy()
        return filled[ends[:, None] - period + np.arange(24) % period]

    ends = np.arange(24, len(train) - 24)
    errors = train.to_numpy()[ends[:, None] + np.arange(24)] - forecasts(train, ends)
    drawn = np.stack([rng.choice(x[~np.isnan(x)], (DRAWS, len(origins))) for x in errors.T], axis=2)
    return (forecasts(y, np.array(origins)) + drawn).clip(min=0)


def auto_ets(
    train: pd.Series, y: pd.Series, origins: range, rng: np.random.Generator
) -> np.ndarray:
    """Chosen by sktime on the last 120 days of training, with gaps filled, and not refitted."""
    from sktime.forecasting.ets import AutoETS
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    first, filled = len(train) - 120 * 24, y.ffill().reset_index(drop=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        chosen = (
            AutoETS(auto=True, sp=24, additive_only=True)
            .fit(filled[first : len(train)])
            ._fitted_forecaster
        )
        form = {
            x: getattr(chosen.model, x)
            for x in ("error", "trend", "damped_trend", "seasonal", "seasonal_periods")
        }
        run = ETSModel(filled[first:], **form).smooth(chosen.params)
        paths = [
            run.simulate(24, anchor=end - first, repetitions=DRAWS, rng=rng) for end in origins
        ]
    return np.array(paths).transpose(2, 0, 1).clip(min=0)


def beijing(
    seed: int, models: list[str], data: Path | None, years: int = 3, ets: bool = True
) -> dict[str, Row]:
    """PM2.5 for the next 24 hours, from an origin every 25 hours of the year after training."""
    if data is None:
        raise SystemExit("The Beijing study needs --data, the folder that holds beijing_air.")
    rows, rng = {}, np.random.default_rng(seed)
    for file in sorted(data.glob("beijing_air/*.csv")):
        table = pd.read_csv(file)
        y = table["PM2.5"].set_axis(pd.to_datetime(table[["year", "month", "day", "hour"]]))
        train = y[: f"{2013 + years}-02"]
        origins = range(len(train), len(train) + 364 * 24, 25)
        truth = np.array([y.iloc[end : end + 24] for end in origins])
        samples = {
            name: empirical_errors(train, y, origins, period, rng)
            for name, period in (("naive", 1), ("seasonal naive", 24))
        }
        if ets:
            samples["AutoETS"] = auto_ets(train, y, origins, rng)
        for name in models:
            model = make(name, seed).fit(train)
            paths = [
                model.sample_paths(24, DRAWS, y.iloc[:end], random_state=rng) for end in origins
            ]
            samples[name] = np.concatenate(paths, axis=1)[:, :, 0]
        for name, x in samples.items():
            station = table["station"][0]
            rows.setdefault(name, {}).update(
                {f"{station} CRPS": crps(truth, x), f"{station} 90%": coverage(truth, x)}
            )
    return rows


def speed(seed: int, models: list[str], _: Path | None) -> dict[str, Row]:
    y, rows = make_process("ou", 1, n_steps=4999, duration=250, random_state=seed)[0, 0], {}
    for name in models:
        model = make(name, seed).fit(y)
        started = time.perf_counter()
        model.sample_paths(24, 1000)
        rows[name] = {
            "fit s": model.fit_time_ / 1000,
            "1,000 paths s": time.perf_counter() - started,
        }
    return rows


STUDIES = {study.__name__: study for study in (airline, sp500, beijing, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.studies:
        results = (
            STUDIES[name](seed, arguments.models, arguments.data) for seed in range(arguments.seeds)
        )
        runs = pd.concat(pd.DataFrame(rows).T for rows in results)
        summary = runs.groupby(level=0, sort=False).agg(["mean", "min", "max"])
        print(name, summary.round(3).to_string(), sep="\n", flush=True)
