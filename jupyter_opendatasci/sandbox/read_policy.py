"""Decides which files generated code may read. All paths are absolute, with symlinks resolved."""

import os
import re
import sys
from collections.abc import Iterable

_CONFIG_EXTENSIONS = "json|ya?ml|toml|ini|cfg|conf|txt|py|sh|xml|properties|pickle"
SECRET_NAME_PATTERNS = (
    r"\..*",
    r".*\.(pem|key|p8|p12|pfx|ppk|jks|keystore|keytab|kdbx|gpg|ovpn|env|secrets?|token|tfvars|tfstate.*)",
    r"id_(rsa|dsa|ecdsa|ed25519)([_.-].*)?",
    rf"(.*[_.-])?(credentials?|creds|secrets?|passwords?)(\.({_CONFIG_EXTENSIONS}))?",
    rf"(.*[_.-])?((api|access|private|secret)[_-]?keys?)(\.({_CONFIG_EXTENSIONS}))?",
    r"((.*[_ ])?(credentials|access[_-]?keys|passwords)|secrets?|api[_-]?keys?)\.csv",
    r"(.*[_-])?token(\.(json|txt|pickle))?",
    r"(client[_-]secret|service[_-]?account).*\.json",
    r"(secrets?|credentials)\..*\.(json|ya?ml|toml)",
    r"kaggle\.json|kubeconfig|_?netrc|pgpass(\.conf)?|rclone\.conf|htpasswd",
    r"kernel-(v[0-9].*|[0-9a-f-]+)\.json|(jp|nb)server-[0-9]+(\.json|-open\.html)|jupyter_cookie_secret",
)
"""Written in the regular expression syntax that Python and macOS profiles have in common."""
_SECRET_NAME_PATTERN = re.compile("|".join(SECRET_NAME_PATTERNS), re.IGNORECASE | re.DOTALL)
_CODE_SUFFIXES = (".py", ".pyi", ".pyc", ".so", ".dylib")
_METADATA_SUFFIXES = (".dist-info", ".egg-info")
_PSEUDO_FILE_SYSTEMS = ("/proc", "/sys")
# Libraries probe these paths and work without them, so a refusal is not reported to the user.
_PROBED_DIRECTORIES = (
    *("/etc", "/usr", "/dev", "/boot", "/run/systemd", "/run/user", "/var/cache", "/var/lib/sss"),
    *("/private/etc", "/private/var/db", "/Library", "/System"),
)
_PROBED_FILES = ("pyproject.toml", "setup.cfg", "tox.ini", "pyvenv.cfg", "matplotlibrc")


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dot-file's name or matches a secret's pattern."""
    return _SECRET_NAME_PATTERN.fullmatch(name) is not None


def is_within(path: str, directory: str) -> bool:
    return path == directory or path.startswith(directory.rstrip("/") + "/")


def is_home_or_ancestor(directory: str) -> bool:
    """Return whether `directory` contains or is `~`. A grant of it covers only its direct files."""
    return is_within(os.path.realpath(os.path.expanduser("~")), directory)


def select_outermost(paths: Iterable[str]) -> list[str]:
    """Return the sorted `paths` that are not within another of them."""
    roots: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not roots or not is_within(path, roots[-1]):
            roots.append(path)
    return roots


def resolve_symlinks(path: str, *, follow: bool) -> str:
    """Return `realpath(path)`, leaving a symlink in the last component unresolved unless `follow`."""
    parent, name = os.path.split(path.rstrip("/"))
    if follow or name in ("", ".", ".."):
        return os.path.realpath(path)
    return os.path.join(os.path.realpath(parent), name)


def find_private_paths(root: str = "~") -> list[str]:
    """Return the paths that no grant covers: this package's directories and Jupyter's control files."""
    # Deferred, because the supervisor imports this module and needs none of these.
    import tempfile

    from jupyter_core.paths import jupyter_config_dir, jupyter_runtime_dir

    from ..config import get_cache_directory, get_config_directory, get_data_directory

    paths = [
        os.path.realpath(directory)
        for directory in (get_config_directory(), get_data_directory(), get_cache_directory())
    ]
    # If Jupyter is configured to use a shared directory, its files are hidden by name instead.
    shared = [os.path.realpath(os.path.expanduser(path)) for path in (root, "~", tempfile.gettempdir())]
    for directory in map(os.path.realpath, (jupyter_runtime_dir(), jupyter_config_dir())):
        if not any(is_within(path, directory) for path in shared):
            paths.append(directory)
    if (kernel := sys.modules.get("ipykernel.kernelapp")) and kernel.IPKernelApp.initialized():
        paths.append(os.path.realpath(kernel.IPKernelApp.instance().abs_connection_file))
    return paths


def is_readable(readable: Iterable[os.PathLike[str] | str], path: os.PathLike[str] | str) -> bool:
    """Return whether the grants in `readable` permit opening or listing `path`, following symlinks."""
    return create_read_policy(readable).is_granted(os.path.realpath(path))


def create_read_policy(readable: Iterable[os.PathLike[str] | str]) -> ReadPolicy:
    grants = [os.path.realpath(grant) for grant in readable]
    return ReadPolicy("/", grants, (), find_private_paths(*grants[:1]))


class ReadPolicy:
    def __init__(
        self, root: str, readable: Iterable[str], import_directories: Iterable[str], private: Iterable[str]
    ) -> None:
        self.root = root
        self.readable = {path: is_home_or_ancestor(path) for path in readable}
        self.import_directories = {path: is_home_or_ancestor(path) for path in import_directories}
        self._private = (*private, *_PSEUDO_FILE_SYSTEMS)

    def is_private(self, path: str) -> bool:
        return any(is_within(path, private) for private in self._private)

    def is_granted(self, path: str) -> bool:
        """Return whether `path` is in the workspace or in a directory that the user allowed."""
        return self._is_covered(self.readable, path)

    def is_importable(self, path: str, *, is_search: bool = False) -> bool:
        """Return whether `path` is importable code or package data, or a directory in an import search."""
        if not self._is_covered(self.import_directories, path):
            return False
        if os.path.isdir(path):
            return is_search or self._is_in_package(path)
        is_code = path.endswith(_CODE_SUFFIXES) or ".so." in os.path.basename(path)
        return is_code or path in self.import_directories or self._is_in_package(os.path.dirname(path))

    def find_grantable_directory(self, path: str) -> str | None:
        """Return the directory to ask the user to allow for `path`, or None if no prompt is appropriate."""
        if self.is_private(path) or os.path.basename(path) in _PROBED_FILES:
            return None
        for probed in (*_PROBED_DIRECTORIES, *map(os.path.realpath, (sys.prefix, sys.base_prefix))):
            if is_within(path, probed) and not (is_within(self.root, probed) or is_home_or_ancestor(probed)):
                return None
        if has_hidden_component(path, os.path.commonpath([path, self.root])):
            return None
        parent = os.path.dirname(path) if os.path.isfile(path) else path
        return parent if os.path.isdir(parent) and not is_hidden(os.path.basename(parent)) else None

    def _is_covered(self, grants: dict[str, bool], path: str) -> bool:
        for grant, shallow in grants.items():
            if not is_within(path, grant) or has_hidden_component(path, grant):
                continue
            if not shallow or path == grant or (os.path.dirname(path) == grant and not os.path.isdir(path)):
                return not self.is_private(path)
        return False

    def _is_in_package(self, directory: str) -> bool:
        while directory not in self.import_directories and directory != "/":
            if directory.endswith(_METADATA_SUFFIXES) or os.path.isfile(f"{directory}/__init__.py"):
                return True
            directory = os.path.dirname(directory)
        return False


def has_hidden_component(path: str, directory: str) -> bool:
    return any(is_hidden(name) for name in path[len(directory) :].split("/"))
