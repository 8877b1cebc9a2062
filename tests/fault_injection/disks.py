"""Fillable file systems: one for the workspace, and one for temporary files and caches."""

import contextlib
import os
import resource
import shutil
import subprocess
from pathlib import Path

import psutil

_UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]


def create_disks(directory):
    names = [directory / "work", directory / "system"]
    for name in names:
        name.mkdir()
    mounts = TmpfsDisks(*names)
    can_mount = (
        shutil.which("unshare")
        and not subprocess.run([*mounts.launcher, "true"], capture_output=True).returncode
    )
    return mounts if can_mount else FileSizeLimitDisks(*names)


class TmpfsDisks:
    """Two tmpfs mounts in a mount namespace private to the kernel and its children."""

    def __init__(self, work, system):
        self.work, self.system = work, system
        mount = 'mount -t tmpfs -o size=2m none "$0" && mount -t tmpfs -o size=96m none "$1" && cd "$0"'
        self.launcher = [
            *_UNSHARE_COMMAND,
            "sh",
            "-c",
            f'{mount} && shift && exec "$@"',
            str(work),
            str(system),
        ]

    def resolve_in_process(self, pid, path):
        return Path(f"/proc/{pid}/root{path}")

    @contextlib.contextmanager
    def fill_disk(self, pid, disk, free_bytes):
        # An O_TMPFILE file uses space without appearing in directory listings.
        filler_fd = os.open(self.resolve_in_process(pid, disk), os.O_TMPFILE | os.O_WRONLY)
        try:
            with contextlib.suppress(
                OSError
            ):  # Less than `free_bytes` is free, or another writer was quicker.
                os.posix_fallocate(
                    filler_fd, 0, shutil.disk_usage(self.resolve_in_process(pid, disk)).free - free_bytes
                )
            yield
        finally:
            os.close(filler_fd)


class FileSizeLimitDisks:
    """Emulates a full disk with RLIMIT_FSIZE where mounting is not permitted."""

    launcher = ()

    def __init__(self, work, system):
        self.work, self.system = work, system

    def resolve_in_process(self, pid, path):
        return path

    @contextlib.contextmanager
    def fill_disk(self, pid, disk, free_bytes):
        original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        self._set_limit(pid, (free_bytes, original_limits[1]))
        try:
            yield
        finally:
            self._set_limit(pid, original_limits)

    def _set_limit(self, pid, limits):
        kernel = psutil.Process(pid)
        kernel.rlimit(resource.RLIMIT_FSIZE, limits)
        for process in kernel.children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.rlimit(resource.RLIMIT_FSIZE, limits)
