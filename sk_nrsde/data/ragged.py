"""The classes that a pickled table of `from_long` names, under a path that never changes."""

from sk_nrsde._data.tables.series_array import Kind, SeriesArray, SeriesDtype

__all__ = ["Kind", "SeriesArray", "SeriesDtype"]
