"""Finds the system files and installed packages, which generated code may always read."""

import glob
import json
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

from .read_policy import is_hidden, is_within

_SYSTEM_PATHS = """
    /usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /opt/intel /var/cache/fontconfig
    /etc/ld.so.cache /etc/ld.so.conf /etc/ld.so.conf.d /etc/alternatives /etc/localtime /etc/timezone
    /etc/passwd /etc/group /etc/nsswitch.conf /etc/os-release /etc/debian_version /etc/lsb-release
    /etc/locale.alias /etc/mime.types /etc/fonts /etc/matplotlibrc /etc/ssl/certs /etc/ssl/openssl.cnf
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version /proc/vmstat
    /proc/filesystems /proc/sys/vm /sys/devices/system /sys/fs/cgroup /sys/kernel/mm
    /dev/null /dev/zero /dev/random /dev/urandom
    /System/Library /Library/Fonts /Library/Frameworks /private/var/db/timezone /private/var/db/dyld
    /opt/homebrew/Cellar /opt/homebrew/lib /opt/local/lib /home/linuxbrew/.linuxbrew/Cellar
    ~/.fonts ~/.local/share/fonts ~/Library/Fonts ~/.duckdb/extensions
"""
_USER_PROJECT_DIRECTORIES = ["/usr/src", "/usr/local/src", "/usr/local/etc", "/usr/local/var"]
_PREFIX_ENTRIES = ["bin", "lib", "lib64", "libexec", "include", "etc/fonts", "pyvenv.cfg"]
PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))


def find_installed_paths(import_paths: Iterable[str], root: str, private: Iterable[str]) -> list[str]:
    """Return the system and package paths, split where needed to exclude `root`, `private` and `~`."""
    home = os.path.realpath(os.path.expanduser("~"))
    packages = _find_package_directories(import_paths)
    paths = [*map(os.path.expanduser, _SYSTEM_PATHS.split()), *packages, *_find_linked_packages(packages)]
    paths += [PACKAGE_DIRECTORY, sys.executable]
    for prefix in {sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix}:
        if os.path.realpath(prefix) in (home, f"{home}/.local", root):
            # The prefix also has the user's directories, so only Python's files are included.
            paths += [f"{prefix}/pyvenv.cfg", *glob.glob(f"{glob.escape(prefix)}/lib/lib*.so*")]
        else:
            paths += [f"{prefix}/{part}" for part in (*_PREFIX_ENTRIES, "share")]
    real_paths = {os.path.realpath(path) for path in paths if os.path.exists(path)}
    excluded = [root, home, *private, *_USER_PROJECT_DIRECTORIES]
    return sorted({part for path in real_paths for part in _exclude_paths(path, excluded)})


def find_import_directories(import_paths: Iterable[str], root: str, installed: list[str]) -> list[str]:
    """Return the `import_paths`, library paths and editable installs that are outside `installed`."""
    paths = [os.path.join(root, path) for path in import_paths]
    libraries = filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    projects = _find_editable_projects(_find_package_directories(paths))
    real_paths = set(map(os.path.realpath, (*paths, *libraries, *projects)))
    visible = (path for path in real_paths if not is_hidden(os.path.basename(path)))
    return sorted(path for path in visible if not any(is_within(path, parent) for parent in installed))


def _find_package_directories(import_paths: Iterable[str]) -> set[str]:
    listed = [
        path for path in (*import_paths, *sys.path) if path.endswith(("site-packages", "dist-packages"))
    ]
    return {*listed, *site.getsitepackages(), sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib")}


def _find_linked_packages(package_directories: Iterable[str]) -> Iterator[str]:
    """Yield the real locations of packages that an installer such as uv or Spack symlinks."""
    for directory in package_directories:
        for record in glob.glob(f"{glob.escape(directory)}/*.dist-info"):
            if os.path.islink(metadata := f"{record}/METADATA") or os.path.islink(record):
                yield os.path.dirname(os.path.dirname(os.path.realpath(metadata)))


def _find_editable_projects(package_directories: Iterable[str]) -> Iterator[str]:
    # Some build tools install an import hook instead of a `sys.path` entry.
    for directory in package_directories:
        for record in glob.glob(f"{glob.escape(directory)}/*.dist-info/direct_url.json"):
            try:
                with open(record, "rb") as file:
                    origin = json.load(file)
                if origin["dir_info"]["editable"]:
                    yield unquote(urlsplit(origin["url"]).path)
            except OSError, ValueError, KeyError:
                continue


def _exclude_paths(path: str, excluded: list[str]) -> Iterator[str]:
    # Landlock cannot deny a path inside a directory that it allows.
    if not any(is_within(other, path) for other in excluded):
        yield path
    elif path not in excluded and os.access(path, os.R_OK):
        for entry in os.scandir(path):
            if not entry.is_symlink() and not entry.name.startswith("."):
                yield from _exclude_paths(entry.path, excluded)
