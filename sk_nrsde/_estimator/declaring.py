"""Declare a parameter once: its default, the values it takes, and its documentation."""

import dataclasses
import inspect
import math
import re
import textwrap
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

_Class = TypeVar("_Class", bound=type)


class Rule(NamedTuple):
    """A set of allowed values, and the words for it."""

    allows: Callable[[Any], bool]
    text: str

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(lambda x: self.allows(x) or other.allows(x), f"{self.text} or {other.text}")


def is_real(value: Any) -> bool:
    """Whether `value` is a finite number. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def one_of(*options: str | None) -> Rule:
    """One of the given words, or None."""
    text = ", ".join(map(repr, options))
    return Rule(
        lambda x: (x is None or isinstance(x, str)) and x in options,
        text if len(options) == 1 else f"one of {text}",
    )


def integer(least: int) -> Rule:
    """An integer from `least` up."""
    return Rule(
        lambda x: is_real(x) and isinstance(x, Integral) and int(x) >= least,
        f"an integer >= {least}",
    )


POSITIVE = Rule(lambda x: is_real(x) and x > 0, "a number > 0")
NON_NEGATIVE = Rule(lambda x: is_real(x) and x >= 0, "a number >= 0")
SHARE = Rule(lambda x: is_real(x) and 0 <= x < 1, "a number in [0, 1)")
PROPER_SHARE = Rule(lambda x: is_real(x) and 0 < x < 1, "a number in (0, 1)")
BOOLEAN = Rule(lambda x: isinstance(x, bool | np.bool_), "True or False")


def parameter(default: Any, rule: Rule, doc: str) -> Any:
    """A dataclass field that `check_parameters` checks and `document_parameters` documents."""
    return dataclasses.field(default=default, metadata={"rule": rule, "doc": doc})


def redeclared(
    owner: type, name: str, default: Any = ..., *, rule: Rule | None = None, doc: str | None = None
) -> Any:
    """The parameter `name` of `owner`, with another default, rule or documentation."""
    field = next(field for field in dataclasses.fields(owner) if field.name == name)
    default = field.default if default is ... else default
    return parameter(default, rule or field.metadata["rule"], doc or field.metadata["doc"])


def check_parameters(estimator: Any, *names: str) -> None:
    """Raise ValueError at the first bad parameter among `names`, or among all."""
    for field in dataclasses.fields(estimator):
        rule, value = field.metadata["rule"], getattr(estimator, field.name)
        if (not names or field.name in names) and not rule.allows(value):
            raise ValueError(
                f"The {field.name!r} parameter of {type(estimator).__name__} must be {rule.text}; "
                f"got {field.name}={value!r}."
            )


def check_count(value: Any, name: str) -> None:
    """Refuse an argument that is not an integer from 1 up."""
    if not (rule := integer(1)).allows(value):
        raise ValueError(f"{name} must be {rule.text}; got {value!r}.")


def model_parameters(estimator: Any) -> dict[str, Any]:
    """The parameters on which a fitted model may depend, which `set_params` can change later."""
    others = ("callbacks", "class_weight", "device", "random_state")
    fields = dataclasses.fields(estimator)
    return {x.name: getattr(estimator, x.name) for x in fields if x.name not in others}


def check_same_architecture(estimator: Any, names: tuple[str, ...]) -> None:
    """Refuse a warm start if any of these parameters has changed since the fit."""
    if changed := [x for x in names if getattr(estimator, x) != estimator._fitted_with[x]]:
        raise ValueError(
            f"warm_start=True cannot go on from a model with another {' and '.join(changed)}. "
            "Restore the value, or set warm_start=False."
        )


def document_parameters(cls: _Class) -> _Class:
    """Fill in the class's docstring.

    ``{parameters}`` becomes a numpydoc entry for each parameter. Any other ``{name}`` becomes the
    class's ``_name_doc``, so that text which several estimators share is written once.
    """
    entries = []
    for field in dataclasses.fields(cls):
        doc = " ".join(field.metadata["doc"].split())
        entries.append(f"{field.name} : {field.metadata['rule'].text}, default={field.default!r}")
        entries.append(textwrap.indent(textwrap.fill(doc, 84), "    "))

    def section(match: re.Match[str]) -> str:
        if match[1] == "parameters":
            return "\n".join(entries)
        return inspect.cleandoc(getattr(cls, f"_{match[1]}_doc"))

    cls.__doc__ = re.sub(r"^{(\w+)}$", section, inspect.cleandoc(cls.__doc__ or ""), flags=re.M)
    return cls
