"""A `y` of several columns, some of whose entries may be unknown."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer, r2_score, roc_auc_score

from sk_nrsde import from_long, load, save


@pytest.fixture
def X(rng):
    return rng.normal(size=(40, 2, 6))


@pytest.fixture
def labels(X):
    return pd.DataFrame(X.mean(axis=2) > 0, columns=["aki", "death"]).astype(int)


def test_named_scorers_work(whole, X, labels):
    model = whole(max_epochs=1).fit(X, labels)
    for name in ("f1_macro", "accuracy", "jaccard_samples", "average_precision"):
        assert get_scorer(name)(model, X, labels) > 0.5
    expected = roc_auc_score(labels, model.predict_proba(X).xs(1, axis=1, level=1))
    assert get_scorer("roc_auc")(model, X, labels) == expected
    assert not hasattr(model.fit(X, labels["aki"]), "decision_function")


@pytest.mark.parametrize("dtype", [float, "Int64", object])
def test_a_column_learns_from_its_known_labels_alone(small, X, labels, dtype):
    y = labels.astype(dtype)
    y.loc[:9, "aki"] = None
    model = small().fit(X, y, groups=np.arange(40) // 2)
    alone = small().fit(X[10:], labels["aki"][10:])
    assert_allclose(model.predict_proba(X)["aki"], alone.predict_proba(X))
    assert model.classes_[0].tolist() == [0, 1]
    is_right = model.predict(X).to_numpy() == labels.to_numpy()
    is_right[:10, 0] = True
    assert model.score(X, y) == is_right.all(axis=1).mean()


def test_a_regressor_takes_unknown_targets_and_is_saved_whole(whole, X, tmp_path):
    y = pd.DataFrame(X[:, :, -1], columns=["a", "b"])
    y.loc[:9, "b"] = np.nan
    save(whole(task="Regressor", max_epochs=1).fit(X, y), tmp_path / "model")
    model = load(tmp_path / "model")
    alone = whole(task="Regressor", max_epochs=1).fit(X[10:], y["b"][10:])
    mean, std = model.predict(X, return_std=True)
    assert_allclose([mean["b"], std["b"]], alone.predict(X, return_std=True))
    each = [r2_score(y["a"], mean["a"]), r2_score(y["b"][10:], mean["b"][10:])]
    assert_allclose(model.score(X, y[["b", "a"]], multioutput="raw_values"), each)
    assert model.score(X, y) == pytest.approx(np.mean(each))


def test_a_long_table_keeps_ids_that_lack_some_labels():
    table = pd.DataFrame({"id": [1, 2, 3], "t": 0, "x": 1.0})
    table = table.assign(aki=[0, None, 1], death=[1, 0, None])
    _, y = from_long(table, "id", "t", target=["aki", "death"])
    assert_array_equal(y.isna(), [[False, False], [True, False], [False, True]])
    with pytest.raises(ValueError, match="have no target, such as 2"):
        from_long(table.assign(death=[1, None, 0]), "id", "t", target=["aki", "death"])


def test_a_column_without_any_label_is_named(small, X, labels):
    with pytest.raises(ValueError, match="'death' of y is missing throughout"):
        small().fit(X, labels.assign(death=np.nan))


def test_a_warm_start_does_not_drop_a_joint_model_in_silence(small, X):
    y = X[:, :, -1].copy()
    model = small(task="Regressor", warm_start=True).fit(X, y)
    expected = model.predict(X)
    y[0, 0] = np.nan
    with pytest.raises(ValueError, match="from one model to a model for each column"):
        model.fit(X, y)
    assert_array_equal(model.predict(X), expected)
