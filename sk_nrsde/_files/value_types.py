"""Values of Python, numpy and pandas that JSON lacks, each as simpler ones."""

import datetime
import decimal
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class ValueType(NamedTuple):
    """A type, how to take a value of it apart, and how to put the parts together."""

    type: Any
    parts: Callable[[Any], list[object]]
    build: Callable[..., object]


def _array_parts(array: np.ndarray) -> list[object]:
    items = array.view(np.int64) if array.dtype.kind in "mM" else array.ravel().tolist()
    return [array.dtype.str, list(array.shape), items]


def _array(dtype: str, shape: list[int], items: Any) -> np.ndarray:
    return np.fromiter(np.ravel(items) if dtype[1] in "mM" else items, dtype).reshape(shape)


def _datetimes(utc: np.ndarray, zone: object, step: object, name: object) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(utc, name=name)
    return pd.DatetimeIndex(times.tz_localize("UTC").tz_convert(zone) if zone else times, freq=step)


def _zone_parts(zone: datetime.tzinfo) -> list[object]:
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # zoneinfo's, or pytz's
    if name is None and zone.utcoffset(None) is None:
        raise TypeError
    return [name or zone.utcoffset(None)]


def _offset_parts(offset: pd.DateOffset) -> list[object]:
    if getattr(pd.offsets, type(offset).__name__, None) is not type(offset):
        raise TypeError
    # The calendar is made from the other settings.
    settings = {name: value for name, value in offset.kwds.items() if name != "calendar"}
    return [type(offset).__name__, offset.n, offset.normalize, settings]


def _offset(name: str, n: int, normalize: bool, settings: dict[str, object]) -> pd.DateOffset:
    cls = getattr(pd.offsets, name)
    if not issubclass(cls, pd.offsets.BaseOffset):
        raise TypeError(f"{name!r} is no offset")
    return cls(n, normalize=normalize, **settings)


def _bit_generator(state: dict[str, Any]) -> Any:
    bits = {name: getattr(np.random, name) for name in _BIT_GENERATORS}[state["bit_generator"]]()
    bits.state = state
    return bits


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    generator = np.random.RandomState(_bit_generator(state))
    generator.set_state(state)
    return generator


def _generator(state: dict[str, Any], seed: dict[str, Any] | None) -> np.random.Generator:
    # A fit spawns its streams from the seed sequence, which the state does not hold.
    bits = type(_bit_generator(state))(seed and np.random.SeedSequence(**seed))
    bits.state = state
    return np.random.Generator(bits)


def _iso(cls: Any) -> ValueType:
    return ValueType(cls, lambda x: [x.isoformat()], cls.fromisoformat)


def _text(cls: Any) -> ValueType:
    return ValueType(cls, lambda x: [str(x)], cls)


# The first that a value is an instance of serves.
VALUE_TYPES: dict[str, ValueType] = {
    "scalar": ValueType(np.generic, lambda x: [np.array([x])], lambda x: x[0]),
    "array of items": ValueType(np.ndarray, _array_parts, _array),
    "float": _text(float),
    "tuple": ValueType(tuple, list, lambda *items: items),
    "range": ValueType(range, lambda x: [x.start, x.stop, x.step], range),
    "mapping": ValueType(Mapping, lambda x: [list(item) for item in x.items()], lambda *x: dict(x)),
    "bytes": ValueType(bytes, lambda x: [x.hex()], bytes.fromhex),
    "decimal": _text(decimal.Decimal),
    "uuid": _text(uuid.UUID),
    "device": _text(torch.device),
    "tensor": ValueType(torch.Tensor, lambda x: [x.numpy(force=True)], torch.from_numpy),
    "generator": ValueType(
        np.random.Generator,
        lambda x: [x.bit_generator.state, getattr(x.bit_generator.seed_seq, "state", None)],
        _generator,
    ),
    "random state": ValueType(
        np.random.RandomState, lambda x: [x.get_state(legacy=False)], _random_state
    ),
    "missing time": ValueType(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "missing": ValueType(type(pd.NA), lambda _: [], lambda: pd.NA),
    "timestamp": ValueType(pd.Timestamp, lambda x: [pd.DatetimeIndex([x])], lambda x: x[0]),
    "timedelta": ValueType(pd.Timedelta, lambda x: [x.to_timedelta64()], pd.Timedelta),
    "period": ValueType(pd.Period, lambda x: [pd.PeriodIndex([x])], lambda x: x[0]),
    "interval": ValueType(pd.Interval, lambda x: [x.left, x.right, x.closed], pd.Interval),
    "offset": ValueType(pd.offsets.BaseOffset, _offset_parts, _offset),
    "datetime": _iso(datetime.datetime),
    "date": _iso(datetime.date),
    "time": _iso(datetime.time),
    "duration": ValueType(
        datetime.timedelta, lambda x: [x.days, x.seconds, x.microseconds], datetime.timedelta
    ),
    "zone": ValueType(
        datetime.tzinfo,
        _zone_parts,
        lambda x: zoneinfo.ZoneInfo(x) if isinstance(x, str) else datetime.timezone(x),
    ),
    "multi-index": ValueType(
        pd.MultiIndex,
        lambda x: [x.get_level_values(n) for n in range(x.nlevels)],
        lambda *levels: pd.MultiIndex.from_arrays(levels),
    ),
    "range index": ValueType(
        pd.RangeIndex,
        lambda x: [range(x.start, x.stop, x.step), x.name],
        lambda values, name: pd.RangeIndex(values, name=name),
    ),
    "datetime index": ValueType(
        pd.DatetimeIndex, lambda x: [x.values, x.tz, x.freq, x.name], _datetimes
    ),
    "timedelta index": ValueType(
        pd.TimedeltaIndex,
        lambda x: [x.values, x.freq, x.name],
        lambda values, step, name: pd.TimedeltaIndex(values, freq=step, name=name),
    ),
    "period index": ValueType(
        pd.PeriodIndex,
        lambda x: [x.asi8, x.freq, x.name],
        lambda values, step, name: pd.PeriodIndex.from_ordinals(values, freq=step, name=name),
    ),
    "categorical index": ValueType(
        pd.CategoricalIndex,
        lambda x: [x.codes, x.categories, x.ordered, x.name],
        lambda *x: pd.CategoricalIndex(pd.Categorical.from_codes(*x[:3]), name=x[3]),
    ),
    "index": ValueType(
        pd.Index,
        lambda x: [x.to_numpy(), str(x.dtype), x.name],
        lambda values, dtype, name: pd.Index(values, dtype, name=name, tupleize_cols=False),
    ),
}
