"""All access to SQLAlchemy's private attributes. If one is missing, no tables are listed."""

from typing import Any


def uses_default_creator(engine: Any) -> bool:
    """Return False if `engine` has a custom `creator=`, which may return a connection that is in use."""
    creator = getattr(engine.pool, "_creator", None)
    return str(getattr(creator, "__module__", "")).startswith("sqlalchemy.")


def get_shared_connection(engine: Any) -> Any:
    """Return an in-memory database's connection without a pool checkout, whose release would roll back."""
    state = vars(engine.pool)
    current = getattr(state.get("_conn"), "current", None)
    return getattr(current() if current else state.get("connection"), "dbapi_connection", None)
