"""Measures the memory that is available to this process."""

import contextlib

import psutil


def get_available_memory() -> int:
    available = psutil.virtual_memory().available
    # In a container, the cgroup's limit can be lower than the machine's available memory.
    with contextlib.suppress(OSError, ValueError, KeyError), open("/proc/self/cgroup") as cgroup_file:
        cgroup = cgroup_file.read().rpartition("0::")[2].strip().rstrip("/")
        directory = f"/sys/fs/cgroup{cgroup}"
        with open(f"{directory}/memory.max") as limit_file, open(f"{directory}/memory.stat") as stat_file:
            usage = dict(line.split() for line in stat_file)
            available = min(available, int(limit_file.read()) - int(usage["anon"]) - int(usage["shmem"]))
    return max(available, 0)
