"""A harness around a real sandbox, and helpers for test files."""

import asyncio
import contextlib
import shutil
import sys
from pathlib import Path

import pytest

from jupyter_opendatasci.sandbox.base import SandboxSpec
from jupyter_opendatasci.sandbox.local import LocalSandboxFactory
from jupyter_opendatasci.sandbox.system_paths import PACKAGE_DIRECTORY
from tests.support.requirements import require


class SandboxHarness:
    """Wraps a real sandbox with shortcuts for running code."""

    def __init__(self, root, *, confined=True, readable=None, import_paths=(), memory=None, disk=1_000):
        self.root = Path(root)
        readable = (self.root,) if readable is None else tuple(readable)
        # A user's `sys.path` has this entry too, and Python child processes get it from a `.pth` file.
        self.import_paths = ("", *map(str, import_paths), str(Path(PACKAGE_DIRECTORY).parent))
        spec = SandboxSpec(self.root, readable, self.import_paths, memory, disk)
        self.sandbox = LocalSandboxFactory(confined=confined).create(spec)
        self.confined = confined
        self.live_outputs = []

    async def start(self):
        self.confinement = await self.sandbox.start()
        require(self.confinement.holds or not self.confined, self.confinement.problem)
        return self

    def run(self, code, timeout=60):
        self.live_outputs = []
        return self.sandbox.execute(code, timeout, self.live_outputs.append)

    async def evaluate(self, code):
        """Return the value of the last expression of `code`. Its repr must be a literal."""
        execution = await self.run(code)
        assert execution.status == "ok", get_output_text(execution)
        return eval(execution.outputs[-1].text)

    async def read_staged_files(self):
        """Return the content of each written or renamed file, and None for each deleted path."""
        files = [file for file in await self.sandbox.staged() if not file.is_directory]
        paths = {file.path: self.root / file.source if file.source else file.content for file in files}
        return {name: path and path.read_bytes() for name, path in paths.items()}

    async def reset(self):
        """Restore a shared sandbox and its directories to an empty, running state."""
        if not self.sandbox.alive:
            await self.sandbox.restart()
        await self.run(f"import os, sys; os.chdir({str(self.root)!r})")
        await self.sandbox.reset_staged()
        for entry in self.root.parent.iterdir():
            if entry != self.root:
                remove_path(entry)
        for entry in self.root.iterdir():
            remove_path(entry)
        return self


@contextlib.contextmanager
def open_harness(root, environment, **options):
    """Start a sandbox for a module-scoped fixture, with `environment` set during the start only."""
    harness = SandboxHarness(root, **options)
    try:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            asyncio.run(harness.start())
        yield harness
    finally:
        asyncio.run(harness.sandbox.close())


def remove_path(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def get_output_text(execution):
    return "".join(output.text for output in execution.outputs)


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(content)


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's broker")
