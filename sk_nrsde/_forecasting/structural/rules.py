"""The choices of the structural model that depend on the data."""

from sk_nrsde._base.choices import Choice

_WIDEST_POOL = 100  # in the units of the calmest series

CYCLES = Choice(
    "cycles",
    "These channels have a damped cycle, which is kept where it clearly raises the likelihood.",
)
SHARED_MODES = Choice(
    "shared_modes",
    "These channels share modes with others, as their surprises are alike and sharing pays.",
)


def pooled_level(distance: float, calmest: float) -> bool:
    """In these channels the series' levels lie close enough for a new one to borrow from them."""
    return bool(distance < _WIDEST_POOL * calmest)
