"""The files of every format so far open, and give the answers that they gave when written."""

import json
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sk_nrsde
from sk_nrsde._files.migrations import FORMAT
from sk_nrsde._files.records import record
from tests.saved import edge_questions, hard_cases, neural_cases, rich_cases
from tests.saved.cases import FOLDER, answers, inputs

MODELS = (".safetensors", ".pickle")
FILES = sorted(x for x in FOLDER.glob("format-*/*") if x.suffix in MODELS)
HARD_FILES = sorted(x for x in FOLDER.glob("format-*/hard/*") if x.suffix in MODELS)
HARD_CASES = {
    "format-1": hard_cases.CASES,
    "format-2": rich_cases.CASES,
    "format-3": neural_cases.CASES,
}


def label(file):
    return file.relative_to(FOLDER).as_posix()


def opened(file):
    if file.suffix == ".safetensors":
        return sk_nrsde.load(file)
    return pickle.loads(file.read_bytes())


def case_of(file):
    return HARD_CASES[file.parent.parent.name][file.stem]


def assert_as_written(found, file):
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    # Another CPU rounds float32 differently.
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


def test_every_format_is_kept_and_the_current_one_has_every_estimator():
    assert {x.parent.name for x in FILES} == {f"format-{n + 1}" for n in range(FORMAT)}
    names = {x.stem for x in (FOLDER / f"format-{FORMAT}").glob("*.safetensors")}
    assert names == {name for name in sk_nrsde.__all__ if name[0].isupper()}
    for folder, cases in HARD_CASES.items():
        assert {x.stem for x in (FOLDER / folder / "hard").glob("*.safetensors")} == set(cases)


@pytest.mark.parametrize("file", FILES, ids=label)
@pytest.mark.filterwarnings("error")
def test_a_kept_file_gives_its_answers(file):
    assert_as_written(answers(opened(file)), file)


@pytest.mark.repeats("format-1/NeuralCDEClassifier.pickle", "format-1/LatentSDEForecaster.pickle")
@pytest.mark.parametrize("file", [x for x in FILES if "Transformer" not in x.stem], ids=label)
@pytest.mark.filterwarnings("error")
def test_a_kept_file_can_be_trained_further(file):
    model = opened(file).set_params(warm_start=True, max_epochs=1)
    assert len(model.fit(*inputs(file.stem)).history_) == 4


@pytest.mark.parametrize("file", HARD_FILES, ids=label)
def test_a_hard_file_gives_its_answers(file):
    assert_as_written(case_of(file).answers(opened(file)), file)


@pytest.mark.repeats("format-2/hard/regressors.pickle", "format-2/hard/survival.safetensors")
@pytest.mark.parametrize("file", HARD_FILES, ids=label)
def test_a_hard_file_can_be_saved_again_and_trained_further(file):
    case = case_of(file)
    model = pickle.loads(pickle.dumps(opened(file)))
    assert_as_written(case.answers(model), file)
    epochs = len(model.history_)
    model.set_params(warm_start=True, max_epochs=1).fit(*case.inputs())
    assert len(model.history_) == epochs + 1


@pytest.mark.parametrize("name", edge_questions.QUESTIONS)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_kept_file_gives_its_answers_to_unusual_input(name):
    expected = json.loads((FOLDER / "format-2" / "edge-answers.json").read_text())[name]
    found = edge_questions.answers(opened(FOLDER / f"{name}.safetensors"), name)
    assert_allclose(found, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("format-*/**/paused.stream")), ids=label)
def test_a_kept_stream_goes_on_where_it_was_also_when_pickled_again(file):
    assert_as_written(rich_cases.resumed(opened(file)), file)
    assert_as_written(rich_cases.resumed(pickle.loads(pickle.dumps(opened(file)))), file)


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
    old |= {"distribution": "real", "bounds": None, "past_covariates": None, "n_networks": 1}
    assert {name: parameters[name] for name in added} == {name: old[name] for name in added}


def test_a_pickled_frame_of_from_long_opens():
    frame = pickle.loads((FOLDER / "format-1" / "from_long.frame").read_bytes())
    fresh = hard_cases.ward_frame()
    pd.testing.assert_frame_equal(frame[["age"]], fresh[["age"]], check_column_type=False)
    file = FOLDER / "format-1" / "hard" / "static-covariates.safetensors"
    assert_as_written(opened(file).predict(frame), file)


def test_pickled_categories_events_and_labels_per_time_open():
    X, y = opened(FOLDER / "format-2" / "from_long.frame")
    fresh_X, fresh_y = rich_cases.ventilation_with_alarms()
    for name in ("pulse", "mode", "dose"):
        assert (X[name].array == fresh_X[name].array).all()
    assert (y.array == fresh_y.array).all()
    file = FOLDER / "format-2" / "hard" / "categories-and-events.safetensors"
    assert_as_written(opened(file).predict_proba(X).ravel(), file)


def test_pickled_starts_and_ends_open():
    X, y = opened(FOLDER / "format-3" / "from_long.frame")
    file = FOLDER / "format-3" / "hard" / "waits.safetensors"
    found = neural_cases.of_waits(opened(file), X, y)
    assert_as_written(np.concatenate([np.ravel(x) for x in found]), file)
    assert (y.array == neural_cases.stays()[1].array).all()


def test_a_kept_survival_stream_goes_on_where_it_was():
    file = FOLDER / "format-3" / "hard" / "survival.stream"
    assert_as_written(neural_cases.resumed(opened(file)), file)


def test_a_kept_file_without_a_history_gives_its_answers_once_it_has_one():
    model = sk_nrsde.load(FOLDER / "format-3" / "without-history.model")
    case = neural_cases.CASES["shocks-and-totals"]
    found = case.answers(model.update(*case.inputs()))
    assert_as_written(found, FOLDER / "format-3" / "hard" / "shocks-and-totals.safetensors")


def test_the_kept_files_of_the_blend_depend_on_the_neural_sde():
    for name in ("blend", "stepwise"):
        model = opened(FOLDER / "format-3" / "hard" / f"{name}.safetensors")
        assert pd.DataFrame(model.preprocessing_["neural_weights"]).max(axis=None) > 0.5


def test_a_classifier_of_several_columns_is_migrated_in_each():
    X = np.sin(np.arange(96.0).reshape(12, 1, 8) ** 2)
    y = pd.DataFrame({"a": np.arange(12) % 2, "b": np.arange(12) % 3})
    model = opened(file := FOLDER / "format-1" / "columns" / "two-columns.safetensors")
    assert_as_written(model.predict_proba(X[:2]), file)
    model.set_params(warm_start=True, max_epochs=1).fit(X, y)
    assert [len(x.history_) for x in model.classifiers_.iloc[0]] == [4, 4]


@pytest.mark.parametrize("file", sorted(FOLDER.glob("format-2/resaved/*")), ids=label)
def test_a_model_of_format_1_that_the_next_release_saved_again_gives_its_first_answers(file):
    found = hard_cases.CASES[file.stem].answers(opened(file))
    assert_as_written(found, FOLDER / "format-1" / "hard" / file.name)


def test_a_choice_that_is_gone_is_dropped_so_that_the_model_can_be_fitted_again():
    model = opened(FOLDER / "format-2" / "hard" / "first-releases-scale.safetensors")
    assert model.preprocessing is None
    X, y = hard_cases.long_gappy_series()
    assert len(model.set_params(max_epochs=1).fit(X, y).history_) == 1


def test_new_pickles_name_only_the_modules_that_never_move():
    stream = opened(FOLDER / "format-2" / "hard" / "paused.stream")
    pickled = pickle.dumps((stream, rich_cases.ventilation_with_alarms()))
    names = {x for _, x, _ in pickletools.genops(pickled) if str(x).startswith("sk_nrsde")}
    assert names == {
        f"sk_nrsde.{x}" for x in ("classification", "data.ragged", "_supervised.stream")
    }


def test_a_stored_survival_model_says_that_its_at_is_not_on_the_clock_of_x():
    model = opened(FOLDER / "format-2" / "hard" / "survival.safetensors")
    X = rich_cases.outcomes()[0].head(2)
    with pytest.warns(UserWarning, match="from an earlier release, so at counts from time_origin"):
        curves = model.predict_survival_function(X, [45, 60], at=10)
    with pytest.warns(UserWarning, match="earlier release"):
        incidences = model.predict_cumulative_incidence(X, [45, 60], at=10)
    assert_allclose(incidences[:, 0], 1 - curves, atol=1e-9)
    assert_allclose(model.predict_survival_function(X[:1], model.predict_time(X[:1])), 0.5)


def test_a_stream_of_a_newer_format_is_refused():
    stream = opened(FOLDER / "format-2" / "hard" / "paused.stream")
    with pytest.raises(ValueError, match="from a newer sk_nrsde"):
        stream.__setstate__(stream.__getstate__() | {"format": FORMAT + 1})


def test_two_classes_cannot_register_one_name():
    with pytest.raises(ValueError, match="belongs to Scaler"):
        record("scaler")(type("Another", (), {}))
