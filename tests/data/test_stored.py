"""Large memory-mapped arrays are read in pieces."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sk_nrsde import NeuralDEImageClassifier
from sk_nrsde._data import stored


@pytest.fixture
def on_disk(tmp_path):
    def write(X):
        np.save(path := tmp_path / f"{len(list(tmp_path.iterdir()))}.npy", X.astype(np.float32))
        return np.load(path, mmap_mode="r")

    return write


@pytest.fixture
def any_size(monkeypatch):
    monkeypatch.setattr(stored, "_MOST_LOADED_VALUES", 0)


def peak_bytes(job):
    tracemalloc.start()
    try:
        job()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize("task", ["Classifier", "Regressor"])
def test_a_file_gives_the_result_of_an_array(small, waves, rng, on_disk, any_size, flat, task):
    X, y = waves(n=40)
    X[rng.random(X.shape) < 0.3] = np.nan
    X[:5, :, :3] = X[3:9, :, -4:] = np.nan
    X, y, weight = on_disk(X[:, 0] if flat else X), 1 * (y == "fast"), np.arange(40) % 5
    streamed, loaded = (
        small(task=task, early_stopping=True).fit(x, y, weight) for x in (X, np.array(X))
    )
    assert_allclose(streamed.history_[:, "valid_loss"], loaded.history_[:, "valid_loss"], 1e-4)
    assert streamed.n_features_in_ == loaded.n_features_in_
    assert_array_equal(loaded.predict(X), loaded.predict(np.array(X)))


@pytest.mark.parametrize("prefixes", [False, True])
def test_so_it_does_with_a_memory(whole, waves, rng, on_disk, any_size, prefixes):
    X, y = waves()
    X[..., 1:][rng.random((24, 2, 19)) < 0.3] = np.nan
    X, classifier = on_disk(X), whole(interpolation="rectilinear", train_on_prefixes=prefixes)
    streamed, loaded = (classifier.fit(x, y).predict_proba(x) for x in (X, np.array(X)))
    assert_allclose(streamed, loaded, atol=1e-4)


def test_the_survey_finds_what_only_one_series_has(small, rng, on_disk, any_size, monkeypatch):
    monkeypatch.setattr(stored, "_PIECE_VALUES", 100)
    X = np.full((200, 4, 9), np.nan)
    X[:, 0, :5], X[:, 1, :5] = rng.normal(size=(200, 5)), 3
    X[7, 1, 2], X[101, 2, 1], X[153, 0, 8] = 2, 6, 0
    series, _ = stored.to_stored(on_disk(X), None, "test")
    assert len(series.survey) < 20
    assert_array_equal(np.nanmin(series.survey.values[:, 1:3], axis=0), [2, 6])
    assert series.survey.spans.max() == 8
    with pytest.warns(UserWarning, match=r"Channels \[3\] are NaN throughout"):
        classifier = small(max_epochs=1).fit(on_disk(X), np.arange(200) % 2)
    expected, X[:, 3] = classifier.predict_proba(X.astype(np.float32)), 1
    assert_allclose(classifier.predict_proba(on_disk(X)), expected, atol=1e-12)


def test_a_file_gets_the_checks_of_an_array(small, waves, on_disk, any_size, monkeypatch):
    monkeypatch.setattr(stored, "_PIECE_VALUES", 100)
    X, y = waves()
    classifier = small().fit(on_disk(X), y)
    with pytest.raises(ValueError, match=r"20 channels.*fitted on 2.*got \(24, 20, 2\)"):
        classifier.predict(on_disk(X).transpose(0, 2, 1))
    with pytest.raises(ValueError, match="all of its values are missing"):
        small().fit(on_disk(X * np.nan), y)
    X[11] = np.nan
    with pytest.warns(UserWarning, match="1 series of X have no observed value.*position 11"):
        classifier.predict(on_disk(X))
    X[17, 1, 4] = np.inf
    with pytest.raises(ValueError, match="infinity, first in series 17, channel 1"):
        classifier.predict(on_disk(X))


def test_a_large_file_is_never_copied_whole(small, rng, on_disk, monkeypatch):
    monkeypatch.setattr(stored, "_PIECE_VALUES", 2**15)
    y = np.arange(1100) % 2
    X = on_disk(rng.standard_normal((1100, 8, 1000), np.float32) + 0.3 * y[:, None, None])
    classifier = small(max_epochs=1, max_steps=10, batch_size=8).fit(np.array(X[:4]), y[:4])
    assert peak_bytes(lambda: classifier.fit(X, y).predict(X)) < X.nbytes / 3
    assert classifier.score(X[:50], y[:50]) > 0.9


@pytest.mark.exhaustive
def test_images_in_a_file_are_never_copied_whole(rng, on_disk):
    X, y = on_disk(rng.random((4400, 64, 64), np.float32)), np.arange(4400) % 2
    classifier = NeuralDEImageClassifier(conv_channels=(1, 1), max_epochs=1, crop=0, device="cpu")
    classifier.fit(X[:4], y[:4])
    assert peak_bytes(lambda: classifier.fit(X, y)) < X.nbytes / 2
