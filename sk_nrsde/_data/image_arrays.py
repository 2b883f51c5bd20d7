"""Any array of images to (images, channels, height, width), read alike at fit and predict."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy import ndarray
from sklearn.utils import check_array

from sk_nrsde._data import rules
from sk_nrsde._data.tables.foreign import as_pandas, is_xarray
from sk_nrsde._data.tables.names import Names, reordering
from sk_nrsde._files.records import record


@dataclass(frozen=True)
class Images:
    """Pixels, as (images, channels, height, width), in the dtype that they came in."""

    pixels: ndarray

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, positions: ndarray) -> "Images":
        """The images at the given positions."""
        return Images(self.pixels[positions])


@record("image layout")
@dataclass(frozen=True)
class ImageLayout:
    """The size, axes and scale that later images must share with the training images."""

    shape: tuple[int, ...]  # (channels, height, width)
    channel_axis: int | None  # of a 4D array
    columns: Names | None
    n_features: int  # the columns of a flat table, or else the channels
    full_scale: int | None  # 1 or 255, where the values show it


def to_images(
    X: object, channel_axis: int | str, like: ImageLayout | None, owner: str
) -> tuple[Images, ImageLayout]:
    """Convert `X`. With `like`, refuse images of another size or scale."""
    X = X if is_xarray(X) else as_pandas(X)
    columns = tuple(X.columns) if isinstance(X, pd.DataFrame) else None
    if like and columns and like.columns and columns != like.columns:
        X = _in_column_order(X, like.columns, owner)
    array = _as_array(X)
    axis = None
    if array.ndim == 2:
        pixels = array.reshape(len(array), *_unflattened(array.shape[1], like, owner))
    elif array.ndim == 3:
        pixels = array[:, None]
    else:
        axis = _channel_axis(array.shape, channel_axis, like)
        pixels = np.moveaxis(array, axis, 1)
    n_features = array.shape[1] if array.ndim == 2 else pixels.shape[1]
    layout = ImageLayout(pixels.shape[1:], axis, columns, n_features, _full_scale(array))
    if like:
        _check_alike(layout, like, array.shape, owner)
    return Images(pixels), like or layout


def _in_column_order(X: pd.DataFrame, expected: Names, owner: str) -> pd.DataFrame:
    order = reordering(tuple(X.columns), expected)
    if order:
        return X.iloc[:, order]
    if len(X.columns) == len(expected) and all(isinstance(x, str) for x in (*X.columns, *expected)):
        unknown = [name for name in X.columns if name not in expected]
        raise ValueError(f"{owner} was not fitted on the columns {unknown[:3]}. Rename them.")
    return X


def _as_array(X: Any) -> ndarray:
    if hasattr(X, "detach"):
        X = (X.float() if X.is_floating_point() and X.itemsize < 4 else X).detach().cpu().numpy()
    if isinstance(X, pd.Series):  # A column of images.
        X = X.tolist()
    shapes = {np.shape(image) for image in X} if isinstance(X, list | tuple) else set()
    if len(shapes) > 1:
        raise ValueError(f"The images differ in size: {sorted(shapes)[:3]}. Resize them to one.")
    array = check_array(X, allow_nd=True, input_name="X")
    if array.ndim > 4 or not array.size:
        raise ValueError(
            "X must be (images, height, width), with or without an axis of channels, or a table "
            f"with a row per image; got {array.shape}."
        )
    return array


def _unflattened(width: int, like: ImageLayout | None, owner: str) -> tuple[int, ...]:
    if like:
        if like.shape[0] > 1:
            raise ValueError(
                f"X is a flat table, but {owner} was fitted on images of {like.shape[0]} channels. "
                "Reshape its rows as in fit."
            )
        expected = math.prod(like.shape)
        if width != expected:
            raise ValueError(
                f"X has {width} features, but {owner} is expecting {expected} features as input, "
                "one for each pixel. For a single image, pass X[None]."
            )
        return like.shape
    side = math.isqrt(width)
    if side**2 == width:
        return 1, side, side
    warnings.warn(
        f"The {width} columns of X are no square grey image, so each row is read as one line of "
        "pixels. Reshape X to (images, height, width) or (images, height, width, channels).",
        stacklevel=2,
    )
    return 1, 1, width


def _channel_axis(shape: tuple[int, ...], chosen: int | str, like: ImageLayout | None) -> int:
    if like:
        axes = [like.channel_axis or 1, 1, -1]
        return next((axis for axis in axes if shape[axis] == like.shape[0]), axes[0])
    return rules.channel_axis(chosen, shape)


def _full_scale(array: ndarray) -> int | None:
    """Whether these look like pixels up to 1 or up to 255. A dark image may be either."""
    low = array.min()
    high = array.max()
    if low < 0 or high > 255:
        return None
    if high > 64:
        return 255
    return 1 if high <= 1 and any((image % 1).any() for image in array) else None


def _check_alike(found: ImageLayout, like: ImageLayout, shape: tuple[int, ...], owner: str) -> None:
    if found.shape != like.shape:
        raise ValueError(
            f"X {shape} is read as images of (channels, height, width) = {found.shape}, but "
            f"{owner} was fitted on {like.shape}. Resize them, or for one image pass X[None]."
        )
    if {found.full_scale, like.full_scale} == {1, 255}:
        raise ValueError(
            f"The pixels of X go up to {found.full_scale}, but {owner} was fitted on pixels up to "
            f"{like.full_scale}. Pass X {'*' if found.full_scale == 1 else '/'} 255."
        )
