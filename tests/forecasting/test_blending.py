"""How held-out periods weigh the structural model and the neural SDE."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from sk_nrsde import load, save
from sk_nrsde._data.history import Table
from sk_nrsde._forecasting.blending.averaging import Mix, averaged
from sk_nrsde._forecasting.blending.held_out import (
    LEVELS,
    NEURAL_PATHS,
    backtests,
    held_out_nodes,
    quantiles_of,
)
from sk_nrsde._forecasting.blending.weights import Evidence, weigh
from sk_nrsde._forecasting.encoding.grid import Grid

NORMAL = stats.norm.ppf(LEVELS)
NO_LIMITS = np.array([-np.inf, np.inf])


def weights_for(values, structural, neural, leads=None):
    count = len(values)
    shares = np.eye(4)[np.arange(count) % 4 if leads is None else leads]
    quantiles = (np.broadcast_to(x, (count, len(LEVELS))) for x in (structural, neural))
    groups = np.arange(count) // 20
    evidence = Evidence(values, *quantiles, NO_LIMITS, shares, np.ones(count), groups)
    return Mix(*weigh([evidence], np.array([False])).table[..., 0])


@pytest.mark.parametrize("seed", range(4))  # Either model may be the better over all leads.
def test_each_lead_goes_to_the_model_that_knows_it(seed):
    rng = np.random.default_rng(seed)
    signal, leads = 3 * rng.normal(size=(4000, 1)), np.arange(4000) % 4
    is_near = leads[:, None] < 2
    structural, neural = NORMAL + signal * ~is_near, NORMAL + signal * is_near
    mix = weights_for(signal[:, 0] + rng.normal(size=4000), structural, neural, leads)
    assert (mix.mean[:2] > 0.6).all()
    assert not mix.mean[2:].any()


def test_two_models_with_like_errors_count_alike(rng):
    structural, neural = NORMAL + rng.normal(size=(2, 4000, 1))
    assert_allclose(weights_for(rng.normal(size=4000), structural, neural).mean, 0.5, atol=0.16)


def test_a_neural_sde_that_adds_noise_gets_no_weight(rng):
    neural = quantiles_of([rng.normal(size=(NEURAL_PATHS, 2000))]) + rng.normal(size=(2000, 1))
    mix = weights_for(rng.normal(size=2000), NORMAL, neural)
    assert_array_equal(mix[:3], [[0] * 4, [0] * 4, [1] * 4])


def test_intervals_that_are_too_narrow_are_widened(rng):
    assert_array_equal(weights_for(1.5 * rng.normal(size=8000), NORMAL, NORMAL).widening, 1.5)


def test_two_normal_forecasts_average_to_a_normal_one():
    mix = Mix(np.array(0.25), np.array(0.5), np.array(2.0))
    found = averaged(NORMAL, 4 + NORMAL, mix, NO_LIMITS).quantiles
    assert_allclose(found, 1 + 2 * NORMAL, atol=1e-12)


def test_a_mean_unusually_far_from_the_structural_one_counts_for_more():
    mix = Mix(np.array(0.5), np.array(0.5), np.array(1.0), usual_distance=0.3)
    shares = [averaged(NORMAL, x + NORMAL, mix, NO_LIMITS).quantiles.mean() / x for x in (0.1, -9)]
    assert shares[0] == pytest.approx(0.5, abs=0.01)
    assert 0.9 < shares[1] < 1


def test_a_sure_zero_is_not_blurred_and_a_constant_stays():
    mix = Mix(*np.array([0.1, 0.1, 1.5]))
    limits = np.array([0, np.inf])
    assert not averaged(5 + NORMAL, 0 * NORMAL, mix, limits).quantiles.any()
    assert_array_equal(averaged(7 + 0 * NORMAL, 5 + NORMAL, mix, limits).quantiles, 7)


@pytest.mark.parametrize("lengths", [[3000], [10, 50, 700]])
def test_a_fifth_of_each_series_is_held_out_with_its_end_and_only_that_is_scored(lengths):
    series = np.repeat(range(len(lengths)), lengths)
    times = np.concatenate([np.arange(x) for x in lengths]) * 1.0
    grid = Grid.lay_out(Table(series, times, times[:, None], len(lengths)), 1, np.inf)
    held = held_out_nodes(grid, 64)
    assert_allclose(np.bincount(series, held) / lengths, 0.2, atol=0.01)
    assert held[grid.bounds[1:] - 1].all()
    for nodes, is_scored in backtests(grid, held, 64):
        assert held[nodes[:, 1:][is_scored]].all()
        assert (series[nodes] == series[nodes[:, :1]]).all()


def test_short_data_get_the_structural_model_alone(quick, rng):
    y = pd.Series(rng.normal(size=199).cumsum())
    settings = {"max_epochs": 200, "batch_size": 1, "window": 199}
    both, alone = (quick(latent_state=x, **settings).fit(y) for x in ("auto", "modes"))
    assert "held_out_scores" not in both.preprocessing_
    assert_array_equal(both.sample_paths(3), alone.sample_paths(3))


@pytest.fixture(scope="module")
def bent(quick):
    """A blend of two channels, in one of which the last value acts through a bend."""
    rng = np.random.default_rng(0)
    y = rng.normal(0, 0.3, (700, 2))
    for n in range(1, 700):
        y[n] += 1 - 1.5 * abs(y[n - 1, 0]) ** 0.8, y[n - 1, 1]
    y = pd.DataFrame(y, columns=["bent", "walk"])
    return quick(max_epochs=200, window=12, n_mc=400).fit(y[:600]), y


@pytest.mark.exhaustive
def test_preprocessing_shows_each_channels_weights_and_the_scores(bent):
    choices = bent[0].preprocessing_
    assert choices["neural_weights"]["bent"][1] > 0.3
    assert choices["neural_weights"]["walk"][1] <= 0.3
    assert choices["held_out_scores"]["blend"] < choices["held_out_scores"]["structural"]


@pytest.mark.exhaustive
def test_a_blend_has_about_the_true_likelihood_and_keeps_its_paths_joint(bent):
    model, y = bent
    nats = model.score_samples(y).item() - model.score_samples(y[:600]).item()
    means = np.column_stack([1 - 1.5 * y["bent"].abs() ** 0.8, y["walk"]])[599:-1]
    assert nats / 200 == pytest.approx(stats.norm.logpdf(y[600:], means, 0.3).mean(), abs=0.15)
    first, second = model.sample_paths(2, 2000)[:, 0, 1].T
    assert np.corrcoef(first, second)[0, 1] == pytest.approx(0.5**0.5, abs=0.15)


@pytest.mark.exhaustive
def test_a_path_follows_the_bend_from_one_step_to_the_next(bent):
    assert bent[0]._fitted.second.are_bent.tolist() == [True, False]
    for paths in bent[0].sample_paths(12, 2000)[:, 0, 0], bent[0].sample(500, 13)[:, 0, 1:]:
        for step in 1, 11:
            expected = 1 - 1.5 * np.abs(paths[:, step - 1]) ** 0.8
            assert np.corrcoef(expected, paths[:, step])[0, 1] > 0.5


@pytest.mark.exhaustive
def test_summaries_that_skip_the_stepwise_paths_are_those_of_the_joint_paths(bent):
    model = bent[0]
    horizon = [1, 2, 3]
    times = 599.0 + np.array([horizon])
    paths = next(model._predictor.forecast(model._past.history, times, 400, None))[:, 0]
    assert_allclose(model.predict(horizon), paths.mean(axis=0).T)
    assert_allclose(model.predict_quantiles(horizon, alpha=0.9), np.quantile(paths, 0.9, axis=0).T)
    assert_allclose(model.predict_var(horizon, cov=True)["bent"], np.cov(paths[:, 0].T), rtol=0.01)


@pytest.mark.exhaustive
def test_a_path_stays_joint_far_outside_the_training_range(bent):
    model, y = bent
    with pytest.warns(UserWarning, match="lies far outside"):
        first, second = model.sample_paths(2, 2000, y + np.array([50, 0]))[:, 0, 0].T
    assert abs(stats.spearmanr(first, second).statistic) < 0.98


@pytest.mark.exhaustive
def test_a_blend_is_saved_whole_and_survives_a_short_warm_start(bent, tmp_path):
    model, y = bent
    save(model, tmp_path / "blend.safetensors")
    for restored in load(tmp_path / "blend.safetensors"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(restored.sample_paths(20, 5), model.sample_paths(20, 5))
        assert restored.preprocessing_ == model.preprocessing_
    restored.set_params(warm_start=True, max_epochs=1).fit(y[:600])
    assert restored.preprocessing_["neural_weights"] == model.preprocessing_["neural_weights"]
    assert_allclose(restored.predict([1])["bent"], model.predict([1])["bent"], atol=0.1)


def test_progress_shows_while_the_filters_are_fitted_and_the_models_weighed(quick, rng, capsys):
    y = pd.Series(rng.normal(size=40))
    quick("neural").fit(y)
    assert capsys.readouterr().err == ""
    quick("neural", verbose=1).fit(y)
    shown = capsys.readouterr().err
    assert shown.index("filters: 0 steps") < shown.index("epoch") < shown.index("Weighing")
    assert "filters: 0 steps" not in shown[shown.rindex("Fitting") :]
