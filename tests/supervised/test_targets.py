import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_nrsde._base.fitting import hold_out

# Identical series, so that the best a model can do is the weighted share of each class.
X, Y = np.tile([0.0, 1, 0], (8, 1)), np.array(list("aaaaaabb"))


@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "share_of_b"),
    [
        (None, None, 2 / 8),
        (None, [1, 1, 1, 1, 1, 1, 4, 5], 9 / 15),
        ({"b": 9}, None, 18 / 24),
        ({"a": 2, "b": 1, "absent from this fold": 5}, [1, 1, 1, 1, 1, 1, 4, 4], 8 / 20),
        ("balanced", None, 1 / 2),
        ("balanced", [1, 1, 1, 1, 1, 1, 9, 9], 1 / 2),
    ],
)
@pytest.mark.parametrize(
    ("augment", "seeds", "tolerance"),
    # Variants are not identical, so a model learns some of them by heart. That moves one fit's
    # share by about 0.07 either way, and only a mean over seeds shows whether it is biased.
    [(False, 1, 0.02), pytest.param(True, 20, 0.06, marks=pytest.mark.exhaustive)],
)
def test_weights_set_the_odds(
    small, class_weight, sample_weight, share_of_b, augment, seeds, tolerance
):
    settings = {"dropout": None, "label_smoothing": 0, "lr": 0.05, "max_epochs": 200}
    classifier = small(class_weight=class_weight, augment=augment, **settings)
    fits = (classifier.set_params(random_state=seed) for seed in range(seeds))
    shares = [x.fit(X, Y, sample_weight).predict_proba(X[:1])[0, 1] for x in fits]
    assert np.mean(shares) == pytest.approx(share_of_b, abs=tolerance)


def test_a_series_of_weight_zero_is_as_good_as_absent(small, waves):
    X, y = waves()
    X[:4] *= 1000
    weighted = small().fit(X, y, sample_weight=np.arange(len(X)) >= 4)
    assert_array_equal(weighted.predict_proba(X), small().fit(X[4:], y[4:]).predict_proba(X))


def test_only_the_ratios_of_weights_matter(small, waves, rng):
    X, y = waves()
    weights = rng.random(len(X))
    assert_allclose(
        *(small().fit(X, y, c * weights).predict_proba(X) for c in (1, 1e308)), atol=1e-6
    )


def test_score_takes_weights(small, waves):
    X, y = waves(n=4)
    classifier = small().fit(X, y)
    labels = classifier.predict(X)
    labels[0] = "none"
    assert classifier.score(X, labels, sample_weight=[7, 1, 1, 1]) == pytest.approx(0.3)


def test_the_hold_out_is_stratified_and_spares_a_class_of_one(rng):
    strata = np.repeat([0, 1, 2], [80, 20, 1])
    assert np.bincount(strata[hold_out(strata, 0.1, rng)], minlength=3).tolist() == [8, 2, 0]
    assert np.bincount(strata[~hold_out(strata, 0.999, rng)]).tolist() == [1, 1, 1]
    with pytest.raises(ValueError, match="one of each class"):
        hold_out(np.arange(3), 0.5, rng)
