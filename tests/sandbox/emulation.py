"""Emulates Linux systems that lack a feature, with code that runs first in the supervisor and guest."""

from jupyter_opendatasci.sandbox import process

_python_command = process.build_python_command


def filter_syscalls(action, *names):
    """Return code that loads a seccomp filter with `action` for the calls in `names`."""
    return (
        "import errno, pyseccomp as s; rules = s.SyscallFilter(s.ALLOW)\n"
        f"for name in {names!r}: rules.add_rule(s.{action}, name)\n"
        "rules.load()\n"
    )


def limit_landlock_abi(version):
    """Return code that makes the ruleset handle only the rights of ABI `version`, as that kernel would."""
    return f"import landlockpy._syscall; landlockpy._syscall.abi_version = lambda: {version}\n"


def ignore_grants(prefix):
    """Return code that leaves Landlock grants under `prefix` without effect, as on a 9p mount."""
    return (
        "from landlockpy import Ruleset; allow_path = Ruleset.allow_path\n"
        "Ruleset.allow_path = lambda self, path, access: "
        f"path.startswith({str(prefix)!r}) or allow_path(self, path, access)\n"
    )


def hide_syscall_names(*names):
    """Return code that makes libseccomp fail to resolve `names`, as an old version does."""
    return (
        "import pyseccomp; resolve = pyseccomp.resolve_syscall\n"
        f"pyseccomp.resolve_syscall = lambda arch, name: -1 if name in {names!r} else resolve(arch, name)\n"
    )


NO_LANDLOCK = filter_syscalls("ERRNO(errno.ENOSYS)", "landlock_create_ruleset")
NO_SECCOMP = filter_syscalls("ERRNO(errno.ENOSYS)", "seccomp")
NO_LIBSECCOMP = "import ctypes.util; ctypes.util.find_library = lambda name: None\n"
LISTENER_HELD = filter_syscalls("NOTIFY", "acct")


def build_command_factory(supervisor="", guest=""):
    """Return a replacement for `build_python_command`. The guest inherits the supervisor's filters."""

    def build_command(module, root):
        *command, code = _python_command(module, root)
        return [*command, (supervisor if module == "supervisor.main" else guest) + code]

    return build_command
