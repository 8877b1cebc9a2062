"""Runs turns with injected faults in one kernel, and asserts the invariants after each."""

import contextlib
import dataclasses
import itertools
import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

import psutil

from jupyter_opendatasci.models import SUMMARY_MODEL
from jupyter_opendatasci.sandbox.output.collector import strip_terminal_codes
from jupyter_opendatasci.workspace.undo import MAX_UNDO_DEPTH
from tests.support.fake_server import FakeServer

from . import workload
from .custom_kernel import CustomKernel
from .disks import create_disks
from .faults import FAULTS, INTERRUPT_START_FUNCTIONS

TIMEOUT_SECONDS = 60
DESCRIPTOR_TOLERANCE = 4
"""The number of open connections to the model and the summary model varies."""
EXPECTED_ERRORS = ("TurnError", "KeyboardInterrupt")


class Scenario:
    def __init__(self, directory):
        self.disks = create_disks(directory)
        self.generation = 0
        self.seconds = 1.0
        """Duration of the fastest turn without faults."""
        self.interrupt_point_counts = {}
        """Number of interruptible points in a turn, for each key of `INTERRUPT_START_FUNCTIONS`."""
        self._turns = itertools.count()
        self._seen_processes = set()
        self._reset_faults()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.server = stack.enter_context(FakeServer())
            self.server.responder = self._build_reply
            system = str(self.disks.system)
            directories = {"TMPDIR": system, "XDG_CACHE_HOME": f"{system}/cache"}
            python = [*self.disks.launcher, sys.executable]
            self.kernel = stack.enter_context(
                CustomKernel(python, self.disks.work, self.server.env | directories)
            )
            self._process = psutil.Process(self.kernel.pid)
            hooks_path = str(Path(__file__).with_name("kernel_hooks.py"))
            self.kernel.run(f"_hooks = __import__('runpy').run_path({hooks_path!r})")
            self.kernel.run(f"{workload.SETUP_CODE}\n%load_ext opendatasci")
            self.run_clean_turn()
            for name, start in INTERRUPT_START_FUNCTIONS.items():
                self.interrupt_point = start, -1
                self.run_clean_turn()
                self.interrupt_point_counts[name] = self._interrupt_point_count
            self._descriptors = self._process.num_fds()
            self._resources = stack.pop_all()
        return self

    def __exit__(self, kind, *_):
        with self._resources:
            if kind is None:
                self.kernel.run("%unload_ext opendatasci")
                self.kernel.run("1 / 0", check=False)  # IPython retains the frames of the last exception.
                self._assert_no_leaks(processes=0, sandboxes=0, undo_directories=0)

    def run_round(self, faults, rng):
        """Run one turn with `faults` and one without. Return whether the first was applied, as a label."""
        with self.cleanup:
            for name in faults:
                FAULTS[name](self, rng)
            cell = self._run_turn()
        applied = self._assert_atomic(cell)
        if applied and (not cell.ok or rng.random() < 0.1):
            undone = self.kernel.run("%agent undo")
            self.generation -= 1
            assert self._read_state() == workload.get_expected_state(self.generation), (
                f"undo failed: {self._describe_cell(cell)}\n{undone.text}"
            )
        self.run_clean_turn()
        self._assert_no_leaks(processes=2, sandboxes=1, undo_directories=min(self.generation, MAX_UNDO_DEPTH))
        return "applied" if applied else "nothing applied"

    def run_clean_turn(self):
        started = time.monotonic()
        cell = self._run_turn()
        self.seconds = min(self.seconds, time.monotonic() - started)
        assert cell.ok, f"a turn without faults failed: {self._describe_cell(cell)}"
        self._assert_atomic(cell)

    def schedule_after_request(self, request, seconds, action):
        self._timers.append((request, threading.Timer(seconds, action)))

    def interrupt_kernel(self):
        self.kernel.manager.interrupt_kernel()

    def list_children(self):
        """Return the kernel's descendant processes, the supervisor first."""
        children = self._process.children(recursive=True)
        self._seen_processes.update(children)
        return children

    def _reset_faults(self):
        self.reply_overrides, self.interrupt_point, self.cleanup = {}, None, contextlib.ExitStack()
        self._timers, self._requests = [], itertools.count()

    def _build_reply(self, body):
        reply = workload.build_reply(body, self._prompt, self.generation)
        if body["model"] == SUMMARY_MODEL:
            return reply
        number = next(self._requests)
        for request, timer in self._timers:
            if request == number:
                timer.start()
        return dataclasses.replace(reply, **self.reply_overrides.get(number, {}))

    def _run_turn(self):
        kernel, self._prompt, self._interrupt_location = self.kernel, f"Turn {next(self._turns)}.", ""
        if self.interrupt_point:
            kernel.run(f"_injector = _hooks['InterruptInjector']{self.interrupt_point!r}")
        cell = kernel.send(f"%%agent --apply always\n{self._prompt}", cell_id=self._prompt)
        self._wait_for_cell(cell)
        for _, timer in self._timers:
            timer.cancel()
            if timer.is_alive():
                timer.join()
        if self.interrupt_point:
            self._interrupt_point_count, self._interrupt_location = json.loads(
                kernel.evaluate("_injector.uninstall()")
            )
        self._reset_faults()
        # An interrupt can close the connection while a request is being sent.
        rejections = [reason for reason in self.server.rejected if "truncated" not in reason]
        assert not rejections, f"the thread is not valid: {rejections}"
        self.server.requests.clear()
        return cell

    def _wait_for_cell(self, cell):
        try:
            self.kernel.collect_messages(cell, timeout=TIMEOUT_SECONDS)
        except queue.Empty:  # ipykernel sends no reply when SIGINT arrives after the cell has finished.
            cell.reply = {"status": "error", "ename": "KeyboardInterrupt"}

    def _read_state(self):
        return json.loads(self.kernel.evaluate("_hooks['read_state'](globals())"))

    def _describe_cell(self, cell):
        traceback = strip_terminal_codes("\n".join(cell.reply.get("traceback", [])))[-1500:]
        return f"{cell.error or 'ok'} {self._interrupt_location}\n{cell.text[-600:]}\n{traceback}"

    def _assert_atomic(self, cell):
        state, description = self._read_state(), self._describe_cell(cell)
        applied = state == workload.get_expected_state(self.generation + 1)
        assert applied or state == workload.get_expected_state(self.generation), (
            f"partially applied: {state}\n{description}"
        )
        assert applied or not cell.ok, f"the cell succeeded without its changes: {description}"
        assert cell.ok or cell.reply["ename"] in EXPECTED_ERRORS, f"no clear error: {description}"
        if applied:
            # The interrupt may arrive after the commit; the cell must then report the changes as applied.
            assert cell.ok or cell.reply["ename"] == "KeyboardInterrupt", (
                f"a failed turn was applied: {description}"
            )
            assert "nothing applied" not in cell.text, (
                f"applied, but the cell reports otherwise: {description}"
            )
        self.generation += applied
        return applied

    def _assert_no_leaks(self, **limits):
        """Poll until background cleanup brings the resource counts within `limits`."""
        deadline = time.monotonic() + TIMEOUT_SECONDS / 6
        while leaks := self._find_leaks(**limits):
            assert time.monotonic() < deadline, f"leaked: {leaks}"
            self.kernel.run("__import__('gc').collect();")

    def _find_leaks(self, processes, sandboxes, undo_directories):
        children = self.list_children()
        self._seen_processes = set(filter(_is_running, self._seen_processes))
        system = self.disks.resolve_in_process(self.kernel.pid, self.disks.system)
        names = [name for name in os.listdir(system) if name != "cache"]
        sandbox = [name for name in names if name.startswith(".opendatasci-")]
        undo = [name for name in names if name.startswith("opendatasci-kept-")]
        notes = self.disks.resolve_in_process(self.kernel.pid, self.disks.work) / ".opendatasci"
        leaks = {
            "processes": len(children) > processes and children,
            "orphans": self._seen_processes - set(children),
            "descriptors": max(self._process.num_fds() - self._descriptors - DESCRIPTOR_TOLERANCE, 0),
            "sandbox directories": sandbox[sandboxes:],
            "undo directories": undo[undo_directories:],
            "temporary files": set(names) - {*sandbox, *undo},
            "partial writes": [*system.glob("cache/**/*.tmp"), *notes.glob("**/*.tmp")],
        }
        return {label: leak for label, leak in leaks.items() if leak}


def _is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
