"""Skills, skill domains and the stores that load them."""

import functools
import itertools
import logging
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..config import get_config_directory
from ..filesystem import STATE_DIRECTORY, is_symlink_free, read_text_prefix

BUILTIN_DIRECTORY = Path(__file__).with_name("builtin")
MAX_CHARACTERS = 32_000
MAX_ENTRIES = 500
"""The maximum number of files and directories scanned in one skills directory."""
_MAX_DESCRIPTION_CHARACTERS = 200
_MAX_INDEX_CHARACTERS = 4_000
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.{0,4000}?)\n---[ \t]*(?:\n|$)", re.S)
# A YAML parser would reject the many published skills with an unquoted colon in their description.
_DESCRIPTION = re.compile(r"^description:[ \t]*(?:[>|][+-]?$)?(.*(?:\n[ \t].*)*)", re.M)
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Skill:
    """Instructions for one kind of task. A `name` such as `finance/churn` makes it a child of `finance`."""

    name: str
    description: str = ""
    content: str = ""


@dataclass(frozen=True)
class SkillDomain:
    """An overview of a subject. Its child skills are listed to the model only after it loads the domain."""

    name: str
    description: str = ""
    content: str = ""


class BaseSkillStore(ABC):
    @abstractmethod
    def skills(self) -> list[Skill]:
        """Return every skill. The agent calls this in each turn, so it must be fast."""

    def domains(self) -> list[SkillDomain]:
        return []

    def load(self, name: str) -> Skill | SkillDomain | None:
        return _get_entries(self).get(name)


class LocalSkillStore(BaseSkillStore):
    """Loads built-in, workspace and user skills, in that order. The last skill with a given name wins."""

    def __init__(self, workspace_root: str | os.PathLike[str] | None = None) -> None:
        self._root = None if workspace_root is None else Path(workspace_root).resolve()

    def skills(self) -> list[Skill]:
        return [entry for entry in self._find_entries() if isinstance(entry, Skill)]

    def domains(self) -> list[SkillDomain]:
        return [entry for entry in self._find_entries() if isinstance(entry, SkillDomain)]

    def _find_entries(self) -> list[Skill | SkillDomain]:
        root = self._root
        workspace = [(root / name / "skills", root) for name in (".agents", STATE_DIRECTORY)] if root else []
        sources = [(BUILTIN_DIRECTORY, None), *workspace, (get_config_directory() / "skills", None)]
        return list({entry.name: entry for source in sources for entry in _scan_directory(*source)}.values())


def format_skill_index(store: BaseSkillStore, parent: str = "") -> str:
    """Return one line for each child of the entry named `parent`, or for each top-level entry."""
    entries = _get_entries(store)
    children = [entry for name, entry in entries.items() if _find_parent(name, entries) == parent]
    index = "\n".join(f"- {entry.name}: {entry.description}".removesuffix(": ") for entry in children)
    if len(index) > _MAX_INDEX_CHARACTERS:
        index = ", ".join(entry.name for entry in children)
    if len(index) > _MAX_INDEX_CHARACTERS:
        index = f"{index[:_MAX_INDEX_CHARACTERS]}… ({len(children)} in all)"
    return index


def _get_entries(store: BaseSkillStore) -> dict[str, Skill | SkillDomain]:
    entries: list[Skill | SkillDomain] = [*store.skills(), *store.domains()]
    return {entry.name: entry for entry in entries}


def _find_parent(name: str, entries: dict[str, Skill | SkillDomain]) -> str:
    while name and (name := name.rpartition("/")[0]) not in entries:
        pass
    return name


def _scan_directory(directory: Path, untrusted_root: Path | None) -> Iterator[Skill | SkillDomain]:
    """Yield the skills and domains in `directory`. If `untrusted_root` is set, symlinks are not followed."""
    if untrusted_root and not is_symlink_free(untrusted_root, directory):
        return
    files = _walk_directory(str(directory), untrusted_root is None, depth=3)
    for file in itertools.islice(files, MAX_ENTRIES):
        name = file.path[len(str(directory)) + 1 :].replace(os.sep, "/").removesuffix(".md")
        parent, _, stem = name.rpartition("/")
        try:
            if file.name.endswith(".md") and file.is_file() and stem != "README":
                stat = file.stat()
                description, content = _parse_skill_file(file.path, stat.st_mtime_ns, stat.st_size)
                cls = SkillDomain if parent and stem == "DOMAIN" else Skill
                yield cls(parent if parent and stem in ("SKILL", "DOMAIN") else name, description, content)
        except OSError as error:
            _logger.info("A skill file was skipped: %s", error.strerror)


def _walk_directory(directory: str, follow_links: bool, depth: int) -> Iterator[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as listing:
            entries = sorted(itertools.islice(listing, MAX_ENTRIES), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if not entry.name.startswith(".") and (follow_links or not entry.is_symlink()):
            yield entry
            if depth and os.path.isdir(entry):
                yield from _walk_directory(entry.path, follow_links, depth - 1)


@functools.lru_cache(maxsize=4 * MAX_ENTRIES)
def _parse_skill_file(path: str, mtime_ns: int, size: int) -> tuple[str, str]:
    """Return the description and content of `path`. The description defaults to the first line of prose."""
    content, description = read_text_prefix(Path(path), MAX_CHARACTERS), ""
    if front_matter := _FRONT_MATTER.match(content):
        content, match = content[front_matter.end() :], _DESCRIPTION.search(front_matter[1])
        description = match[1].strip().strip("'\"") if match else ""
    prose = (line for line in content.splitlines() if line.strip() and not line.startswith("#"))
    return " ".join((description or next(prose, "")).split())[:_MAX_DESCRIPTION_CHARACTERS], content.strip()
