"""Show how far a fit is, in the stages that are no epochs of a network."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm.auto import tqdm

_IS_SHOWN: ContextVar[bool] = ContextVar("progress is shown", default=False)
_COUNTER: ContextVar[tqdm | None] = ContextVar("progress counter", default=None)


@contextmanager
def progress_shown(is_shown: bool) -> Iterator[None]:
    """Show the stages of the body, or hide them."""
    token = _IS_SHOWN.set(is_shown)
    try:
        yield
    finally:
        _IS_SHOWN.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Show a line with the `name`, the time, and the steps that the body counts by `advance`."""
    if not _IS_SHOWN.get():
        yield
        return
    with tqdm(desc=name, bar_format="{desc}: {n} steps [{elapsed}]") as counter:
        token = _COUNTER.set(counter)
        try:
            yield
        finally:
            _COUNTER.reset(token)


def advance() -> None:
    """Count a step of the stage that is shown, if there is one."""
    counter = _COUNTER.get()
    if counter is not None:
        counter.update()
