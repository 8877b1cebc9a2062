"""Reads the catalog of a handle without computing data, blocking or affecting the user's transaction."""

import contextlib
import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

from ...formatting import pluralize
from ..preview import format_dtype
from ..type_info import get_library, get_mro_names
from . import describe_handle
from .sqlalchemy_internals import get_shared_connection, uses_default_creator

INSPECTION_TIMEOUT_SECONDS = 1.0
_MAX_COLUMNS = 2000
_COLUMNS_QUERY = f"""
    select table_schema, table_name, column_name, data_type from information_schema.columns
    where table_schema not in ('information_schema', 'pg_catalog', 'mysql', 'performance_schema', 'sys')
    order by table_schema, table_name, ordinal_position limit {_MAX_COLUMNS}
"""
_DUCKDB_QUERY = f"""
    select if(database_name = current_database(), '', database_name || '.') || schema_name,
        table_name, column_name, data_type from duckdb_columns() where not internal
    order by 1, 2, column_index limit {_MAX_COLUMNS}
"""

type Columns = list[tuple[Any, str]]


class Catalog(NamedTuple):
    note: str = ""
    columns: Columns | None = None
    tables: dict[str, Columns] | None = None


# Handles with a running inspection get no second thread. That thread keeps the id from being reused.
_pending_ids: set[int] = set()
_logger = logging.getLogger(__name__)


def start_inspection(handle: Any) -> Callable[[], Catalog]:
    """Start to inspect `handle`. Return a function that waits for the catalog until the timeout expires."""
    description = describe_handle(handle)
    future: Future[Catalog] = Future()
    deadline = time.monotonic() + INSPECTION_TIMEOUT_SECONDS

    def inspect_handle(inspector: Callable[[Any], Catalog]) -> None:
        try:
            catalog = inspector(handle)
        except Exception as error:  # Closed, locked or unreachable. The message may contain a password.
            _logger.debug("Cannot inspect %s: %s", description, type(error).__name__)
            catalog = Catalog("could not be read just now")
        _pending_ids.discard(id(handle))
        future.set_result(catalog)

    def wait_for_catalog() -> Catalog:
        try:
            return future.result(max(0, deadline - time.monotonic()))
        except TimeoutError:
            _logger.debug("The inspection of %s timed out.", description)
            return Catalog("not answering")

    # A user-defined subclass can override the attributes that the inspectors read.
    is_library_class = get_library(type(handle)) in _LIBRARIES
    if description == "a sqlite3 connection":
        inspect_handle(_inspect_sqlite)
    elif not description or not is_library_class or description not in _INSPECTORS:
        return Catalog
    elif id(handle) in _pending_ids:
        return lambda: Catalog("not answering")
    elif "SQLAlchemy" in description and handle.engine.name == "sqlite":
        inspect_handle(_inspect_sqlalchemy)  # A sqlite connection is bound to its thread.
    else:
        _pending_ids.add(id(handle))
        args = [_INSPECTORS[description]]
        threading.Thread(target=inspect_handle, args=args, name="opendatasci-catalog", daemon=True).start()
    return wait_for_catalog


def _build_catalog(rows: Iterable[Any], note: str = "") -> Catalog:
    tables: dict[str, Columns] = {}
    for schema, table, column, sql_type in rows:
        name = table if schema in ("main", "public") else f"{schema}.{table}"
        tables.setdefault(name, []).append((column, sql_type))
    if sum(map(len, tables.values())) >= _MAX_COLUMNS:
        note = f"{note}, only its first tables are listed".lstrip(", ")
    return Catalog(note, tables=tables)


def _inspect_sqlite(connection: Any, note: str = "") -> Catalog:
    import sqlite3

    def decode_cell(cell: Any) -> Any:
        return cell.decode() if type(cell) is bytes else cell

    def iter_columns(cursor: Any) -> Iterable[Any]:
        select = "select name from {} where type in ('table', 'view') and name not glob 'sqlite_*'"
        query = f"{select.format('sqlite_master')} union {select.format('sqlite_temp_master')} order by 1"
        for (table,) in cursor.execute(query).fetchall():
            with contextlib.suppress(sqlite3.OperationalError):  # A view of a dropped table.
                cursor.execute("select name, type from pragma_table_info(?)", [decode_cell(table)])
                yield from (("main", *map(decode_cell, (table, *row))) for row in cursor.fetchall())

    # A separate cursor preserves the user's pending rows, and a SELECT opens no transaction.
    with contextlib.closing(sqlite3.Cursor(connection)) as cursor:
        (timeout_ms,) = cursor.execute("pragma busy_timeout").fetchone()
        cursor.execute("pragma busy_timeout = 0")
        try:
            return _build_catalog(itertools.islice(iter_columns(cursor), _MAX_COLUMNS), note)
        finally:
            cursor.execute(f"pragma busy_timeout = {int(timeout_ms)}")


def _inspect_duckdb(connection: Any) -> Catalog:
    # A query on the connection itself would discard its pending result.
    with connection.cursor() as cursor:
        return _build_catalog(cursor.execute(_DUCKDB_QUERY).fetchall(), "temporary tables are not listed")


def _inspect_sqlalchemy(handle: Any) -> Catalog:
    engine = handle.engine
    if engine.name == "sqlite":
        return _inspect_sqlalchemy_sqlite(engine)
    # Connecting to a warehouse can open a browser or start a paid cluster.
    if engine.name not in ("postgresql", "mysql", "mariadb") or not uses_default_creator(engine):
        return Catalog(engine.name)
    pool = engine.pool.recreate()  # The user's pool may be exhausted or return a connection in use.
    try:
        with contextlib.closing(pool.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute(_COLUMNS_QUERY)
            return _build_catalog(cursor.fetchall(), engine.name)
    finally:
        pool.dispose()


def _inspect_sqlalchemy_sqlite(engine: Any) -> Catalog:
    import sqlite3

    if (shared := get_shared_connection(engine)) is not None:
        return _inspect_sqlite(shared, "sqlite")
    path = Path(engine.url.database or "")
    if not path.is_file():
        return Catalog("sqlite")
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
        return _inspect_sqlite(connection, "sqlite")


def _inspect_psycopg(connection: Any) -> Catalog:
    import psycopg

    if connection.closed:
        return Catalog("closed")
    with psycopg.connect(connection.info.dsn, password=connection.info.password, connect_timeout=5) as clone:
        return _build_catalog(clone.execute(_COLUMNS_QUERY).fetchall())


def _inspect_dask_frame(frame: Any) -> Catalog:
    # After a sort or a set_index, Dask computes quantiles to count the partitions.
    nodes = frame.expr.walk() if hasattr(type(frame), "expr") else ()
    bases = (get_mro_names(node) for node in nodes)
    is_count_known = all(any(name.endswith((".Blockwise", ".IO")) for name in names) for names in bases)
    dtypes = frame.dtypes.items() if frame.ndim == 2 else [(frame.name, frame.dtype)]
    columns = [(name, format_dtype(dtype)) for name, dtype in dtypes]
    return Catalog(pluralize(frame.npartitions, "partition") if is_count_known else "", columns)


def _inspect_dask_client(client: Any) -> Catalog:
    if client.status != "running" or client.asynchronous:
        return Catalog(str(client.status))
    threads = client.nthreads()
    return Catalog(f"{pluralize(len(threads), 'worker')}, {pluralize(sum(threads.values()), 'thread')}")


_LIBRARIES = {"duckdb", "_duckdb", "sqlalchemy", "psycopg", "dask", "dask_expr", "distributed", "pyspark"}
_INSPECTORS: dict[str, Callable[[Any], Catalog]] = {
    "a DuckDB connection": _inspect_duckdb,
    "a DuckDB relation": lambda rows: Catalog(
        columns=list(zip(rows.columns, map(str, rows.types), strict=True))
    ),
    "a SQLAlchemy engine": _inspect_sqlalchemy,
    "a SQLAlchemy connection": _inspect_sqlalchemy,
    "a psycopg connection": _inspect_psycopg,
    "a Dask DataFrame": _inspect_dask_frame,
    "a Dask Series": _inspect_dask_frame,
    "a Dask array": lambda a: Catalog(f"shape {a.shape}, {a.dtype}, {pluralize(a.npartitions, 'chunk')}"),
    "a Dask client": _inspect_dask_client,
    "a Spark DataFrame": lambda frame: Catalog(columns=list(frame.dtypes)),
}
