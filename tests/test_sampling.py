import numpy as np
import pandas as pd
import pytest
from scipy import stats

from sk_nrsde import ITDSampler
from sk_nrsde._kernels.cpu import chains
from sk_nrsde.datasets import get_distribution
from tests.device_trace import Trace


def sampler(**params):
    return ITDSampler(
        **{"max_epochs": 30, "batch_size": 256, "random_state": 0, "device": "cpu", **params}
    )


@pytest.mark.repeats
@pytest.mark.parametrize("name", ["cauchy", "exponential", "uniform", "bimodal"])
def test_draws_follow_the_law_and_keep_to_its_support(name):
    law = get_distribution(name)
    draws = sampler().fit(law.rvs((4000, 1), random_state=0)).sample(5000)[:, 0]
    assert stats.kstest(draws, law.cdf).statistic < 0.05
    assert law.support()[0] <= draws.min() <= draws.max() <= law.support()[1]
    assert len(np.unique(draws)) > 4900


def test_several_columns_keep_their_dependence_and_their_units(rng):
    X = rng.multivariate_normal([0, 0], [[1, -0.8], [-0.8, 1]], 2000) * [1e-6, 1e6] + [0, 1e9]
    draws = sampler().fit(np.column_stack([X, np.full(2000, 0.1)])).sample(4000)
    assert np.corrcoef(draws[:, :2].T)[0, 1] == pytest.approx(-0.8, abs=0.08)
    assert draws[:, :2].std(0) == pytest.approx([1e-6, 1e6], rel=0.12)
    assert (draws[:, 2] == 0.1).all()


def test_a_condition_moves_and_widens_the_draws(rng):
    given = pd.DataFrame({"mean": rng.uniform(-3, 3, 3000), "spread": rng.uniform(0.2, 1, 3000)})
    X = rng.normal(given["mean"], given["spread"])[:, None]
    fitted = sampler().fit(X, condition=given)
    cases = pd.DataFrame({"spread": [0.3, 0.9], "mean": [2, -1]})
    draws = fitted.sample(2000, condition=cases)[..., 0]
    assert draws.mean(0) == pytest.approx([2, -1], abs=0.15)
    assert draws.std(0) == pytest.approx([0.3, 0.9], rel=0.25)
    assert fitted.score(X[:200], condition=given[:200]) > fitted.score(
        X[:200], condition=given[200:400]
    )
    with pytest.raises(ValueError, match=r"condition of 2 column\(s\), but this one has 0"):
        fitted.sample(3)


def test_seeds_and_bounds(rng):
    X = rng.normal(size=(20, 1))
    fitted = sampler().fit(X)
    np.testing.assert_array_equal(fitted.sample(9), sampler().fit(X).sample(9))
    assert not np.array_equal(fitted.sample(9), fitted.sample(9, random_state=1))
    assert (
        np.ptp(fitted.sample(5000))
        <= np.ptp(X)
        < np.ptp(fitted.set_params(bounded=False).sample(5000))
    )


def test_bad_input_leaves_the_fit_as_it_was(rng):
    fitted = sampler(max_epochs=1).fit(rng.normal(size=(20, 2)))
    with pytest.raises(ValueError, match="20 rows, but condition has 3"):
        fitted.fit(np.ones((20, 5)), condition=[1, 2, 3])
    assert fitted.n_features_in_ == fitted.sample().shape[1] == 2


def test_its_masks_are_drawn_on_the_host_for_any_device(rng, monkeypatch):
    sampler, drawn, uniforms = ITDSampler(max_epochs=1, random_state=0), [], chains.uniforms
    sampler.set_params(device="cpu").fit(rng.normal(size=(20, 2)))
    monkeypatch.setattr(chains, "uniforms", lambda *x: drawn.append(x) or uniforms(*x))
    for device in ("cpu", "meta"):
        sampler.net_.module_.to(device)
        sampler.net_.device = device
        with Trace().recording():
            sampler.sample(5)
    assert len(drawn) == 2 * (sampler.depth - 1)
    assert drawn[: len(drawn) // 2] == drawn[len(drawn) // 2 :]
