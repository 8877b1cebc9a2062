"""Kills the worker process when its host exits for any reason.

The watchdog is a process, not a thread, because `mistralrs` holds the GIL while it loads.
"""

import contextlib
import os
import subprocess
import sys
import time

import psutil

_POLL_INTERVAL_SECONDS = 0.25


def start_watchdog(host_pid: int, *, idle_timeout: float = float("inf")) -> None:
    """Kill this process when `host_pid` exits, or after `idle_timeout` seconds without CPU use."""
    command = [sys.executable, "-P", "-m", __name__, str(host_pid), str(os.getpid()), str(idle_timeout)]
    subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def _monitor_worker(host_pid: int, worker_pid: int, idle_timeout: float) -> None:
    worker = psutil.Process(worker_pid)
    with contextlib.suppress(psutil.NoSuchProcess):
        host, cpu_time, idle_seconds = psutil.Process(host_pid), 0.0, 0.0
        while _is_alive(host) and _is_alive(worker) and idle_seconds < idle_timeout:
            time.sleep(_POLL_INTERVAL_SECONDS)
            previous_cpu_time, cpu_time = cpu_time, sum(worker.cpu_times()[:2])
            idle_seconds = idle_seconds + _POLL_INTERVAL_SECONDS if cpu_time == previous_cpu_time else 0
    worker.kill()


def _is_alive(process: psutil.Process) -> bool:
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


if __name__ == "__main__":
    with contextlib.suppress(psutil.NoSuchProcess):
        _monitor_worker(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
