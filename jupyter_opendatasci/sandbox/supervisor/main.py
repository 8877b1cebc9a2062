"""The supervisor's entry point. It imports the rest after it starts the guest, so both load in parallel."""

import os
import signal
import socket
import subprocess
import sys
import warnings


def main() -> None:
    host_pid, root, *guest_command = sys.argv[1:]
    host_socket = socket.socket(fileno=0)
    _, fds, _, _ = socket.recv_fds(host_socket, 1, 7)
    channel_fd, stdout, stderr, displays, *readers = fds
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    warnings.simplefilter("ignore")  # stderr is shared with the guest.
    if sys.platform == "linux":
        # Reopened, or the guest could clear O_NONBLOCK on the host's file descriptions.
        readers = [os.open(f"/proc/self/fd/{fd}", os.O_RDONLY | os.O_NONBLOCK) for fd in readers]
    guest_socket, child_socket = socket.socketpair()
    guest_fds = [channel_fd, child_socket.detach(), displays, *readers]
    guest = subprocess.Popen(
        [*guest_command, *map(str, guest_fds)],
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        pass_fds=guest_fds,
        cwd=root,
        start_new_session=True,
    )
    from ...filesystem import close_all
    from .server import Supervisor

    close_all({*fds, *guest_fds})
    Supervisor(host_socket, guest_socket, guest.pid).run(int(host_pid))
    os._exit(0)
