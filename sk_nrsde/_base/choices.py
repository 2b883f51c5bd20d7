"""Show the choices that depended on the data, and let a user choose otherwise.

A rule is a function in a ``rules.py``. Its name is that of its choice, and the first paragraph of
its docstring is the reason that a user reads. A choice that a search makes is a `Choice`.
"""

import inspect
import math
import textwrap
from collections.abc import Callable, Hashable, Mapping, Sequence
from numbers import Real
from typing import NamedTuple, ParamSpec, TypeAlias

import numpy as np

_Arguments = ParamSpec("_Arguments")


class Choice(NamedTuple):
    """A key of ``preprocessing_``, and the reason that is printed with it."""

    name: str
    reason: str


Rule: TypeAlias = Callable[..., object] | Choice
Choices = dict[Rule, object]
"""Each rule, with what it chose, or None where it had no say."""


def _as_choice(rule: Rule) -> Choice:
    if isinstance(rule, Choice):
        return rule
    return Choice(rule.__name__, (inspect.getdoc(rule) or "").split("\n\n")[0])


class Preprocessing(dict[str, object]):
    """The choices of a fit, which print with their reasons."""

    def __init__(self, choices: Choices) -> None:
        made = {_as_choice(rule): value for rule, value in choices.items() if value is not None}
        super().__init__({choice.name: value for choice, value in made.items()})
        self._reasons = {choice.name: choice.reason for choice in made}

    def __repr__(self) -> str:
        reasons = {name: textwrap.indent(self._reasons.get(name, ""), "    ") for name in self}
        return "\n".join(f"{name} = {value!r}\n{reasons[name]}" for name, value in self.items())


class Overrides:
    """Applies each rule, unless the ``preprocessing`` parameter has an answer to it."""

    def __init__(
        self,
        given: Mapping[str, object] | None = None,
        labels: Sequence[Hashable] = (),
        rules: Sequence[Rule] = (),
    ) -> None:
        self._given = given or {}
        self.labels = labels
        names = [_as_choice(rule).name for rule in rules]
        unknown = [name for name in self._given if name not in names]
        if unknown:
            raise ValueError(
                f"preprocessing has the keys {unknown}, but this model takes {names}. Any other "
                "entry of preprocessing_ is set by the parameter of its name, or is measured."
            )

    def flag(
        self, rule: Callable[_Arguments, bool], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> bool:
        """Make a choice for the whole model."""
        if rule.__name__ not in self._given:
            return rule(*args, **kwargs)
        value = self._given[rule.__name__]
        if not isinstance(value, bool | np.bool_):
            raise self._bad_value(rule.__name__, "True or False")
        return bool(value)

    def number(
        self, rule: Callable[_Arguments, float], *args: _Arguments.args, **kwargs: _Arguments.kwargs
    ) -> float:
        """Choose a length of time."""
        if rule.__name__ not in self._given:
            return rule(*args, **kwargs)
        value = self._given[rule.__name__]
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise self._bad_value(rule.__name__, "a number > 0")
        return float(value)

    def channel(
        self,
        n: int,
        rule: Callable[_Arguments, bool],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> bool:
        """Make a choice for channel `n`."""
        wanted = self.wanted(n, rule)
        return rule(*args, **kwargs) if wanted is None else wanted

    def wanted(self, n: int, rule: Rule) -> bool | None:
        """The user's choice for channel `n`, from a list of channels or one answer for all."""
        name = _as_choice(rule).name
        if name not in self._given:
            return None
        value = self._given[name]
        if isinstance(value, bool | np.bool_):
            return bool(value)
        if not isinstance(value, list | tuple) or any(x not in self.labels for x in value):
            raise self._bad_value(name, f"True, False or a list of the channels {self.labels}")
        return self.labels[n] in value

    def check(self, choices: Choices) -> None:
        """Refuse a fit that could not do as the user asked."""
        made = Preprocessing(choices)
        for name, wanted in self._given.items():
            found = made.get(name)
            if not _agree(wanted, found):
                raise ValueError(
                    f"preprocessing asks for {name}={wanted!r}, but these data and parameters "
                    f"allow only {found!r}. Leave that key out."
                )

    def _bad_value(self, name: str, expected: str) -> ValueError:
        return ValueError(f"preprocessing[{name!r}] must be {expected}; got {self._given[name]!r}.")


def _agree(wanted: object, found: object) -> bool:
    if isinstance(wanted, bool | np.bool_):
        return bool(wanted) == bool(found)
    if isinstance(wanted, list | tuple) and isinstance(found, list):
        return set(wanted) == set(found)
    return isinstance(wanted, Real) and isinstance(found, float) and math.isclose(wanted, found)
