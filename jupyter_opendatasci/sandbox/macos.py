"""Confinement on macOS: a profile for `sandbox-exec`, in which the last rule that matches wins."""

import json
import re

from .launch_config import LaunchConfig
from .read_policy import SECRET_NAME_PATTERNS, is_home_or_ancestor

_BASE_PROFILE = """
(version 1)
(deny default)
(allow process-fork process-exec file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read)
(deny sysctl-read (sysctl-name-prefix "kern.proc"))
(allow ipc-posix-shm (ipc-posix-name-prefix "/psm_") (ipc-posix-name-prefix "/__KMP_REGISTERED_LIB_"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read* (literal "/") (subpath "/dev/fd"))
(allow file-write-data (literal "/dev/null") (subpath "/dev/fd"))
"""


def build_launcher(config: LaunchConfig) -> list[str]:
    return ["/usr/bin/sandbox-exec", "-p", build_profile(config)]


def build_profile(config: LaunchConfig) -> str:
    rules = [_BASE_PROFILE.strip()]
    secret_names = list(map(_make_case_insensitive, SECRET_NAME_PATTERNS))
    # Parents come first, so that their denials do not override the grant of a subdirectory.
    for path in sorted({*config.import_directories, *config.readable}, key=len):
        prefix = "^" + _escape_regex(path.rstrip("/"))
        if is_home_or_ancestor(path):
            names = "[^/]+" if path in config.readable else r"[^/]+\.(py|so)"
            files = f"(require-all {_format_regex(f'{prefix}/{names}$')} (vnode-type REGULAR-FILE))"
        elif path in config.readable:
            files = f"(subpath {_quote_text(path)})"
        else:
            code = _format_regex(prefix + r"/.*\.(py|pyc|so|dylib)$")
            files = f"{code} (require-all (subpath {_quote_text(path)}) (vnode-type DIRECTORY))"
        rules.append(f"(allow file-read* (literal {_quote_text(path)}) {files})")
        secrets = (_format_regex(f"{prefix}/(.*/)?({name})(/|$)") for name in secret_names)
        rules.append(f"(deny file-read-data {' '.join(secrets)})")
    rules += [f"(allow file-read* (subpath {_quote_text(path)}))" for path in config.installed]
    rules += [f"(deny file-read-data (subpath {_quote_text(path)}))" for path in config.private]
    writable = (config.temp_directory, config.staging)
    rules += [f"(allow file-read* file-write* (subpath {_quote_text(path)}))" for path in writable]
    rules.append("(deny file-write-create (vnode-type SYMLINK))\n(deny file-link)")
    return "\n".join(rules)


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _format_regex(pattern: str) -> str:
    return f"(regex {_quote_text(pattern)})"


def _escape_regex(path: str) -> str:
    return re.sub(r"[][\\.^$*+?(){}|]", r"\\\g<0>", path)


def _make_case_insensitive(pattern: str) -> str:
    """Rewrite `pattern` to match one path component in any case. Profiles have no flag for that."""

    def rewrite_token(match: re.Match[str]) -> str:
        token = match[0]
        return "[^/]" if token == "." else f"[{token}{token.upper()}]" if token.isalpha() else token

    return re.sub(r"\[.*?\]|\\.|[a-z.]", rewrite_token, pattern)
