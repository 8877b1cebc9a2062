"""Keeps notebooks off the network."""

import fcntl
import os
import re
import socket
import struct
from pathlib import Path

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1
_COMMENT_PATTERN = re.compile(r"(?m)(?:^|\s)#.*")
_DOWNLOAD_PATTERN = re.compile(
    r"\b(?:https?|ftp|s3|gs|hf)://|\b(?:wget|curl|git clone)\b"
    r"|\b(?:pip3?|conda|mamba|micromamba|uv|apt|apt-get|npm)\b.*\b(?:install|add|download)\b"
    r"|\b(?:urlopen|urlretrieve|load_dataset|get_rdataset|from_pretrained|requests\.\w+|tutorial\.\w+)\("
    r"|(?<![\w.])fetch_\w+\(|\bdatasets\.fetch_\w+\("
)


def is_download(code: str) -> bool:
    """Return whether `code` visibly downloads or installs something."""
    return bool(_DOWNLOAD_PATTERN.search(_COMMENT_PATTERN.sub("", code)))


def isolate_network() -> None:
    """Move this process, which must have one thread, and its children to a namespace with only loopback."""
    uid, gid = os.getuid(), os.getgid()
    os.unshare(os.CLONE_NEWUSER | os.CLONE_NEWNET)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
