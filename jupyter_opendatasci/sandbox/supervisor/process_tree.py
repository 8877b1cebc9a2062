"""The guest and every process that descends from it."""

import contextlib
import ctypes
import os
import signal
import sys
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_KILL_TIMEOUT_SECONDS = 10


class ProcessTree:
    def __init__(self, guest_pid: int) -> None:
        self.guest_pid = guest_pid
        self.exit_code: int | None = None
        self._processes: list[psutil.Process] = []
        self._newest_pid = b""
        if sys.platform == "linux":
            # Orphans then become the supervisor's children, so none can leave the tree.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
            with contextlib.suppress(OSError), open(f"/proc/{guest_pid}/oom_score_adj", "w") as score:
                score.write("1000")

    def list_processes(self) -> list[psutil.Process]:
        """Return the tree's processes, some of which may have exited."""
        if sys.platform == "linux":
            # The search reads all of /proc, so it is skipped if no process has started since the last one.
            with open("/proc/loadavg", "rb") as load:
                previous_pid, self._newest_pid = self._newest_pid, load.read().split()[-1]
            if previous_pid == self._newest_pid != b"0":
                return self._processes
        self._processes = psutil.Process().children(recursive=True)
        return self._processes

    def contains_pid(self, pid: int) -> bool:
        """Return whether the process or thread `pid` belongs to the tree."""
        with contextlib.suppress(psutil.Error, ValueError, OverflowError):
            while pid > 1:
                pid = psutil.Process(pid).ppid()
                if pid == os.getpid():
                    return True
        return False

    def send_signal(self, signal_number: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self.guest_pid, signal_number)

    def reap_children(self) -> bool:
        """Reap the children that have exited, and return whether any remain."""
        try:
            while (result := os.waitpid(-1, os.WNOHANG))[0]:
                if result[0] == self.guest_pid:
                    self.exit_code = os.waitstatus_to_exitcode(result[1])
        except ChildProcessError:
            return False
        return True

    def kill(self) -> None:
        deadline = time.monotonic() + _KILL_TIMEOUT_SECONDS
        # Without a subreaper, processes outside the guest's group can be found only while it runs.
        detached = [] if sys.platform == "linux" else self.list_processes()
        self.send_signal(signal.SIGKILL)
        while (self.reap_children() or detached) and time.monotonic() < deadline:
            for process in detached or psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    process.kill()
            detached = []
            time.sleep(0.002)
