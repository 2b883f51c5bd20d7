"""The files of every format so far open, and give the answers that they gave when written."""

import json
import pickle
import pkgutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sk_nrsde
from sk_nrsde._serialization.migrations import FORMAT
from tests.saved import hard_cases
from tests.saved.cases import FOLDER, answers, fitted, inputs

MODELS = (".safetensors", ".pickle")
FILES = sorted(x for x in FOLDER.glob("format-*/*") if x.suffix in MODELS)
HARD_FILES = sorted(x for x in FOLDER.glob("format-*/hard/*") if x.suffix in MODELS)
# What format 1's models read after they are opened, though no file holds it. Where a case is
# named, its answers show a change.
UNSAVED = {
    "_supervised.families._FEEDBACK": (0.1, "heavy-tailed-series"),
    "_preprocessing.series.series_encoder._WAVES": (8, None),
    "_forecasting.generative_families._MASKS_FOR_ESTIMATES": (512, None),
    "_preprocessing.history.grid._MOST_STEPS_IN_A_GAP": (1024, None),
    "_forecasting.simulation._GATE_COPIES": (16, None),
    "_forecasting.simulation._IMPORTANCE_SAMPLES": (64, None),
    "_forecasting.simulation._MOST_COPIES": (2000, None),
    "_preprocessing.history.residuals._LEAST_ROOM": (1.3862943611198906, None),
    "_preprocessing.history.log_transform._MOST_GROWTH": (200.0, None),
    "_kernels.cpu.prior_solve.LARGEST_SUM": (30.0, None),
    "_kernels.cpu.prior_solve.LEAST_SIZE": (0.05, None),
    "_kernels.cpu.prior_solve.MOST_LOG_SCALE": (7.0, None),
    "_kernels.cpu.prior_solve.SHORTEST_STEP": (0.001, None),
    "_kernels.cpu.seasonal_filter._OUTLIER": (3.0, None),
    "_preprocessing.series.shared_shapes._MOST_LOST_ROWS": (16, "late-shapes"),
    "_preprocessing.squashing._LARGEST": (700.0, None),
    "nn._generative.guide._REACHES": ((1, 3), None),
    "nn._generative.guide._TREND_REACHES": ((2, 6, 18), None),
    "nn._generative.memory.SIZE_TIMES": ((2.0, 8.0, 32.0), None),
    "nn._generative.memory.SUM_TIMES": ((0.5, 2.0, 6.0, 18.0), None),
    "nn._generative.ode._BLOCK": (12, "own-scales-ode"),
    "nn._generative.rotation._LONGEST": (6, None),
    "nn._generative.sde._MOST_STARTS": (128, "heavy-tailed-paths"),
    "nn.itd._LEAST_VARIANCE": (1e-4, "heavy-tailed-paths"),
    "nn.itd._MOST_LOG_SCALE": (4.0, "heavy-tailed-paths"),
    "nn.itd._MOST_SUMMED": (256, None),
    "nn.regularizers._JUMP_SHARE": (0.1, None),
}


def label(file):
    return file.relative_to(FOLDER).as_posix()


def opened(file):
    return pickle.loads(file.read_bytes()) if file.suffix == ".pickle" else sk_nrsde.load(file)


def assert_as_written(found, file):
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    # Another CPU rounds float32 differently.
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_every_format_is_kept_and_the_current_one_has_every_estimator():
    assert {x.parent.name for x in FILES} == {f"format-{n + 1}" for n in range(FORMAT)}
    names = {x.stem for x in (FOLDER / f"format-{FORMAT}").glob("*.safetensors")}
    assert names == {name for name in sk_nrsde.__all__ if name[0].isupper()}
    assert {x.stem for x in HARD_FILES} == set(hard_cases.CASES)


@pytest.mark.parametrize("file", FILES, ids=label)
@pytest.mark.filterwarnings("error")
def test_a_kept_file_gives_its_answers_and_can_be_trained_further(file):
    model = opened(file)
    assert_as_written(answers(model), file)
    if "warm_start" in model.get_params():
        model.set_params(warm_start=True, max_epochs=1).fit(*inputs(file.stem))
        assert len(model.history_) == 4


@pytest.mark.parametrize("file", HARD_FILES, ids=label)
def test_a_hard_file_gives_its_answers_also_when_saved_again_and_trained_further(file):
    model, case = opened(file), hard_cases.CASES[file.stem]
    assert_as_written(case.answers(model), file)
    assert_as_written(case.answers(pickle.loads(pickle.dumps(model))), file)
    epochs = len(model.history_)
    model.set_params(warm_start=True, max_epochs=1).fit(*case.inputs())
    assert len(model.history_) == epochs + 1


@pytest.mark.parametrize("name", UNSAVED)
def test_a_constant_that_old_models_read_keeps_its_value(name, monkeypatch):
    value, case = UNSAVED[name]
    assert pkgutil.resolve_name(f"sk_nrsde.{name}") == value, "Save it, and migrate format 1."
    if case:
        monkeypatch.setattr(f"sk_nrsde.{name}", 2 * value)
        file = FOLDER / "format-1" / "hard" / f"{case}.safetensors"
        found = hard_cases.CASES[case].answers(opened(file))
        with pytest.raises(AssertionError, match="Not equal to tolerance"):
            assert_as_written(found, file)


@pytest.mark.parametrize("file", [x for x in FILES if "format-1" in label(x)], ids=label)
def test_an_old_file_takes_no_parameter_from_todays_defaults(file, monkeypatch):
    defaults = json.loads((FOLDER / "format-1" / "defaults.json").read_text())[file.stem]
    cls = getattr(sk_nrsde, file.stem)
    added = cls().get_params().keys() - defaults.keys()
    assert defaults.keys() <= cls().get_params().keys()
    for name in added:
        monkeypatch.setattr(cls, name, "a later default")
    parameters = opened(file).get_params()
    old = {"latent_state": "channels", "memory": False, "point": "mean", "preprocessing": None}
    old |= {"distribution": "real", "bounds": None, "past_covariates": None}
    assert {name: parameters[name] for name in added} == {name: old[name] for name in added}


def test_the_first_releases_forecaster_can_still_be_fitted():
    model = fitted("LatentSDEForecaster", latent_state="channels")
    assert_as_written(answers(model), FOLDER / "format-1" / "LatentSDEForecaster.pickle")


def test_a_pickled_frame_of_from_long_opens():
    frame = pickle.loads((FOLDER / "format-1" / "from_long.frame").read_bytes())
    fresh = hard_cases.ward_frame()
    pd.testing.assert_frame_equal(frame[["age"]], fresh[["age"]], check_column_type=False)
    file = FOLDER / "format-1" / "hard" / "static-covariates.safetensors"
    assert_as_written(opened(file).predict(frame), file)


def test_a_classifier_of_several_columns_is_migrated_in_each():
    X = np.sin(np.arange(96.0).reshape(12, 1, 8) ** 2)
    y = pd.DataFrame({"a": np.arange(12) % 2, "b": np.arange(12) % 3})
    model = opened(file := FOLDER / "format-1" / "columns" / "two-columns.safetensors")
    assert_as_written(model.predict_proba(X[:2]), file)
    model.set_params(warm_start=True, max_epochs=1).fit(X, y)
    assert [len(x.history_) for x in model.classifiers_.iloc[0]] == [4, 4]
