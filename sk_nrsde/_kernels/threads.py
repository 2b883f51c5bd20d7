"""Run compiled calls side by side. They release the GIL, so plain threads are enough."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="sk_nrsde")


def run_each(task: Callable[[int], object], count: int, threads: int) -> None:
    """Call `task` with each number below `count`, on this thread and up to ``threads - 1`` more."""
    numbers = iter(range(count))

    def work() -> None:
        for number in numbers:
            task(number)

    others = [_helpers(os.getpid()).submit(work) for _ in range(min(threads, count) - 1)]
    try:
        work()
    finally:
        for other in others:
            if not other.cancel():  # One that has not woken up yet has nothing left to do.
                other.result()
