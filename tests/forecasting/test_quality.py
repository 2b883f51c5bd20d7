"""Quick forms of the benchmarks. They train for a fraction of the default time."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter
from sktime.datasets import load_airline

from sk_nrsde.datasets import make_process
from sk_nrsde.metrics import increment_mmd, mmd


def process(name, n=256, steps=32, **params):
    """Training and test paths with the default step."""
    return np.split(
        make_process(name, 2 * n, n_steps=steps, duration=steps / 100, random_state=0, **params), 2
    )


@pytest.fixture(scope="module")
def trained(quick):
    return lambda kind, epochs, **params: quick(
        kind, **{"max_epochs": epochs, "window": 32, "batch_size": 32, **params}
    )


def test_itd_learns_jumps(trained):
    train, test = process("jump", 512)
    itd, brownian = (trained("observed", n, itd=x).fit(train) for n, x in ((20, True), (4, False)))
    assert (itd.score_samples(test) - brownian.score_samples(test)).mean() / 32 > 0.4
    made = itd.sample(2000)
    assert 25 < stats.kurtosis(np.diff(made) / made[..., :-1], axis=None) < 50
    assert 100 * mmd(test, made[:512]) < 0.3
    assert 100 * increment_mmd(test, made, max_points=3000) < 0.15
    assert 100 * increment_mmd(test, brownian.sample(200), max_points=1000) > 3


@pytest.mark.repeats
@pytest.mark.parametrize("name", ["ou", "gbm"])
def test_itd_costs_nothing_where_the_noise_is_gaussian(trained, name):
    train, test = process(name)
    itd, brownian = (
        trained("observed", 10, itd=x).fit(train).score_samples(test) for x in (True, False)
    )
    assert abs(itd - brownian).mean() / 32 < 0.01


@pytest.mark.exhaustive
def test_the_gan_learns_heavy_tails(trained):
    train, test = process("jump", 512, 8)
    made = trained("gan", 60, batch_size=128).fit(train).sample(512)
    assert 100 * increment_mmd(test, made, max_points=2000) < 1
    assert 100 * mmd(test, made) < 1


@pytest.mark.repeats
@pytest.mark.parametrize("kind", ["latent", "channels"])
def test_the_likelihood_is_below_the_kalman_filters_and_close_to_it(trained, kind, rng):
    lags = np.abs(np.subtract.outer(*[np.arange(24)] * 2))
    covariance = 0.25 / (1 - 0.9**2) * 0.9**lags + 0.09 * (lags == 0)
    law = stats.multivariate_normal(cov=covariance)
    train, test = np.split(law.rvs(1256, random_state=rng), [256])
    exact = law.logpdf(test) - stats.norm.logpdf(test[:, 0], scale=covariance[0, 0] ** 0.5)
    bound = trained(kind, 15, itd=False).fit(train[:, None]).score_samples(test[:, None])
    assert 0 < (exact - bound).mean() / 23 < 0.02


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["latent", pytest.param("channels", marks=pytest.mark.exhaustive)])
def test_a_latent_jump_process_with_gaps(trained, kind, rng):
    truth = np.log(np.concatenate(process("jump", 320))) + rng.normal(0, 0.005, (640, 1, 33))
    gappy = np.where(rng.random(truth.shape) < 0.4, np.nan, truth)
    gappy[..., 22] = truth[..., 22]  # The forecasts start here.
    train, test, truth = gappy[:320], gappy[320:], truth[320:]
    itd, brownian = (trained(kind, 25, itd=x).fit(train) for x in (True, False))
    gain = itd.score_samples(test[:100]) - brownian.score_samples(test[:100])
    # After a short fit. With default training the control gets closer: see the benchmark.
    assert gain.sum() / (~np.isnan(test[:100])).sum() > 0.15
    low, high = np.quantile(itd.sample_paths([1, 10], 100, test[..., :23]), [0.05, 0.95], axis=0)
    covered = (low < truth[..., [23, 32]]) & (truth[..., [23, 32]] < high)
    assert covered.mean((0, 1)) == pytest.approx(0.9, abs=0.05)


def test_mean_reversion_is_learned_and_calibrated(trained, rng):
    y = lfilter([1], [1, -0.7], rng.normal(size=3000))
    forecaster = trained("latent", 60, lr=0.02).fit(y[:1000])
    histories = np.lib.stride_tricks.sliding_window_view(y[1000:], 30)[::5, None]
    paths = forecaster.sample_paths([1, 10], 100, histories[..., :20])
    assert paths.std(0).mean((0, 1)) == pytest.approx([1, 1.4], rel=0.12)
    assert np.polyfit(histories[:, 0, 19], paths.mean(0)[:, 0], 1)[0] == pytest.approx(
        [0.7, 0], abs=0.15
    )


def test_volatility_clusters(trained, rng):
    size = np.exp(lfilter([0.15], [1, -0.98], rng.normal(size=3000)))
    y = (size * rng.normal(size=3000)).cumsum()
    forecaster = trained("observed", 25).fit(y[:2000])
    paths = forecaster.sample_paths(
        1, 100, [y[None, end - 40 : end] for end in range(2000, 3000, 10)]
    )
    assert stats.spearmanr(paths.std(0).ravel(), size[2000::10]).statistic > 0.7


def test_the_gate_models_a_process_that_pauses(trained):
    train, _ = process("regenerative", 64, 100)
    made = trained("channels", 15, p=1 / 3, m=1, lr=0.03).fit(train).sample(200)
    assert (np.abs(np.diff(made)) < 0.002).mean() == pytest.approx(
        (np.diff(train) < 0.002).mean(), abs=0.1
    )


@pytest.mark.repeats
@pytest.mark.parametrize("kind", ["latent", "latent-ode"])
def test_airline_beats_the_seasonal_naive_forecast(trained, kind):
    train, test = load_airline()[:-24], load_airline()[-24:]
    forecast = trained(kind, 50).fit(train).predict(24)
    assert np.abs(forecast / test - 1).mean() < np.abs(np.resize(train[-12:], 24) / test - 1).mean()
