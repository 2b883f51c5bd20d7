"""Times that read well, and may still mean something else."""

import warnings

import numpy as np
import pandas as pd
from numpy import ndarray

# The digits of a number that is a date, and the text that pandas needs after them.
_DATES = {"%Y%m%d": 8, "%Y%m%d%H": 10, "%Y%m%d%H%M": 12, "%Y%m%d%H%M%S": 14}
# Counts fit these by chance more often.
_SHORT_FORMS = {
    "%Y%m": 6,
    "%G%V": 6,
    "%Y%j": 7,
    "%YQ": 5,
    "%y%m%d": 6,
    "%d%m%Y": 8,
    "%m%d%Y": 8,
    "%H%M": 4,
    "%H%M%S": 6,
}
_YEARS = 1900, 2099
_FIRST_LOOK = 200
_LEAST_ENDINGS = 6  # So many counts all end below 60 in under one case of twenty.
_HOUR = pd.Timedelta(hours=1)


def check_numbers(times: pd.Index, where: str, is_new: bool = True) -> None:
    """Notice integers that spell dates or clock times: 20240201 is 70 steps after 20240131.

    Unless the data are `is_new` to a model, which has accepted their like, it only warns of dates.
    """
    if isinstance(times, pd.RangeIndex) or times.dtype.kind not in "fiu":
        return
    if not (is_new or (len(times) and times.max() >= 10**7)):
        return
    numbers = _whole_numbers(times)
    if numbers is None:
        return
    for form, digits in (_DATES | _SHORT_FORMS if is_new else _DATES).items():
        spelled = _spelled(numbers, form, digits)
        if spelled is None:
            continue
        gaps = np.diff(np.sort(numbers))
        true_gaps = np.diff(spelled[numbers.argsort()].to_numpy())
        # Months differ in length by a tenth.
        is_even = np.allclose(true_gaps / true_gaps[0], gaps / gaps[0], rtol=0.15)
        if is_even and (form != "%Y%m%d" or np.ptp(numbers // 100) == 0):
            return
        if form in _DATES or _is_likely(form, numbers, gaps, true_gaps):
            kind = "clock times" if form.startswith("%H") else "dates"
            message = (
                f"In {where} {numbers[0]} and all other times look like {kind} of the form {form}, "
                "whose gaps and order differ from those of the numbers. Convert them with "
                "pd.to_datetime(..., format=), or if they are counts, subtract the least."
            )
            if form in _DATES and is_new:
                raise ValueError(message)
            return warnings.warn(message, stacklevel=2)


def check_horizon(cutoff: pd.Index, labels: pd.Index) -> None:
    """Notice a horizon that counts on past the end of a month, as from 20240131 to 20240132."""
    if cutoff.dtype.kind not in "iu" or labels.dtype.kind not in "iu":
        return
    for form, digits in (_DATES | {"%Y%m": 6}).items():
        before = _spelled(cutoff.to_numpy(), form, digits)
        after = _spelled(labels.to_numpy(), form, digits)
        if before is not None and after is None:
            return warnings.warn(
                f"The last time, {cutoff[0]}, looks like a date, but the horizon counts on to "
                f"{labels[-1]}. If so, convert them with pd.to_datetime(..., format={form!r}).",
                stacklevel=2,
            )


def _whole_numbers(times: pd.Index) -> ndarray | None:
    """The distinct ones in order of appearance, if there are several, and all are of that kind."""
    numbers = times.dropna().unique().to_numpy()
    if len(numbers) < 2 or numbers.min() < 0 or not numbers.max() < 10**14 or (numbers % 1).any():
        return None
    return numbers.astype(np.int64)


def _spelled(numbers: ndarray, form: str, digits: int) -> pd.DatetimeIndex | None:
    """The times that all `numbers` spell in that `form`, if they do."""
    fewest = 0 if form.startswith("%H") else 10 ** (digits - 2)
    if not (numbers.min() >= fewest and 10 ** (digits - 2) <= numbers.max() < 10**digits):
        return None
    if (
        len(numbers) > _FIRST_LOOK
        and _spelled(np.sort(numbers)[-_FIRST_LOOK:], form, digits) is None
    ):
        return None
    text = pd.Index(numbers.astype(str)).str.zfill(digits)
    if form == "%YQ":
        months = {"1": "01", "2": "04", "3": "07", "4": "10"}
        text = text.str[:4] + text.str[4].map(lambda x: months.get(x, "00"))
        form = "%Y%m"
    text, form = (text + "1", form + "%u") if form == "%G%V" else (text, form)
    times = pd.to_datetime(text, format=form, errors="coerce")
    if times.hasnans or not _YEARS[0] <= times.year.min() <= times.year.max() <= _YEARS[1]:
        return None
    # A parser takes one digit where two are no month, and lets a minute have 62 seconds.
    return times if (times[:_FIRST_LOOK].strftime(form) == text[:_FIRST_LOOK]).all() else None


def _is_likely(form: str, numbers: ndarray, gaps: ndarray, true_gaps: ndarray) -> bool:
    """Whether there is more reason than chance for the short `form`."""
    kinds = len(np.unique((gaps / np.abs(gaps).min()).round(2)))
    true_kinds = len(np.unique((true_gaps / np.abs(true_gaps).min()).round(2)))
    if kinds == 1 and len(gaps) > 1:
        return False
    if not form.startswith("%H"):
        return True
    starts_late = numbers[0] >= 100 and kinds >= true_kinds and len(numbers) > 2
    spans_midnight = len(numbers) > 2 and true_gaps.max() > 0.8 * 24 * _HOUR
    is_no_chance = len(np.unique(numbers % 100)) >= _LEAST_ENDINGS
    return true_kinds < kinds or starts_late or spans_midnight or is_no_chance


def check_clock(written: pd.Index, times: pd.Index, runs: ndarray, where: str) -> None:
    """Notice clock times that start again, as at midnight, and so would sort into a wrong order.

    `times` were read from `written`, and `runs` numbers the rows that belong together.
    """
    if times.dtype.kind == "M" and times.max() - times.min() < 24 * _HOUR:
        since = times - times.min().normalize()  # pandas gives a bare clock time a date.
        periods = [24] * (times.max().date() == times.min().date())
    elif times.dtype.kind == "m" and written.dtype.kind != "m":
        since = times
        periods = [12] * (times.min() >= _HOUR) + [24, 60]
    else:
        return
    hours = pd.Series(since / _HOUR)
    period = next((x for x in periods if hours.max() < x + (x == 12)), None)
    if period is None or hours.min() < 0:
        return
    by_run = hours.dropna().groupby(runs[hours.notna()])
    steps = by_run.diff().dropna()
    wraps = steps < -period / 2
    is_backward = (steps % period) > period / 2
    if not (wraps.any() and is_backward.mean() <= 0.1):
        if times.dtype.kind == "M":
            return
        # Rows in any order: nothing but a short stretch on each side of the turn.
        ordered = hours.sort_values()
        steps = ordered.groupby(runs[ordered.index]).diff().dropna()
        wraps = steps > 0.8 * period
        if period == 12 or wraps.sum() < max(by_run.ngroups / 20, 1):
            return
    turn = {12: "one o'clock", 24: "midnight", 60: "the hour"}[period]
    warnings.warn(
        f"In {where} the times seem to be of a clock that passes {turn}, near "
        f"{str(written[wraps.idxmax()])!r}. They are read as hours and minutes since one start, so "
        "their order would be wrong. Add the date, or if they are durations, convert them with "
        "pd.to_timedelta.",
        stacklevel=2,
    )
