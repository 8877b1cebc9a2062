"""Confinement on Linux. Landlock restricts file access; seccomp restricts the remaining system calls."""

import ctypes
import os
import signal
import struct
from collections.abc import Sequence

from ..channel import Channel
from ..launch_config import LaunchConfig
from ..mechanisms import MECHANISMS, UnavailableError
from ..static_grants import Grant
from .landlock import require_landlock, restrict_files
from .seccomp import SyscallFilter

_PR_SET_PDEATHSIG, _PR_SET_NO_NEW_PRIVS = 1, 38
_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_OVERRIDE = 1 << 1


def confine_process(config: LaunchConfig, grants: Sequence[Grant], supervisor: Channel) -> list[str]:
    """Confine this process and its descendants irreversibly with `config.mechanism`.

    Return the installed paths that Landlock fails to grant. Raise `UnavailableError` if a feature is missing.
    """
    features = MECHANISMS[config.mechanism].features
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if len(os.listdir("/proc/self/task")) > 1:
        raise UnavailableError(
            "A package starts a thread when Python starts, and that thread cannot be confined. Remove the "
            "`.pth` file or `sitecustomize` module that starts it.",
            "landlock",
            "seccomp",
        )
    if "landlock" in features:
        require_landlock()
    syscall_filter = SyscallFilter(has_broker="broker" in features) if "seccomp" in features else None
    libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    # Without a broker, root opens the workspace itself, whose files may belong to another user.
    _drop_capabilities(libc, retained_mask=0 if "broker" in features else _CAP_DAC_OVERRIDE)
    ungranted_paths = restrict_files(config, grants) if "landlock" in features else []
    if syscall_filter and (listener := syscall_filter.load(libc)) is not None:
        supervisor.send(syscall_filter.brokered_numbers, [listener])
        os.close(listener)
    return ungranted_paths


def _drop_capabilities(libc: ctypes.CDLL, retained_mask: int) -> None:
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    capability_sets = (ctypes.c_uint32 * 6)()  # Effective, permitted and inheritable, in two 32-bit halves.
    libc.capget(header, capability_sets)
    if not any(capability_sets):
        return
    retained = capability_sets[0] & retained_mask
    if libc.capset(header, struct.pack("6I", retained, retained, 0, 0, 0, 0)):
        raise UnavailableError(
            f"Capabilities cannot be dropped (capset: {os.strerror(ctypes.get_errno())}). Run Jupyter as a "
            "user other than root.",
            "landlock",
            "seccomp",
        )
