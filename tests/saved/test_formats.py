"""The files of every format so far open, and give the answers that they gave when written."""

import json
import pickle

import pytest
from numpy.testing import assert_allclose

import sk_nrsde
from sk_nrsde._estimator.saving.state import FORMAT
from tests.saved.cases import FOLDER, answers, inputs

FILES = sorted(x for x in FOLDER.glob("format-*/*") if x.suffix != ".json")


def test_every_format_is_kept_and_the_current_one_has_every_estimator():
    assert {x.parent.name for x in FILES} == {f"format-{n + 1}" for n in range(FORMAT)}
    names = {x.stem for x in (FOLDER / f"format-{FORMAT}").glob("*.safetensors")}
    assert names == {name for name in sk_nrsde.__all__ if name[0].isupper()}


@pytest.mark.parametrize("file", FILES, ids=lambda x: f"{x.parent.name}/{x.name}")
@pytest.mark.filterwarnings("error")
def test_a_kept_file_gives_its_answers_and_can_be_trained_further(file):
    model = pickle.loads(file.read_bytes()) if file.suffix == ".pickle" else sk_nrsde.load(file)
    expected = json.loads((file.parent / "answers.json").read_text())[file.stem]
    # Another CPU rounds float32 differently.
    assert_allclose(answers(model), expected, rtol=1e-4, atol=1e-5)
    model.set_params(warm_start=True, max_epochs=1).fit(*inputs(file.stem))
    assert len(model.history_) == 4
