"""The configuration that the host sends to the supervisor and the guest."""

from msgspec import Struct

from .mechanisms import Mechanism


class LaunchConfig(Struct, frozen=True):
    mechanism: Mechanism
    directory: str
    """The sandbox's private directory, which contains the directories below."""
    root: str
    readable: list[str]
    import_paths: list[str]
    import_directories: list[str]
    """The directories outside `installed` that contain importable modules."""
    installed: list[str]
    """System directories and installed packages, which are fully readable."""
    private: list[str]
    memory_limit_mb: int | None
    disk_limit_mb: int
    ungranted: tuple[str, ...] = ()
    """Paths of `installed` on whose file system Landlock grants have no effect. The broker opens them."""

    @property
    def temp_directory(self) -> str:
        return f"{self.directory}/scratch"

    @property
    def staging(self) -> str:
        return f"{self.directory}/{STAGING_SUBDIRECTORY}"

    @property
    def shared_memory(self) -> str:
        """The directory that replaces /dev/shm for the guest."""
        return f"{self.directory}/shm"

    @property
    def probe_directory(self) -> str:
        """The directory of the self-test's files. Only its subdirectory `allowed` is granted."""
        return f"{self.directory}/probes"


STAGING_SUBDIRECTORY = "overlay/staging"
IMPORT_SEARCH_SUFFIX = "/././"
"""Appended to the path of a directory that the guest lists only to find a module."""
KILLED_MESSAGE = "The sandbox's process was killed."
