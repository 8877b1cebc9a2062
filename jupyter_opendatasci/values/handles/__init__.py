"""Identifies handles: values that cannot be copied to another process, such as connections and files."""

from typing import Any

from ..type_info import lookup_by_mro

_CLASSES: dict[str | None, list[str]] = {
    "a sqlite3 connection": ["sqlite3.Connection"],
    "a sqlite3 cursor": ["sqlite3.Cursor"],
    "a DuckDB connection": ["duckdb.DuckDBPyConnection", "_duckdb.DuckDBPyConnection"],
    "a DuckDB relation": ["duckdb.DuckDBPyRelation", "_duckdb.DuckDBPyRelation"],
    "a SQLAlchemy engine": ["sqlalchemy.Engine"],
    "an async SQLAlchemy engine": ["sqlalchemy.AsyncEngine"],
    "a SQLAlchemy connection": ["sqlalchemy.Connection"],
    "an async SQLAlchemy connection": ["sqlalchemy.AsyncConnection"],
    "a SQLAlchemy session": ["sqlalchemy.Session"],
    "an async SQLAlchemy session": ["sqlalchemy.AsyncSession"],
    "a SQLAlchemy session factory": ["sqlalchemy.sessionmaker"],
    "a SQLAlchemy inspector": ["sqlalchemy.Inspector"],
    "a SQLAlchemy result": ["sqlalchemy.Result"],
    "a psycopg connection": ["psycopg.Connection"],
    "an async psycopg connection": ["psycopg.AsyncConnection"],
    "a psycopg cursor": ["psycopg.BaseCursor"],
    "a psycopg2 connection": ["psycopg2.connection"],
    "a psycopg2 cursor": ["psycopg2.cursor"],
    "a MySQL connection": ["pymysql.Connection"],
    "an ODBC connection": ["pyodbc.Connection"],
    "an Oracle connection": ["oracledb.Connection"],
    "a Snowflake connection": ["snowflake.SnowflakeConnection"],
    "a MongoDB client": ["pymongo.MongoClient"],
    "a Redis client": ["redis.Redis"],
    "an AWS client": ["botocore.BaseClient"],
    "a Google Cloud client": ["google.ClientWithProject"],
    "an Ibis connection": ["ibis.BaseBackend"],
    "a Dask DataFrame": ["dask.DataFrame", "dask_expr.DataFrame"],
    "a Dask Series": ["dask.Series", "dask_expr.Series"],
    "a Dask array": ["dask.Array"],
    "a Dask collection": ["dask.DaskMethodsMixin"],
    "a Dask client": ["distributed.Client"],
    "a Dask cluster": ["distributed.Cluster"],
    "a Dask future": ["distributed.Future"],
    "a Spark session": ["pyspark.SparkSession"],
    "a Spark context": ["pyspark.SparkContext"],
    "a Spark DataFrame": ["pyspark.DataFrame"],
    "a Spark RDD": ["pyspark.RDD"],
    "a chunked file reader": ["pandas.TextFileReader"],
    "an open HDF5 file": ["pandas.HDFStore", "h5py.HLObject"],
    None: ["_io.StringIO", "_io.BytesIO"],  # In-memory files can be copied.
    "an open file": ["_io._IOBase", "tempfile._TemporaryFileWrapper"],
    "an open archive": ["zipfile.ZipFile", "tarfile.TarFile"],
    "a mapped file": ["mmap.mmap"],
    "a socket": ["_socket.socket"],
    "a generator": ["builtins.generator", "builtins.async_generator"],
    "a coroutine": ["builtins.coroutine"],
    "a lock": ["_thread.lock", "_thread.RLock", "multiprocessing.SemLock"],
    "a thread": ["threading.Thread"],
    "a process": ["subprocess.Popen", "multiprocessing.BaseProcess"],
    "a pool of workers": ["multiprocessing.Pool", "concurrent.Executor"],
}
_DESCRIPTIONS = {name: description for description, names in _CLASSES.items() for name in names}


def describe_handle(value: Any) -> str | None:
    """Return a description such as "a sqlite3 connection", or None if `value` is not a handle."""
    return lookup_by_mro(value, _DESCRIPTIONS)
