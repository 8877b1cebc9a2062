"""Runs a cell in a real kernel, directly or as the step of a scripted turn that is then undone."""

import ast
import hashlib
import itertools
import json
import re
import time
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.overhead.scripted_server import ScriptedModel
from jupyter_opendatasci.turns import Turn
from tests.support.fake_server import python_reply, text_reply
from tests.support.kernel_client import Kernel

from .observations import AgentObservation, Observation, State, Variable, read_cell, read_tool_result

PROBE_DIRECTORY = Path(__file__).with_name("probes")
_DIGEST_STEP = "__import__('parity_snapshot').print_caller_digests()"
_IGNORED_DIRECTORIES = {"__pycache__", ".opendatasci"}
_TURN_OVERHEAD_SECONDS = 120


class KernelDriver:
    def __init__(self, kernel: Kernel, root: Path, timeout: float) -> None:
        self._kernel, self._root, self._timeout = kernel, root, timeout
        self._thread_numbers = itertools.count()
        self._file_digests: dict[tuple[int, int, int], str] = {}

    def set_generators(self, state: State) -> None:
        self._call_probe("write_generators", state.generators)

    def read_state(self) -> State:
        variables = {
            name: Variable(**fields) for name, fields in self._call_probe("describe_variables").items()
        }
        paths = (path for path in self._root.rglob("*") if _IGNORED_DIRECTORIES.isdisjoint(path.parts))
        files = {str(path.relative_to(self._root)): self._hash_file(path) for path in paths}
        return State(variables, files, self._call_probe("read_generators"))

    def run_in_kernel(self, code: str) -> Observation:
        """Run `code` as a cell. Interrupt it and raise `TimeoutError` if it exceeds the timeout."""
        started = time.perf_counter()
        cell = self._kernel.send(code)
        self._kernel.collect_messages(
            cell, lambda _: time.perf_counter() - started > self._timeout, timeout=1e6
        )
        seconds = time.perf_counter() - started
        if not cell.idle:
            self._kernel.manager.interrupt_kernel()
            self._kernel.collect_messages(cell)
            raise TimeoutError(f"The cell ran for more than {self._timeout:g} s in the kernel.")
        observation = read_cell(cell)
        observation.state, observation.seconds = self.read_state(), seconds
        return observation

    def run_as_step(self, code: str, model: ScriptedModel) -> AgentObservation:
        """Run `code` as a step, apply the turn and pull its objects, read the state, then undo all of it."""
        thread = f"cell{next(self._thread_numbers)}"
        model.reset()
        model.add_replies([python_reply(code), python_reply(_DIGEST_STEP), *[text_reply("Done.")] * 3])
        magic = f"%%agent --apply always --thread {thread}\nRun the code of {thread}."
        cell = self._kernel.run(magic, check=False, timeout=self._timeout + _TURN_OVERHEAD_SECONDS)
        if not (record := self._call_probe("read_turn", thread)) or not model.count_requests():
            raise RuntimeError(f"The turn did not start. {cell.error}")
        turn = msgspec.convert(record, Turn)
        results = [message for message in turn.messages if message.role == "tool"]
        observation = read_tool_result(results[0]) if results else AgentObservation()
        observation.error = cell.error or observation.error
        if len(results) > 1 and not cell.error:
            if results[1].is_error:
                raise RuntimeError(f"The sandbox's variables could not be read: {results[1].content}")
            digests = json.loads("".join(o.text for o in results[1].outputs if o.kind == "stdout"))
            observation.sandbox_digests = {name: f"{digest:016x}" for name, digest in digests.items()}
            first, second, *_ = model.get_request_times(model.count_requests())
            observation.seconds = second - first
        for note in self._call_probe("read_pending_notes"):
            if closed := re.search(r"were closed \((.+)\)", note):
                observation.unreturned |= dict.fromkeys(closed[1].split(", "), note)
        pull_count = self._pull_objects(turn, observation) if turn.applied else 0
        observation.state = self.read_state()
        for _ in range(pull_count + 1):
            self._kernel.run("%agent undo", check=False)  # The comparison detects an undo that failed.
        observation.state_after_undo = self.read_state()
        return observation

    def _pull_objects(self, turn: Turn, observation: AgentObservation) -> int:
        pull_count = 0
        for change in turn.changes:
            if change.action == "kept" and change.target == "variable":
                reply = self._kernel.run(f"%agent pull {change.name}", check=False)
                pull_count += reply.ok
                if not reply.ok:
                    is_explained = "stays in the sandbox" in change.summary
                    observation.unreturned[change.name] = change.summary if is_explained else reply.error
        return pull_count

    def _call_probe(self, function: str, *arguments: str) -> Any:
        """Call a function of `parity_probe` silently, so that it adds no history and no variable."""
        expression = f"__import__('parity_probe').{function}(*{arguments!r})"
        reply = self._kernel.client.execute_interactive(
            "", silent=True, user_expressions={"value": expression}, output_hook=lambda _: None, timeout=300
        )
        result = reply["content"]["user_expressions"]["value"]
        if result["status"] != "ok":
            raise RuntimeError(f"parity_probe.{function} raised {result['ename']}: {result['evalue']}")
        return json.loads(ast.literal_eval(result["data"]["text/plain"]))

    def _hash_file(self, path: Path) -> str:
        if not path.is_file():
            return "a directory or special file"
        status = path.stat()
        version = status.st_ino, status.st_size, status.st_ctime_ns
        if version not in self._file_digests or time.time_ns() - status.st_ctime_ns < 10**9:
            with path.open("rb") as file:
                self._file_digests[version] = hashlib.file_digest(file, "sha1").hexdigest()[:16]
        return self._file_digests[version]
