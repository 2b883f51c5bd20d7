"""The size beyond which a job is refused, before it takes the memory."""

import math
import os

_VARIABLE = "SK_NRSDE_MEMORY_LIMIT_GB"
_DEFAULT_GB = 8.0
_MOST_CHUNK_BYTES = 2**28


def _limit_gb() -> float:
    text = os.environ.get(_VARIABLE) or str(_DEFAULT_GB)
    try:
        limit = float(text)
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise ValueError(f"{_VARIABLE} must be a number > 0; got {text!r}.")
    return limit


def chunk_bytes() -> float:
    """The memory for one piece of a job that is done in pieces."""
    return min(1e9 * _limit_gb() / 2, _MOST_CHUNK_BYTES)


def check_size(n_bytes: float, job: str, remedy: str) -> None:
    """Raise ValueError if `job` needs more than the limit."""
    limit = _limit_gb()
    if n_bytes > 1e9 * limit:
        raise ValueError(
            f"{job} would take {n_bytes / 1e9:,.1f} GB, and the limit is {limit:g} GB. {remedy}, "
            f"or raise the limit with the environment variable {_VARIABLE}."
        )
