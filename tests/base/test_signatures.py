"""What a type checker, an editor and a reader see of the estimators."""

import dataclasses
import inspect
from collections import Counter
from pathlib import Path

import pytest

import sk_nrsde
from sk_nrsde._base.parameters import constraint_of
from sk_nrsde._supervised.series.series_encoder import FIELD_INPUTS
from sk_nrsde.nn._engines import ENGINES
from sk_nrsde.nn.paths import INTERPOLATIONS
from sk_nrsde.nn.readouts import READOUTS
from sk_nrsde.nn.regularizers import REGULARIZERS
from sk_nrsde.nn.sde_fields import KINDS
from sk_nrsde.nn.solvers import SDE_SOLVERS, SOLVERS

ESTIMATORS = [getattr(sk_nrsde, name) for name in sk_nrsde.__all__ if name[0].isupper()]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_signature_has_every_parameter(estimator):
    assert inspect.signature(estimator).parameters.keys() == estimator().get_params().keys()


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("dropout", REGULARIZERS),
        ("engine", ["auto", *ENGINES]),
        ("field_input", ["auto", *FIELD_INPUTS]),
        ("interpolation", INTERPOLATIONS),
        ("kind", [*KINDS, "general"]),
        ("readout", READOUTS),
        ("solver", [*SOLVERS, *SDE_SOLVERS]),
    ],
)
def test_a_parameters_type_has_the_words_that_the_package_implements(name, table):
    fields = {x.name: x for x in dataclasses.fields(sk_nrsde.NeuralSDEClassifier)}
    assert set(constraint_of(fields[name]).text.split("'")[1::2]) == set(table) - {None}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_estimator_has_few_classes_above_it(estimator):
    assert sum(cls.__module__.startswith("sk_nrsde") for cls in estimator.__mro__) <= 8


def test_no_two_modules_share_a_name():
    names = Counter(x.stem.lstrip("_") for x in Path(sk_nrsde.__file__).parent.rglob("*.py"))
    assert {name for name, count in names.items() if count > 1} == {"init__", "rules"}
