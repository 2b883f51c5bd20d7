"""Write api.md from the docstrings. A test fails when the two differ.

python docs/generate_api.py
"""

import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import sk_nrsde
from sk_nrsde._base.parameters import constraint_of

MODULES = [
    "sk_nrsde.nn",
    "sk_nrsde.datasets",
    "sk_nrsde.metrics",
    "sk_nrsde.plotting",
    "sk_nrsde.inspection",
]
PUBLIC = {name: getattr(sk_nrsde, name) for name in sk_nrsde.__all__}
ESTIMATORS = {name: value for name, value in PUBLIC.items() if inspect.isclass(value)}
GROUPS = {
    "all": set(ESTIMATORS),
    "series classifiers": {x for x in ESTIMATORS if "Classifier" in x and "Image" not in x},
    "regressors": {x for x in ESTIMATORS if x.endswith("Regressor")},
    "forecasters": {x for x in ESTIMATORS if x.endswith("Forecaster")},
}
INTRODUCTION = """# API reference

This page is made from the docstrings by `docs/generate_api.py`. `help()` shows each one whole, \
with shapes and examples. The estimators also have the methods of their scikit-learn and sktime \
base classes.
"""


def one_line(text: str) -> str:
    return " ".join(text.split()).replace("``", "`").replace("|", r"\|")


def summary(item: Any) -> str:
    return one_line(inspect.getdoc(item).split("\n\n")[0])


def call(name: str, function: Any) -> str:
    parameters = inspect.signature(function).parameters.values()
    plain = [x.replace(annotation=x.empty) for x in parameters if x.name != "self"]
    return f"`{name}{inspect.Signature(plain)}`"


def own_methods(owner: type) -> Iterator[tuple[str, Any]]:
    for name, method in inspect.getmembers(owner, inspect.isroutine):
        if name[0] != "_" and method.__module__.startswith("sk_nrsde") and method.__doc__:
            yield name, method


def grouped(names: set[str]) -> list[str]:
    """The estimators, by their groups as far as those reach."""
    parts = []
    for group, members in GROUPS.items():
        if members <= names:
            parts, names = [*parts, group], names - members
    return parts + [f"`{name}`" for name in sorted(names)]


def described(names: set[str]) -> str:
    """Those or the others, whichever are fewer."""
    own, others = grouped(names), grouped(GROUPS["all"] - names)
    return "all but " + ", ".join(others) if 0 < len(others) < len(own) else ", ".join(own)


def table(title: str, columns: list[str], rows: list[tuple[str, ...]]) -> str:
    lines = [" | ".join(row) for row in [columns, *rows]]
    body = "".join(f"| {line} |\n" for line in lines[1:])
    return f"## {title}\n\n| {lines[0]} |\n{'|---' * len(columns)}|\n{body}"


def estimator_tables() -> Iterator[str]:
    parameters, methods = defaultdict(set), defaultdict(set)
    for name, estimator in ESTIMATORS.items():
        for field in dataclasses.fields(estimator):
            doc, allowed = field.metadata["doc"], constraint_of(field).text
            meaning = one_line(f"{doc} Takes {allowed}.")
            parameters[f"`{field.name}={field.default!r}`", meaning].add(name)
        for method_name, method in own_methods(estimator):
            if method_name not in ("check_is_fitted", "get_test_params", "reset"):
                methods[call(method_name, method), summary(method)].add(name)
    yield table(
        "Estimators", ["Name", "Job"], [(f"`{k}`", summary(x)) for k, x in ESTIMATORS.items()]
    )
    for title, entries in [("Parameter", parameters), ("Method", methods)]:
        rows = [(*key, described(names)) for key, names in sorted(entries.items())]
        yield table(f"{title}s", [title, "Meaning", "Estimators"], rows)


def calls_table(title: str, items: dict[str, Any]) -> str:
    rows = []
    for name, item in items.items():
        rows.append((call(name, item), summary(item)))
        for method_name, method in own_methods(item) if inspect.isclass(item) else ():
            if method_name != "extra_repr":
                rows.append((call(f"{name}.{method_name}", method), summary(method)))
    return table(title, ["Call", "Job"], rows)


def page() -> str:
    functions = {name: value for name, value in PUBLIC.items() if name not in ESTIMATORS}
    parts = [INTRODUCTION, *estimator_tables(), calls_table("Functions", functions)]
    for module in map(import_module, MODULES):
        items = {name: getattr(module, name) for name in module.__all__}
        callables = {name: item for name, item in items.items() if callable(item)}
        parts.append(calls_table(f"`{module.__name__}`", callables))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), "utf-8")
