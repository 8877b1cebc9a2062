"""The SQL schema, and the per-process connection pool of each database."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from ..config import get_data_directory
from ..errors import ConfigError, ThreadError, format_missing_extra
from ..redaction import redact

_TIMEOUT_SECONDS = 30
_SCHEMA_LOCK_ID = 0x0DA7A5C1

_schema = sql.MetaData()
CONVERSATIONS = sql.Table(
    "opendatasci_conversations",
    _schema,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("agent_class", sql.Text, nullable=False),
    sql.Column("provider", sql.Text, nullable=False),
    sql.Column("model", sql.Text, nullable=False),
    sql.Column("metadata", sql.JSON, nullable=False),
    sql.Column("created_at", sql.Text, nullable=False),
)
TURNS = sql.Table(
    "opendatasci_turns",
    _schema,
    sql.Column("thread_id", sql.Text, primary_key=True),
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("updated", sql.Text, nullable=False),
    sql.Column("state", sql.Text, nullable=False),
    sql.Column("version", sql.Integer, nullable=False),
    sql.Column("record", sql.Text, nullable=False),
)


class Database:
    """A database that connects and creates its tables on first use."""

    def __init__(self, url: sql.URL) -> None:
        self.url = url
        self._is_sqlite = url.get_backend_name() == "sqlite"
        self._lock = threading.Lock()
        # A forked worker must neither use nor close the connections of its parent.
        self._engines: dict[int, sql.Engine] = {}

    def build_insert(self, table: sql.Table) -> sqlite.Insert | postgresql.Insert:
        return sqlite.insert(table) if self._is_sqlite else postgresql.insert(table)

    @contextlib.contextmanager
    def begin_transaction(self) -> Iterator[sql.Connection]:
        try:
            with self._get_engine().begin() as connection:
                yield connection
        except (sql.exc.SQLAlchemyError, OSError) as error:
            # SQLAlchemy's message quotes the statement and its parameters, so use the driver's message.
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            safe_url = self.url.set(query={}).render_as_string()
            raise ThreadError(
                redact(f"The database {safe_url} cannot be used ({cause}). Check it and database_url.")
            ) from None

    def _get_engine(self) -> sql.Engine:
        if (engine := self._engines.get(os.getpid())) is None:
            with self._lock:
                engine = self._engines[os.getpid()] = self._engines.get(os.getpid()) or self._create_engine()
        return engine

    def _create_engine(self) -> sql.Engine:
        engine = self._create_sqlite_engine() if self._is_sqlite else self._create_postgresql_engine()
        lock = "BEGIN IMMEDIATE" if self._is_sqlite else f"SELECT pg_advisory_xact_lock({_SCHEMA_LOCK_ID})"
        try:
            with engine.begin() as connection:
                connection.exec_driver_sql(lock)
                _schema.create_all(connection)
        except BaseException:
            engine.dispose()
            raise
        return engine

    def _create_sqlite_engine(self) -> sql.Engine:
        if (file := _get_sqlite_path(self.url)) and not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch(mode=0o600)
        # SQLite allows one writer at a time, so threads queue for one connection instead of polling its lock.
        options = {"timeout": _TIMEOUT_SECONDS, "check_same_thread": False}
        return sql.create_engine(
            self.url, poolclass=sql.QueuePool, pool_size=1, max_overflow=0, connect_args=options
        )

    def _create_postgresql_engine(self) -> sql.Engine:
        options = {} if "connect_timeout" in self.url.query else {"connect_timeout": _TIMEOUT_SECONDS}
        try:
            return sql.create_engine(self.url, pool_pre_ping=True, max_overflow=0, connect_args=options)
        except ImportError as error:
            raise ConfigError(f"{error}. {format_missing_extra('postgres')}") from None


_databases: dict[sql.URL, Database] = {}


def get_database(database_url: str | None) -> Database:
    default_url = sql.URL.create("sqlite", database=str(get_data_directory() / "threads.db"))
    url = _parse_url(database_url) if database_url else default_url
    return _databases.setdefault(url, Database(url))


def _parse_url(database_url: str) -> sql.URL:
    with contextlib.suppress(sql.exc.ArgumentError, ValueError):
        url = sql.make_url(database_url)
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return url.set(drivername="postgresql+psycopg")
        if url.drivername == "postgresql+psycopg2":
            return url
        if url.drivername in ("sqlite", "sqlite+pysqlite"):
            return url.set(database=str(file)) if (file := _get_sqlite_path(url)) else url
    raise ConfigError("database_url must look like sqlite:///PATH or postgresql://user:password@host/name.")


def _get_sqlite_path(url: sql.URL) -> Path | None:
    if not url.database or url.database == ":memory:" or "uri" in url.query:
        return None
    return Path(url.database).expanduser().absolute()
