"""Finds the changes of a proposal that cannot be applied without each other."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from ..messages import Change
from ..sandbox.staged_file import StagedFile
from ..values.object_graph import has_identity
from ..workspace.databases.access import DUCKDB_LOG_SUFFIX, SQLITE_SIDECAR_SUFFIXES
from ..workspace.file_transaction import list_ancestors
from .object_transfer import ObjectPlan

_SHAPEFILE_SUFFIXES = (".shx", ".dbf", ".prj", ".cpg")


class RequirementGraph:
    """For each change, the indices of the changes that it directly requires."""

    def __init__(self, changes: Sequence[Change]) -> None:
        self._changes = changes
        self._edges: list[set[int]] = [set() for _ in changes]
        selectable = [(index, change) for index, change in enumerate(changes) if change.action != "kept"]
        self._variables = {change.name: index for index, change in selectable if change.target == "variable"}
        self._files = {change.name: index for index, change in selectable if change.target == "file"}

    def to_lists(self) -> list[list[int]]:
        return [sorted(required - {index}) for index, required in enumerate(self._edges)]

    def add_required_outputs(self, names: Collection[str]) -> None:
        """Make every selection include the variables `names`, which `--out` promises."""
        for index in (*self._variables.values(), *self._files.values()):
            self._require(index, names)

    def add_aliases(self, data: Mapping[str, Any]) -> None:
        """Join the replaced variables that are names for one object."""
        aliases: dict[int, list[int]] = {}
        for name, index in self._variables.items():
            if name in data and self._changes[index].before and has_identity(data[name]):
                aliases.setdefault(id(data[name]), []).append(index)
        for indices in aliases.values():
            self._join(indices)

    def add_moves(self) -> None:
        """Make each deletion require a change that holds the deleted content under another name."""
        destinations: dict[tuple[str, str], int] = {}
        for index, change in enumerate(self._changes):
            if change.after and change.action != "kept":
                destinations.setdefault((change.target, change.after), index)
        for index, change in enumerate(self._changes):
            if change.action == "deleted" and (change.target, change.before) in destinations:
                self._edges[index].add(destinations[change.target, change.before])

    def add_objects(self, plan: ObjectPlan) -> None:
        """Make each object require the helpers and the new variables that it may read."""
        variables, changes = self._variables, self._changes
        objects = {name for name, index in variables.items() if changes[index].runs_code}
        new_data = {name for name, index in variables.items() if not changes[index].before} - objects
        for name in objects:
            self._require(variables[name], plan.closures.get(name, ()))
            if definition := plan.definitions.get(name):
                self._require(variables[name], definition.find_usage().reads & (objects | new_data))
        # The other objects share one pickle, so loading one runs the code of all.
        if pickled := sorted(variables[name] for name in objects - plan.definitions.keys()):
            self._join(pickled)
            self._require(pickled[0], new_data)

    def add_files(self, contents: Mapping[str, StagedFile]) -> None:
        """Join both ends of a rename, a directory and its entries, and a file and its sidecar files."""
        for name, index in self._files.items():
            stem, suffix = posixpath.splitext(name)
            related = [*list_ancestors(name), contents[name].source]
            related += [name.removesuffix(end) for end in (*SQLITE_SIDECAR_SUFFIXES, DUCKDB_LOG_SUFFIX)]
            related += [f"{stem}.shp"] * (suffix in _SHAPEFILE_SUFFIXES)
            for other in related:
                if other in self._files:
                    self._join([self._files[other], index])

    def _require(self, index: int, names: Iterable[str]) -> None:
        self._edges[index].update(self._variables[name] for name in names if name in self._variables)

    def _join(self, indices: Sequence[int]) -> None:
        self._edges[indices[0]].update(indices)
        for index in indices:
            self._edges[index].add(indices[0])
