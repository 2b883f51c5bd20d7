import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_nrsde import NeuralDEImageClassifier


def log_odds(proba):
    return np.log(proba[..., 1] / proba[..., 0])


def test_single_solves_average_to_the_prediction(small, family, waves):
    X, y = waves(length=8)
    classifier = small(family, p=0.4, max_epochs=2).fit(X, y).set_params(n_mc=2000)
    draws = log_odds(classifier.sample_proba(X[:3], 520))
    assert draws.shape == (520, 3)
    assert len(np.unique(draws[:, 0])) > 500
    error = draws.mean(0) - log_odds(classifier.predict_proba(X[:3]))
    assert (np.abs(error) < 4 * draws.std(0) * np.sqrt(1 / 520 + 1 / 2000)).all()


def test_draws_are_repeatable_and_depend_on_their_own_series_alone(small, messy):
    X, y = messy
    classifier = small().fit(X, y)
    draws = classifier.sample_proba(X, 7)
    assert_allclose(classifier.sample_proba(X[5:6], 7), draws[:, 5:6], atol=1e-9)
    first, again, other = (classifier.sample_proba(X, 7, random_state=n) for n in (1, 1, 2))
    assert_array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_spread_is_that_of_the_gate(small, waves):
    X, _ = waves()
    y = pd.DataFrame({"small": X[:, 0, -1], "large": 1000 * X[:, 1, -1]})
    regressor = small(task="Regressor").fit(X, y)
    mean, std = regressor.predict(X, return_std=True)
    pd.testing.assert_frame_equal(mean, regressor.predict(X))
    model = regressor.net_.module_.train()
    model.head.eval()
    _, control = next(
        regressor._encoder.chunks(
            regressor._predictor("predict").read(np.repeat(X[:1], 400, axis=0))
        )
    )
    simulated = model(control.to("cpu", model.dx_scale.dtype)).std(0).detach().numpy()
    assert_allclose(std.iloc[0], simulated * y.std(ddof=0), rtol=0.3)


def test_a_model_without_randomness_says_that_it_has_no_spread(small, waves):
    X, y = waves()
    with pytest.warns(UserWarning, match="no spread"):
        _, std = small(task="Regressor", p=0).fit(X, X[:, 0, 0]).predict(X, return_std=True)
    assert_array_equal(std, np.zeros(24))
    classifier = small(dropout="drift").fit(X, y)
    with pytest.warns(UserWarning, match="no spread"):
        assert_array_equal(classifier.sample_proba(X, 3)[2], classifier.predict_proba(X))


def test_images_have_draws_too(rng):
    X = rng.random((8, 6, 6))
    classifier = NeuralDEImageClassifier(max_epochs=1, conv_channels=(4,)).fit(X, [0, 1] * 4)
    draws = classifier.sample_proba(X, 5)
    assert_allclose(draws.sum(2), np.ones((5, 8)))
    assert draws.std(0).min() > 0


@pytest.mark.parametrize("n_samples", [0, 2.5, None])
def test_a_bad_number_of_draws(small, waves, n_samples):
    with pytest.raises(ValueError, match="n_samples must be"):
        small(max_epochs=1).fit(*waves()).sample_proba(waves()[0], n_samples)
