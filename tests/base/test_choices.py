"""`preprocessing_` shows what the rules chose, and `preprocessing` overrides it."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy.signal import lfilter

import sk_nrsde
from tests.saved.cases import FOLDER


@pytest.fixture
def records(rng):
    """A spiky channel, one whose course all series share, and values lost at random."""
    X = rng.normal(size=(24, 30, 2)) * [1, 0.05] + np.outer(np.sin(np.arange(30)), [0, 1])
    X[0, 3, 0] = 1e4
    X[:, 1:-1][rng.random((24, 28, 2)) < 0.1] = np.nan
    return [pd.DataFrame(x, 2.0 * np.arange(30), ["spiky", "alike"]) for x in X], np.arange(24) % 2


def test_a_classifier_shows_its_choices_with_their_reasons(small, records):
    chosen = small(max_steps=10, max_epochs=1).fit(*records).preprocessing_
    assert chosen == {
        "field_input": "signals",
        "heavy_tails": ["spiky"],
        "fill_missing_rows": True,
        "lag_step": pytest.approx(5.8),
        "intensity": True,
        "random_counts": True,
        "shared_shape": ["alike"],
        "roughness": ["spiky", "alike"],
        "max_epochs": 1,
        "label_smoothing": 0.1,
        "memory": False,
        "augment": False,
    }
    assert "heavy_tails = ['spiky']\n    These channels are compressed" in str(chosen)
    assert len(str(chosen).splitlines()) == 2 * len(chosen)


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("heavy_tails", False, []),
        ("heavy_tails", ["alike"], ["alike"]),
        ("fill_missing_rows", False, False),
        ("lag_step", 3, pytest.approx(3)),
        ("random_counts", False, False),
        ("shared_shape", True, ["spiky", "alike"]),
        ("roughness", ["alike"], ["alike"]),
    ],
)
def test_an_override_changes_a_series_model(small, records, name, value, shown):
    usual, other = (
        small(task="Regressor", max_epochs=1, preprocessing=x).fit(*records)
        for x in (None, {name: value})
    )
    assert other.preprocessing_[name] == shown != usual.preprocessing_[name]
    assert not np.allclose(other.predict(records[0]), usual.predict(records[0]))


def test_repeating_the_rules_choices_gives_the_same_model(small, records):
    usual = small(max_epochs=1).fit(*records)
    same = {k: x for k, x in usual.preprocessing_.items() if k not in usual.get_params()}
    again = small(max_epochs=1, preprocessing=same).fit(*records)
    assert_array_equal(again.predict_proba(records[0]), usual.predict_proba(records[0]))


@pytest.fixture
def plant(rng):
    """Two sensors of one swinging quantity, and a stock that grows by a share of itself."""
    swing = lfilter([1], [1, -1.8, 0.92], rng.normal(size=150))
    stock = np.exp(rng.normal(0.02, 0.05, 150).cumsum())
    return pd.DataFrame({"a": swing, "b": swing + rng.normal(0, 0.3, 150), "stock": stock})


def test_a_forecaster_shows_its_choices(quick, plant):
    chosen = quick().fit(plant).preprocessing_
    assert chosen["logarithms"] == chosen["cut_at_zero"] == ["stock"]
    assert chosen["cycles"] == chosen["shared_modes"] == ["a", "b"]
    assert (chosen["noise_step"], chosen["reads_age"], chosen["reads_level"]) == (1, False, [])


OF_ALL = {
    "noise_step": 2.0,
    "cut_at_zero": [],
    "logarithms": [],
    "reads_age": True,
    "reads_level": ["a"],
}


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        ("latent", OF_ALL | {"pooled_level": ["a"], "cycles": ["stock"], "shared_modes": []}),
        ("observed", OF_ALL | {"own_scale": ["b"]}),
    ],
)
def test_a_forecaster_follows_overrides_and_keeps_them_in_a_file(
    quick, plant, tmp_path, kind, given
):
    forecaster = quick(kind, preprocessing=given).fit(plant)
    assert given.items() <= forecaster.preprocessing_.items()
    assert not forecaster.log_transform_.any()
    sk_nrsde.save(forecaster, tmp_path / "model")
    for copy in (sk_nrsde.load(tmp_path / "model"), pickle.loads(pickle.dumps(forecaster))):
        assert repr(copy.preprocessing_) == repr(forecaster.preprocessing_)
        assert_array_equal(copy.predict(3), forecaster.predict(3))


def test_a_file_of_the_first_release_shows_its_choices():
    model = sk_nrsde.load(FOLDER / "format-1" / "hard" / "heavy-tailed-series.safetensors")
    assert model.preprocessing_["heavy_tails"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"heavy_tail": True}, r"keys \['heavy_tail'\], but this model takes \['heavy_tails'"),
        ({"augment": True}, "set by the parameter of its name"),
        ({"heavy_tails": ["pulse"]}, r"list of the channels \['spiky', 'alike'\]; got \['pulse'\]"),
        ({"heavy_tails": "spiky"}, "list of the channels"),
        ({"fill_missing_rows": 1}, "must be True or False"),
        ({"lag_step": 0}, "must be a number > 0"),
        ("heavy_tails", "must be a dict"),
    ],
)
def test_a_bad_override_is_named(small, records, given, message):
    with pytest.raises(ValueError, match=message):
        small(preprocessing=given).fit(*records)


def test_an_override_that_cannot_be_followed_is_refused(small, quick, records, plant):
    with pytest.raises(ValueError, match=r"fill_missing_rows=True, but .* allow only False"):
        small(interpolation="cubic", preprocessing={"fill_missing_rows": True}).fit(*records)
    with pytest.raises(ValueError, match=r"logarithms=\['a'\], but .* allow only \[\]"):
        quick("observed", preprocessing={"logarithms": ["a"]}).fit(plant)
    fitted = small(max_epochs=1, warm_start=True).fit(*records)
    with pytest.raises(ValueError, match="another preprocessing"):
        fitted.set_params(preprocessing={"roughness": True}).fit(*records)
