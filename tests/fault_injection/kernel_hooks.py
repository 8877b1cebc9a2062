"""Runs in the kernel under test: reads the user's state, and raises SIGINT at an exact point."""

import json
import os
import signal
import sys
from pathlib import Path

import numpy as np

import jupyter_opendatasci

PACKAGE = os.path.dirname(jupyter_opendatasci.__file__)


def read_state(variables):
    values = {name: value for name, value in variables.items() if name.startswith("made_")}
    values |= {name: variables.get(name, -1) for name in ("df", "grid", "total")}
    values["notes"] = variables["notes"]["count"]
    summary = {name: sorted({int(np.min(value)), int(np.max(value))}) for name, value in values.items()}
    for path in Path().iterdir():
        if path.name != ".opendatasci":
            summary[path.name] = [path.stat().st_size, path.read_text().strip()]
    return json.dumps(summary)


class InterruptInjector:
    """Counts the points where package code can receive a signal, and raises SIGINT at `target_index`.

    A timer would rarely hit the millisecond in which changes are applied, and is not reproducible.
    """

    def __init__(self, start, target_index=-1):
        """Start counting when the function with the qualified name `start` is called."""
        self.start, self.target_index = start, target_index
        self.count, self.location = 0, ""
        sys.setprofile(self._on_profile_event)

    def uninstall(self):
        sys.setprofile(None)
        return json.dumps([self.count, self.location])

    def _on_profile_event(self, frame, event, _):
        if event not in ("call", "c_return") or not (self.count or frame.f_code.co_qualname == self.start):
            return
        package_frame = frame.f_back if event == "call" else frame
        if package_frame and package_frame.f_code.co_filename.startswith(PACKAGE):
            self.count += 1
            if self.count == self.target_index:
                self.location = (
                    f"{package_frame.f_code.co_filename.removeprefix(PACKAGE)}:{package_frame.f_lineno}"
                )
                signal.raise_signal(signal.SIGINT)
