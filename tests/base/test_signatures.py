"""What a type checker, an editor and a reader see of the estimators."""

import dataclasses
import inspect
import typing
from collections import Counter
from pathlib import Path

import pytest

import sk_nrsde

ESTIMATORS = [getattr(sk_nrsde, name) for name in sk_nrsde.__all__ if name[0].isupper()]


def words(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return set(typing.get_args(annotation))
    return {word for part in typing.get_args(annotation) for word in words(part)}


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_parameters_type_has_the_words_that_it_takes(estimator):
    assert inspect.signature(estimator).parameters.keys() == estimator().get_params().keys()
    for field in dataclasses.fields(estimator):
        taken = set(field.metadata["constraint"].text.split("'")[1::2])
        # A device has a number, and an ODE shares the type of its solver with the SDEs.
        if field.name == "solver":
            assert taken <= words(field.type)
        elif field.name != "device":
            assert taken == words(field.type), field.name


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_an_estimator_has_few_classes_above_it(estimator):
    assert sum(cls.__module__.startswith("sk_nrsde") for cls in estimator.__mro__) <= 8


def test_no_two_modules_share_a_name():
    names = Counter(x.stem.lstrip("_") for x in Path(sk_nrsde.__file__).parent.rglob("*.py"))
    assert {name for name, count in names.items() if count > 1} == {"init__", "rules"}
