import numpy as np
import pytest
from sklearn.preprocessing import scale

from sk_nrsde._data.convert import to_panel
from sk_nrsde._data.scaling import Scaler


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_channels_are_standardised_and_the_longest_span_is_one(rng, unit):
    series = [rng.normal(5, 2, (3, length)) for length in (5, 9)]
    series[0][1, 2] = np.nan
    panel = to_panel([unit * x for x in series]).panel
    scaled = Scaler.fit(panel).transform(panel)
    np.testing.assert_allclose(scaled.values, scale(np.hstack(series).T))
    assert scaled.spans.tolist() == [0.5, 1]


def test_channels_that_never_varied_are_ignored_later(rng):
    X = rng.normal(size=(4, 3, 7))
    training = X.copy()
    training[:, 0], training[:, 1] = 0.1, np.nan
    values = Scaler.fit(to_panel(training).panel).transform(to_panel(X).panel).values
    assert not values[:, :2].any()
    assert values[:, 2].std() == pytest.approx(1)
