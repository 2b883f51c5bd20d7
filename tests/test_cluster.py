import os

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.model_selection import GridSearchCV

from sk_nrsde import from_long


@pytest.mark.exhaustive  # `test_ecosystem.py` has the same with joblib's own processes.
def test_a_search_on_dask_gives_the_scores_of_a_local_one(small, ward, tmp_path):
    X, y = from_long(ward(40), "bed", "at", static=["age", "unit"], target="died")
    scoring = {"loss": "neg_log_loss", "process": lambda *_: os.getpid()}
    grid = {"p": [0.1, 0.3], "m": [5, 10]}
    search = GridSearchCV(
        small(), grid, scoring=scoring, refit="loss", cv=3, n_jobs=-1, error_score="raise"
    )
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 2, "threads_per_worker": 1, "local_directory": tmp_path}
    with (
        LocalCluster(processes=True, **on_loopback, **workers) as cluster,
        Client(cluster) as client,
    ):
        with joblib.parallel_config(backend="dask"):
            remote = search.fit(X, y).cv_results_
        processes = set(client.run(os.getpid).values())
    assert set(remote["split0_test_process"]) <= processes - {os.getpid()}
    local = search.set_params(n_jobs=1).fit(X, y).cv_results_
    np.testing.assert_array_equal(remote["mean_test_loss"], local["mean_test_loss"])
    assert len(set(local["mean_test_loss"])) == 4
