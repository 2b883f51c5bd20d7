"""Show what the rules chose, and let a user choose otherwise.

A rule is a function in a ``rules.py``. Its name is that of its choice, and the first paragraph of
its docstring is the reason that a user reads.
"""

import inspect
import math
import textwrap
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import ParamSpec

import numpy as np

_Arguments = ParamSpec("_Arguments")
Choices = dict[Callable[..., object], object]
"""Each rule, with what it chose, or None where it had no say."""


class Preprocessing(dict[str, object]):
    """The choices of a fit, which print with their reasons."""

    def __init__(self, choices: Choices) -> None:
        super().__init__({rule.__name__: x for rule, x in choices.items() if x is not None})
        self._reasons = {x.__name__: (inspect.getdoc(x) or "").split("\n\n")[0] for x in choices}

    def __repr__(self) -> str:
        reasons = {name: textwrap.indent(self._reasons.get(name, ""), "    ") for name in self}
        return "\n".join(f"{name} = {value!r}\n{reasons[name]}" for name, value in self.items())


class Overrides:
    """Applies rules, but for those that the ``preprocessing`` parameter has an answer to."""

    def __init__(
        self,
        given: Mapping[str, object] | None = None,
        labels: Sequence[Hashable] = (),
        rules: Sequence[Callable[..., object]] = (),
    ) -> None:
        self._given, self.labels = given or {}, labels
        names = [rule.__name__ for rule in rules]
        if unknown := [name for name in self._given if name not in names]:
            raise ValueError(
                f"preprocessing has the keys {unknown}, but this model takes {names}. Any other "
                "entry of preprocessing_ is set by the parameter of its name."
            )

    def has(self, rule: Callable[..., object]) -> bool:
        """Whether the user has made that choice."""
        return rule.__name__ in self._given

    def flag(
        self, rule: Callable[_Arguments, bool], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> bool:
        """A choice for the whole model."""
        if not self.has(rule):
            return rule(*args, **kwargs)
        if not isinstance(value := self._given[rule.__name__], bool | np.bool_):
            raise self._bad_value(rule, "True or False")
        return bool(value)

    def number(
        self, rule: Callable[_Arguments, float], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> float:
        """A choice of a length of time."""
        if not self.has(rule):
            return rule(*args, **kwargs)
        value = self._given[rule.__name__]
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise self._bad_value(rule, "a number > 0")
        return float(value)

    def channel(
        self,
        n: int,
        rule: Callable[_Arguments, bool],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> bool:
        """A choice for channel `n`. The user gives a list of channels, or one answer for all."""
        value = self._given.get(rule.__name__)
        if not self.has(rule) or isinstance(value, bool | np.bool_):
            return self.flag(rule, *args, **kwargs)
        if not isinstance(value, list | tuple) or any(x not in self.labels for x in value):
            raise self._bad_value(rule, f"True, False or a list of the channels {self.labels}")
        return self.labels[n] in value

    def check(self, choices: Choices) -> None:
        """Refuse a fit that could not do as the user asked."""
        made = Preprocessing(choices)
        for name, wanted in self._given.items():
            if not _agree(wanted, found := made.get(name)):
                raise ValueError(
                    f"preprocessing asks for {name}={wanted!r}, but these data and parameters "
                    f"allow only {found!r}. Leave that key out."
                )

    def _bad_value(self, rule: Callable[..., object], expected: str) -> ValueError:
        name = rule.__name__
        return ValueError(f"preprocessing[{name!r}] must be {expected}; got {self._given[name]!r}.")


def _agree(wanted: object, found: object) -> bool:
    if isinstance(wanted, bool | np.bool_):
        return bool(wanted) == bool(found)
    if isinstance(wanted, list | tuple) and isinstance(found, list):
        return set(wanted) == set(found)
    return isinstance(wanted, Real) and isinstance(found, float) and math.isclose(wanted, found)
