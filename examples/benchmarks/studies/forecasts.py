"""The forecasters on real series, beside the usual baselines."""

import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sktime.benchmarking.forecasting import ForecastingBenchmark
from sktime.datasets import load_airline
from sktime.forecasting.naive import NaiveForecaster
from sktime.performance_metrics.forecasting import MeanAbsolutePercentageError
from sktime.split import SingleWindowSplitter

import sk_nrsde
from sk_nrsde.datasets import make_process
from sk_nrsde.metrics import crps
from studies import sources
from studies.harness import Row, Study, grid
from studies.tables import markdown, summary

MODELS = ["LatentSDEForecaster", "NeuralSDEForecaster", "LatentODEForecaster", "GANSDEForecaster"]
NAIVE_PERIODS = {"Naive": 1, "Seasonal naive": 24}
DRAWS = 1000


def make(name: str, seed: int, params: Row) -> Any:
    return getattr(sk_nrsde, name)(random_state=seed, **params)


def airline(_: Path, model: str, seed: int, **params: Any) -> Row:
    benchmark = ForecastingBenchmark()
    metric = MeanAbsolutePercentageError()
    benchmark.add_estimator(
        make(model, seed, params) if model in MODELS else NaiveForecaster(sp=12)
    )
    for months in (12, 36):
        last = SingleWindowSplitter(np.arange(months) + 1)
        benchmark.add_task(load_airline, last, [metric], f"{months} months")
    return dict(100 * benchmark.run().set_index("validation_id")[f"{metric.name}_mean"])


def garch(returns: np.ndarray, known: int, seed: int) -> np.ndarray:
    """Draws of each return after the `known` ones, given all before it."""
    from arch import arch_model

    fit = arch_model(pd.Series(returns), dist="t").fit(last_obs=known, disp="off")
    variance = fit.forecast(start=known - 1).variance.to_numpy()[:-1, 0]
    nu = fit.params["nu"]
    shocks = stats.t.rvs(nu, size=(4 * DRAWS, len(variance)), random_state=seed)
    return fit.params["mu"] + shocks * np.sqrt(variance * (nu - 2) / nu)


def sp500(
    _: Path, model: str, seed: int, split: str = "2011", end: str = "2018", **params: Any
) -> Row:
    """Each day after the year `split`. All models count time in trading days."""
    known = len(sources.sp500()[:split])
    prices = sources.sp500()[:end].to_numpy()
    returns = 100 * np.diff(np.log(prices))
    if model in MODELS:
        histories = [prices[None, day - 1000 : day] for day in range(known, len(prices))]
        fitted = make(model, seed, params).fit([prices[None, :known]])
        paths = fitted.sample_paths(1, 4 * DRAWS, histories)
        draws = 100 * np.log(paths[:, :, 0, 0] / prices[known - 1 : -1])
    else:
        draws = garch(returns, known - 1, seed)
    truth = returns[known - 1 :]
    hits = {f"Hits of the {a}% VaR": (truth < np.percentile(draws, a, 0)).mean() for a in (1, 5)}
    return {"CRPS": crps(truth, draws), **hits}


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

    first = len(train) - 120 * 24
    filled = y.ffill().reset_index(drop=True)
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
    folder: Path, model: str, station: str, seed: int, years: int = 3, **params: Any
) -> Row:
    """PM2.5 for the next 24 hours, from an origin every 25 hours of the year after training."""
    y = sources.air(folder, station)["PM2.5"]
    rng = np.random.default_rng(seed)
    train = y[: f"{2013 + years}-02"]
    origins = range(len(train), min(len(train) + 364 * 24, len(y) - 24), 25)
    truth = np.array([y.iloc[end : end + 24] for end in origins])
    if model in MODELS:
        fitted = make(model, seed, params).fit(train)
        paths = [fitted.sample_paths(24, DRAWS, y.iloc[:end], random_state=rng) for end in origins]
        draws = np.concatenate(paths, axis=1)[:, :, 0]
    elif model in NAIVE_PERIODS:
        draws = empirical_errors(train, y, origins, NAIVE_PERIODS[model], rng)
    else:
        draws = auto_ets(train, y, origins, rng)
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    covered = ((low <= truth) & (truth <= high))[~np.isnan(truth)]
    return {"CRPS": crps(truth, draws), "Cover of 90%": covered.mean()}


def report_beijing(runs: pd.DataFrame) -> str:
    table = runs.pivot_table(["CRPS", "Cover of 90%"], "model", "station", sort=False)
    return markdown(table.set_axis([f"{x}: {name}" for x, name in table], axis=1), "Model", 2)


def speed(_: Path, model: str, seed: int, **params: Any) -> Row:
    y = make_process("ou", 1, n_steps=4999, duration=250, random_state=seed)[0, 0]
    fitted = make(model, seed, params).fit(y)
    started = time.perf_counter()
    fitted.sample_paths(24, DRAWS)
    return {"Fit, s": fitted.fit_time_ / 1000, "Paths, s": time.perf_counter() - started}


def _study(job: Any, baselines: list[str], columns: list[str], digits: int, seeds: int) -> Study:
    cases = grid(model=baselines + MODELS)
    return Study(job, lambda _: cases, lambda runs: summary(runs, "model", columns, digits), seeds)


STUDIES = {
    "airline": _study(airline, ["Seasonal naive"], ["12 months", "36 months"], 1, seeds=2),
    "sp500": _study(sp500, ["GARCH-t"], ["CRPS", "Hits of the 1% VaR", "Hits of the 5% VaR"], 3, 3),
    "beijing": Study(
        beijing,
        lambda x: grid(
            model=[*NAIVE_PERIODS, "AutoETS", *MODELS], station=sources.station_names(x)
        ),
        report_beijing,
        seeds=1,
    ),
    "forecast-speed": _study(speed, [], ["Fit, s", "Paths, s"], 2, seeds=1),
}
