"""Large jobs do work in proportion to their size, or are refused."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sk_nrsde import ITDSampler, from_long
from sk_nrsde._kernels.cpu.solve import FusedSolve
from sk_nrsde._training import batches


@pytest.fixture
def solves(monkeypatch):
    """The steps times rows of each solve, padding included."""
    sizes, start = [], FusedSolve.__init__

    def counted(solve, form, given, *rest, **options):
        sizes.append(len(given.dx) * len(given.z0))
        start(solve, form, given, *rest, **options)

    monkeypatch.setattr(FusedSolve, "__init__", counted)
    return sizes


def test_a_hundred_thousand_short_series_are_solved_in_chunks(small, rng, solves):
    X = rng.normal(size=(100_000, 1, 3))
    y = X[:, 0, -1] > 0
    classifier = small(max_epochs=1, batch_size=512, n_mc=2, lr=0.03).fit(X, y)
    solves.clear()
    assert classifier.score(X, y) > 0.9
    assert sum(solves) == 100_000 * 2 * 2
    assert max(solves) < 20_000


def test_one_long_series_does_not_pad_the_others(small, rng, solves):
    X = [rng.normal(size=n) for n in [3001] + [11] * 31]
    classifier = small(max_steps=None, max_epochs=1, n_mc=1).fit(X, [0, 1] * 16)
    classifier.predict(X)
    # An epoch, the statistics of the head, and the prediction.
    assert sum(solves) < 3 * 1.5 * (3000 + 10 * 31)


@pytest.mark.parametrize("prefixes", [False, True])
def test_splitting_a_batch_by_length_changes_no_result(small, rng, monkeypatch, prefixes):
    X, y = [rng.normal(size=n) for n in [9, 300, *rng.integers(1, 9, 20), 60]], np.arange(23) % 3
    classifier = small(dropout=None, max_steps=None, max_epochs=2, interpolation="rectilinear")
    classifier.set_params(train_on_prefixes=prefixes)
    split = classifier.fit(X, y, np.arange(23) + 1).history_[:, "train_loss"]
    monkeypatch.setattr(batches, "_ROWS_A_SOLVE", np.inf)
    assert_allclose(classifier.fit(X, y, np.arange(23) + 1).history_[:, "train_loss"], split, 1e-4)


def test_times_that_no_two_series_share_add_no_steps(small, rng, solves):
    table = pd.DataFrame({"id": np.arange(1000) // 5, "t": rng.random(1000), "x": rng.random(1000)})
    X = from_long(table, "id", "t")
    classifier = small(max_epochs=1, n_mc=1).fit(X, np.arange(200) % 2)
    solves.clear()
    classifier.predict(X)
    assert sum(solves) == 200 * 4


def test_a_job_past_the_limit_is_refused_with_its_size(small, quick, waves, rng):
    X, y = waves()
    classifier, forecaster = small(max_epochs=1).fit(X, y), quick().fit(X)
    sampler = ITDSampler(max_epochs=1).fit(X[:, 0])
    rows = pd.DataFrame({"id": 0, "t": np.arange(10**6), "name": np.arange(10**6) % 1100, "x": 1})
    jobs = {
        "24 series, with 24,000,000,456 steps": lambda: classifier.set_params(
            step_size=1e-9, max_steps=None
        ).fit(X, y),
        "10,000,000,000 draws": lambda: classifier.sample_proba(X, 10**10),
        "10,000,000 solves": lambda: classifier.set_params(n_mc=10**7).predict(X),
        "samples of 480 values": lambda: forecaster.sample_paths(10, 10**9),
        "samples of 40 values": lambda: forecaster.sample(10**9),
        "samples of 20 values": lambda: sampler.sample(10**9),
        "1,000,000 times by 1,100 channels": lambda: small().fit(
            from_long(rows, "id", "t", "name", "x"), [0]
        ),
    }
    for size, job in jobs.items():
        with pytest.raises(ValueError, match=f"{size}.* GB, and the limit is 8 GB"):
            job()
    with pytest.raises(ValueError, match=r"prefixes.*limit.*rectilinear"):
        classifier.set_params(n_mc=1).predict_proba_path(
            [pd.DataFrame(rng.random((50_000, 2)), np.linspace(0, 19, 50_000))]
        )
    assert classifier.predict(X).shape == (24,)  # The refused fit has left the earlier one.


def test_the_limit_can_be_set(small, waves, monkeypatch):
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "0.0001")
    with pytest.raises(ValueError, match=r"limit is 0\.0001 GB"):
        small().fit(*waves())
    monkeypatch.setenv("SK_NRSDE_MEMORY_LIMIT_GB", "lots")
    with pytest.raises(ValueError, match="must be a number"):
        small().fit(*waves())
