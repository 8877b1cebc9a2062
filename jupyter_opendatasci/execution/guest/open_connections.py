"""Decides which database connections in the sandbox use workspace files, and how each is closed."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ...values.type_info import get_mro_names

RECONNECTING_CLASS_NAMES = frozenset({"sqlalchemy.Session", "sqlalchemy.Engine"})
"""These connect again on their next use, so their variables stay usable."""
_SQLITE = "sqlite3.Connection"
_DUCKDB = "_duckdb.DuckDBPyConnection"
_SQLALCHEMY = ("sqlalchemy.Session", "sqlalchemy.Connection", "sqlalchemy.Engine")
CLASS_NAMES = frozenset({_SQLITE, _DUCKDB, *_SQLALCHEMY})


def find_uncommitted(handles: Sequence[Any], paths: set[str]) -> set[str]:
    """Return the databases among `paths` that have uncommitted changes."""
    uncommitted = {
        path
        for connection in _filter_by_class(handles, _SQLITE)
        for path in _get_sqlite_paths(connection) & paths
        if connection.in_transaction and _is_write_locked(path)
    }
    for connection in _filter_by_class(handles, _DUCKDB):
        files = {os.path.realpath(path) for path in _get_duckdb_databases(connection).values() if path}
        if files & paths and _is_in_duckdb_transaction(connection):
            uncommitted |= files & paths
    return uncommitted


def is_orphaned_relation(value: Any) -> bool:
    """Return whether `value` is a DuckDB relation whose connection is closed."""
    if "duckdb.DuckDBPyRelation" in get_mro_names(value):
        try:
            value.limit(0)
        except Exception:
            return True
    return False


def iterate_closers(handles: Sequence[Any], paths: set[str]) -> Iterator[tuple[Any, Callable[[], object]]]:
    """Yield each handle on one of `paths` with the function that closes it, pools before connections."""
    for class_name in _SQLALCHEMY:
        for handle in _filter_by_class(handles, class_name):
            owner = handle.bind if class_name == "sqlalchemy.Session" else handle
            if owner is not None and _url_matches_paths(owner.engine.url, paths):
                yield handle, handle.dispose if class_name == "sqlalchemy.Engine" else handle.close
    for connection in _filter_by_class(handles, _SQLITE):
        if _get_sqlite_paths(connection) & paths:
            yield connection, connection.close
    if duckdb := sys.modules.get("duckdb"):
        # All are inspected first, because closing a connection also closes its cursors.
        connections = [*_filter_by_class(handles, _DUCKDB), duckdb.default_connection()]
        for connection, databases in [(c, _get_duckdb_databases(c)) for c in connections]:
            attached = [name for name, path in databases.items() if path and os.path.realpath(path) in paths]
            if attached and all(databases.values()):
                yield connection, connection.close
            elif attached:
                yield attached, functools.partial(_detach_databases, connection, attached, databases)


def _filter_by_class(handles: Sequence[Any], class_name: str) -> list[Any]:
    return [handle for handle in handles if class_name in get_mro_names(handle)]


def _url_matches_paths(url: Any, paths: set[str]) -> bool:
    """Compare file names only, because `url` may be relative to an earlier working directory."""
    file_name = os.path.basename((url.database or "").removeprefix("file:"))
    return url.get_backend_name() in ("sqlite", "duckdb") and file_name in map(os.path.basename, paths)


def _get_sqlite_paths(connection: Any) -> set[str]:
    import sqlite3

    # It raises for a connection that is closed or that belongs to another thread.
    with contextlib.suppress(sqlite3.Error):
        # A cursor made directly ignores the connection's `row_factory`.
        paths = [os.fsdecode(row[2]) for row in sqlite3.Cursor(connection).execute("PRAGMA database_list")]
        return {os.path.realpath(path) for path in paths if path}
    return set()


def _is_write_locked(path: str) -> bool:
    """Tell a write transaction from the read transaction that `autocommit=False` always keeps open."""
    import sqlite3

    with contextlib.closing(sqlite3.connect(path, timeout=0)) as probe:
        try:
            probe.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


def _is_in_duckdb_transaction(connection: Any) -> bool:
    """Outside an explicit transaction, each statement has a new transaction id."""
    import duckdb

    try:
        return len({connection.execute("SELECT txid_current()").fetchone() for _ in range(2)}) == 1
    except duckdb.Error:  # The transaction is aborted.
        return True


def _get_duckdb_databases(connection: Any) -> dict[str, str | None]:
    """Return the path of each attached database by name, or None for one in memory."""
    import duckdb

    query = "SELECT database_name, path FROM duckdb_databases() WHERE NOT internal"
    # A cursor has its own transaction, so this also works while that of `connection` is aborted.
    with contextlib.suppress(duckdb.Error), connection.cursor() as cursor:
        return dict(cursor.execute(query).fetchall())
    return {}


def _detach_databases(connection: Any, names: list[str], databases: dict[str, str | None]) -> None:
    """Detach the files in `names`, keeping the connection's in-memory tables."""
    in_memory = next(name for name, path in databases.items() if not path)
    if connection.execute("SELECT current_database()").fetchone()[0] in names:
        connection.execute(f"USE {_quote_identifier(in_memory)}")
    for name in names:
        connection.execute(f"DETACH DATABASE IF EXISTS {_quote_identifier(name)}")


def _quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
