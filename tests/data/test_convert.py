import copy
import datetime

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sktime.datatypes import convert_to

from sk_nrsde._data.convert import to_panel

NAN = np.nan
# Two series of two channels. The first has a gap at time 2, and the second is shorter.
ARRAY = np.array([[[1, 2, NAN, 4], [5, NAN, NAN, 8]], [[3, 1, NAN, NAN], [0, 7, NAN, NAN]]])
VALUES = [[1, 5], [2, NAN], [4, 8], [3, 0], [1, 7]]
TIMES = np.array([0, 1, 3, 0, 1])


def frames(index=range(4)):
    return [pd.DataFrame(x.T, index=index, columns=["hr", "bp"]).dropna(how="all") for x in ARRAY]


def nested(series):
    return pd.DataFrame([{name: column.dropna() for name, column in x.items()} for x in series])


def multiindex(series):
    return pd.concat(series, keys=["b", "a"])


def boxed(items):
    array = np.empty(len(items), dtype=object)
    for n, item in enumerate(items):
        array[n] = item
    return array


def assert_is_the_panel(panel, unit=1):
    np.testing.assert_array_equal(panel.values, VALUES)
    np.testing.assert_allclose(panel.times, TIMES * unit, rtol=1e-12)
    assert panel.lengths.tolist() == [3, 2]


FORMS = {
    "array": lambda: ARRAY,
    "float32": lambda: ARRAY.astype(np.float32),
    "objects": lambda: np.where(np.isnan(ARRAY), None, ARRAY),
    "negative strides": lambda: ARRAY[..., ::-1].copy()[..., ::-1],
    "masked": lambda: np.ma.array(np.nan_to_num(ARRAY, nan=-999), mask=np.isnan(ARRAY)),
    "NaN at both ends": lambda: np.pad(ARRAY, [(0, 0), (0, 0), (2, 5)], constant_values=NAN),
    "tensor": lambda: torch.tensor(ARRAY, dtype=torch.bfloat16, requires_grad=True),
    "lists": lambda: ARRAY.tolist(),
    "list of arrays": lambda: [ARRAY[0], ARRAY[1, :, :2]],
    "tuple of tensors": lambda: tuple(torch.tensor(ARRAY)),
    "array of arrays": lambda: boxed([ARRAY[0], ARRAY[1, :, :2]]),
    "Series of arrays": lambda: pd.Series(boxed([ARRAY[0], ARRAY[1, :, :2]])),
    "frames": frames,
    "array of frames": lambda: boxed(frames()),
    "frames, columns swapped": lambda: [frames()[0], frames()[1][["bp", "hr"]]],
    "frames, unsorted": lambda: [frame[::-1] for frame in frames()],
    "frames, nullable": lambda: [frame.astype("Int64") for frame in frames()],
    "frames, Arrow": lambda: [frame.astype("float64[pyarrow]") for frame in frames()],
    "frames, text": lambda: [frame.astype("string") for frame in frames()],
    "nested by sktime": lambda: convert_to(ARRAY, "nested_univ"),
    "nested, own times per channel": lambda: nested(frames()),
    "nested, repeated row labels": lambda: nested(frames()).set_axis([7, 7]),
    "nested arrays": lambda: pd.DataFrame([{"hr": x[0], "bp": list(x[1])} for x in ARRAY]),
    "nested, as numpy": lambda: nested(frames()).to_numpy(),
    "multi-index by sktime": lambda: convert_to(ARRAY, "pd-multiindex"),
    "multi-index": lambda: multiindex(frames()),
    "multi-index, interleaved": lambda: multiindex(frames()).iloc[[2, 4, 0, 3, 1]],
    "hierarchical": lambda: pd.concat({"ward": multiindex(frames())}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_panel(form):
    assert_is_the_panel(to_panel(FORMS[form]()).panel)


HOURS = pd.date_range("2024-03-31", periods=4, freq="h", tz="UTC")
INDEXES = {
    "floats": (0.25 * np.arange(4) - 10, 0.25),
    "epoch seconds": (1.7e9 + np.arange(4), 1),
    "epoch nanoseconds": (1_700_000_000_000_000_001 + np.arange(4), 1),
    "int8 across its range": (np.array([-120, -40, 40, 120], dtype=np.int8), 80),
    "nullable": (pd.array(range(4), dtype="UInt8"), 1),
    "object numbers": (pd.Index(range(4), dtype=object), 1),
    "datetimes in s": (HOURS.tz_localize(None).as_unit("s"), 3600),
    "datetimes in ns": (HOURS.as_unit("ns"), 3600),
    "a change to summer time": (HOURS.tz_convert("Europe/Berlin"), 3600),
    "Arrow datetimes": (HOURS.tz_localize(None).astype("timestamp[us][pyarrow]"), 3600),
    "dates": ([datetime.date(2024, 1, day) for day in (1, 2, 3, 4)], 86400),
    "timedeltas": (pd.to_timedelta(range(4), unit="min"), 60),
    "periods": (pd.period_range("2024-01-01", periods=4, freq="D"), 86400),
}


@pytest.mark.parametrize("form", [list, nested, multiindex])
@pytest.mark.parametrize("kind", INDEXES)
def test_the_index_is_time(kind, form):
    index, unit = INDEXES[kind]
    assert_is_the_panel(to_panel(form(frames(index))).panel, unit)


def test_series_may_differ_in_zone_and_resolution():
    series = [frames(HOURS.as_unit("s"))[0], frames(HOURS.tz_convert("Asia/Tokyo"))[1]]
    assert_is_the_panel(to_panel(series).panel, 3600)


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        list,
        pd.DataFrame,
        lambda X: [np.array(X[0]), np.array(X[1][:2])],
        lambda X: [pd.Series(x, name=n) for n, x in enumerate(X)],
        lambda X: pd.Series([pd.Series(x) for x in X]),
        lambda X: pd.concat(dict(enumerate(map(pd.Series, X)))),
    ],
)
def test_univariate_forms(form):
    panel = to_panel(form([[1, NAN, 2], [3, 4, NAN]])).panel
    assert panel.values.tolist() == [[1], [2], [3], [4]]
    assert panel.times.tolist() == [0, 2, 0, 1]


def test_values_at_one_time_are_averaged():
    frame = pd.DataFrame([[1, NAN], [9, 9], [2, 5], [6, NAN]], index=[0, 1, 0, 0])
    assert to_panel([frame]).panel.values.tolist() == [[3, 5], [9, 9]]


def test_times_that_differ_by_rounding_are_one_time():
    X = pd.DataFrame({"a": [pd.Series([1, 2], [0, 0.3])], "b": [pd.Series([3, 4], [0, 0.1 + 0.2])]})
    assert to_panel(X).panel.values.tolist() == [[1, 3], [2, 4]]


def test_a_nested_cell_may_be_missing_or_empty():
    X = nested(frames(HOURS))
    X.iat[0, 1], X.iat[1, 0] = None, pd.Series([], dtype=float)
    expected = [[1, NAN], [2, NAN], [4, NAN], [NAN, 0], [NAN, 7]]
    np.testing.assert_array_equal(to_panel(X).panel.values, expected)


def test_a_series_with_no_observation_keeps_its_place():
    with pytest.warns(UserWarning, match="2 series of X have no observed value.*position 0"):
        panel = to_panel([np.array([NAN, NAN]), np.array([1.0, 2]), np.array([])]).panel
    assert panel.lengths.tolist() == [1, 2, 1]
    np.testing.assert_array_equal(panel.values[:, 0], [NAN, 1, 2, NAN])


def test_the_callers_data_is_not_changed():
    X = FORMS["frames, columns swapped"]()
    before = copy.deepcopy(X)
    to_panel(X)
    assert all(map(pd.DataFrame.equals, X, before))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([], "X is empty"),
        (np.empty((0, 2, 5)), "X is empty"),
        (np.empty((3, 2, 0)), "X is empty"),
        (pd.DataFrame(), "X is empty"),
        (nested(frames()).iloc[:0], "X is empty"),
        (multiindex(frames()).iloc[:0], "X is empty"),
        (np.full((3, 4), NAN), "all of its values are missing"),
        (np.ones(5), "Reshape your data"),
        (np.ones((2, 2, 2, 2)), r"shape \(2, 2, 2, 2\)"),
        (None, "X cannot be a NoneType"),
        ({"a": [1, 2]}, "X cannot be a dict"),
        (sparse.eye_array(3), "Sparse input"),
        (np.ones((2, 3), complex), "Complex data"),
        ([x.replace(7, np.inf) for x in frames()], "infinity, first in series 1, channel 'bp'"),
        ([np.ones((5, 2)), np.ones((9, 2))], r"X\[1\] is \(9, 2\).*x\.T"),
        ([[[1, 2], [3]]], r"channels of X\[0\] differ in length"),
        ([ARRAY[0], frames()[1]], "mixes arrays"),
        ([frames()[0], frames()[1][["hr"]]], r"X\[1\] has \['hr'\]"),
        ([x.assign(bp="high") for x in frames()], r"column 'bp' of X\[0\].*'high'"),
        ([x.reset_index() for x in frames(HOURS)], "times in column 'index'.*set_index"),
        (frames(list("wxyz")), "'w' cannot be read as a time.*pd.to_datetime"),
        ([frames()[0], frames(HOURS)[1]], "must be all numbers"),
        (frames([0, NAN, 2, 3]), "time is missing"),
        (frames(HOURS.insert(0, pd.NaT)[:4]), "time is missing"),
        (nested(frames()).assign(age=[30, 40]), "row 0, column 'age'"),
        (pd.concat(frames(), keys=["a", None]), "no series id"),
    ],
)
def test_bad_input_is_refused_with_its_cause(X, message):
    with pytest.raises(ValueError, match=message):
        to_panel(X)


def read_like(X, training):
    return to_panel(X, to_panel(training).layout, "Model").panel


def test_channels_are_matched_by_name():
    assert_is_the_panel(read_like(nested(frames())[["bp", "hr"]], frames()))
    with pytest.raises(ValueError, match=r"\('hr', 'temp'\), but Model was fitted on \('hr', 'bp'"):
        read_like([x.rename(columns={"bp": "temp"}) for x in frames()], frames())


def test_channels_without_chosen_names_are_matched_by_position():
    assert_is_the_panel(read_like(ARRAY, frames()))
    assert_is_the_panel(read_like(frames(), convert_to(ARRAY, "nested_univ")))


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (ARRAY.transpose(0, 2, 1), r"4 channels, but Model was fitted on 2.*transpose\(0, 2, 1\)"),
        ([x.T for x in ARRAY], r"4 channels.*x\.T"),
        (ARRAY[0], r"1 channels.*X\[None\]"),
        ([x[["hr"]] for x in frames()], r"1 channels.*needs \('hr', 'bp'\)"),
        (frames(HOURS), "times of X are datetimes.*fitted on plain numbers"),
    ],
)
def test_input_unlike_the_training_input_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        read_like(X, frames())


def test_a_table_keeps_its_columns_apart_from_padding():
    table = pd.DataFrame([[1.0, 2, 3]], columns=["mon", "tue", "wed"])
    for same in (table[["wed", "mon", "tue"]], table.assign(thu=NAN)):
        assert read_like(same, table).values.ravel().tolist() == [1, 2, 3]
    for other in (np.ones((1, 2)), np.ones((1, 4))):
        with pytest.raises(ValueError, match="expecting 3 features"):
            read_like(other, table)
        assert len(read_like(other[:, None], table)) == 1
        assert len(read_like(other, [[1, 2, 3], [1, 2, NAN]])) == 1
