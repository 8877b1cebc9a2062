"""A common interface to pandas, polars and pyarrow tables, for the summary and the change card."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from .type_info import get_library, lookup_by_mro


class Table(ABC):
    """A DataFrame or an Arrow table. A series is adapted as a table with one column."""

    row_count: int
    column_count: int
    is_series: bool
    index: Any = None

    @abstractmethod
    def get_labels(self, stop: int | None = None) -> list[Any]: ...

    @property
    @abstractmethod
    def dtypes(self) -> Sequence[Any]: ...

    @abstractmethod
    def get_column(self, index: int, rows: Any = None) -> Any:
        """Return the values of column `index`, restricted to `rows` (a slice or positions) if passed."""

    @abstractmethod
    def get_first_cells(self, index: int, stop: int) -> list[Any]: ...

    @abstractmethod
    def count_missing(self) -> int: ...


class PandasTable(Table):
    def __init__(self, value: Any) -> None:
        import pandas as pd

        self.is_series = issubclass(type(value), pd.Series)
        base: Any = pd.Series if self.is_series else pd.DataFrame
        if type(value) is not base:
            from .pandas_internals import to_base_class

            value = to_base_class(value, base)
        self.value, self.index = value, value.index
        self.row_count, self.column_count = len(value), 1 if self.is_series else value.shape[1]

    def get_labels(self, stop: int | None = None) -> list[Any]:
        return [self.value.name] if self.is_series else list(self.value.columns[:stop])

    @functools.cached_property
    def dtypes(self) -> Sequence[Any]:
        return [self.value.dtype] if self.is_series else list(self.value.dtypes.to_numpy())

    @functools.cached_property
    def _columns(self) -> list[Any]:
        from .pandas_internals import get_columns, get_values

        return [get_values(self.value)] if self.is_series else get_columns(self.value)

    def get_column(self, index: int, rows: Any = None) -> Any:
        return self._columns[index] if rows is None else self._columns[index][rows]

    def get_first_cells(self, index: int, stop: int) -> list[Any]:
        return list((self.value if self.is_series else self.value.iloc[:, index]).array[:stop])

    def count_missing(self) -> int:
        import numpy as np
        import pandas as pd

        from .pandas_internals import get_blocks

        blocks = self._columns if self.is_series else [values for _, values in get_blocks(self.value)]
        return sum(int(np.count_nonzero(np.asarray(pd.isna(block)))) for block in blocks)


class PolarsTable(Table):
    def __init__(self, value: Any) -> None:
        import polars as pl

        self.is_series = issubclass(type(value), pl.Series)
        self.value = pl.Series.to_frame(value) if self.is_series else value
        self.row_count, self.column_count = self.value.shape

    def get_labels(self, stop: int | None = None) -> list[Any]:
        return list(self.value.columns[:stop])

    @functools.cached_property
    def dtypes(self) -> Sequence[Any]:
        return list(self.value.dtypes)

    def get_column(self, index: int, rows: Any = None) -> Any:
        column = self.value.to_series(index)
        return column if rows is None else column[rows]

    def get_first_cells(self, index: int, stop: int) -> list[Any]:
        return list(self.value.to_series(index).head(stop).to_list())

    def count_missing(self) -> int:
        return sum(column.null_count() for column in self.value.get_columns())


class ArrowTable(Table):
    is_series = False

    def __init__(self, value: Any) -> None:
        self.value, self.row_count, self.column_count = value, value.num_rows, value.num_columns

    def get_labels(self, stop: int | None = None) -> list[Any]:
        return list(self.value.schema.names[:stop])

    @functools.cached_property
    def dtypes(self) -> Sequence[Any]:
        return list(self.value.schema.types)

    def get_column(self, index: int, rows: Any = None) -> Any:
        return self.value.column(index) if rows is None else self.value.column(index)[rows]

    def get_first_cells(self, index: int, stop: int) -> list[Any]:
        return list(self.value.column(index)[:stop].to_pylist())

    def count_missing(self) -> int:
        return sum(column.null_count for column in self.value.columns)


_ADAPTERS: dict[str, Callable[[Any], Table]] = {
    "pandas.DataFrame": PandasTable,
    "pandas.Series": PandasTable,
    "polars.DataFrame": PolarsTable,
    "polars.Series": PolarsTable,
    "pyarrow.Table": ArrowTable,
    "pyarrow.RecordBatch": ArrowTable,
}


def is_table(value: Any) -> bool:
    """Return whether `value` has an adapter. Only the pandas one can bypass the properties of a subclass."""
    adapter = lookup_by_mro(value, _ADAPTERS)
    return adapter is PandasTable or bool(adapter and get_library(type(value)) in ("polars", "pyarrow"))


def adapt_table(value: Any) -> Table | None:
    """Return an adapter for `value`, or None if it is not a table of a supported type."""
    adapter = lookup_by_mro(value, _ADAPTERS)
    return adapter(value) if adapter and is_table(value) else None
