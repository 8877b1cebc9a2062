"""A real PostgreSQL on loopback."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.requirements import require


def find_binaries():
    on_path = shutil.which("initdb")
    candidates = [Path(on_path)] if on_path else sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return candidates[-1].resolve().parent if candidates else None


@contextlib.contextmanager
def start_postgres():
    """Start a new server with password authentication, and yield its SQLAlchemy URL."""
    binaries = find_binaries()
    require(binaries is not None, "PostgreSQL is not installed")
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's own temporary directory.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as directory:
        password = secrets.token_hex(8)
        Path(directory, "password").write_text(password)
        if user:
            shutil.chown(directory, user)
            shutil.chown(Path(directory, "password"), user)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]

        def run_program(program, *arguments):
            command = [binaries / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, stdout=subprocess.DEVNULL)

        run_program(
            "initdb",
            "-U",
            "analyst",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        options = f"-p {port} -h 127.0.0.1 -c unix_socket_directories= -c fsync=off"
        run_program("pg_ctl", "-o", options, "-l", "log", "-w", "start")
        try:
            yield f"postgresql+psycopg://analyst:{password}@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "-w", "stop")


@pytest.fixture(scope="session")
def postgres_url():
    with start_postgres() as url:
        yield url
