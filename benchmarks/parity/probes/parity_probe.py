"""The functions that the benchmark calls in the kernel between cells. Each returns JSON."""

import ast
import json
import random

import msgspec
import numpy as np
import parity_snapshot
from IPython import get_ipython

from jupyter_opendatasci.notebook.magics import get_session


def read_generators() -> str:
    return json.dumps(
        repr((random.getstate(), msgspec.to_builtins(np.random.get_state(), enc_hook=np.ndarray.tolist)))
    )


def write_generators(text: str) -> str:
    builtin_state, numpy_state = ast.literal_eval(text)
    random.setstate(builtin_state)
    np.random.set_state(numpy_state)
    return "null"


def describe_variables() -> str:
    return json.dumps(parity_snapshot.describe_variables(get_ipython().user_ns))


def read_pending_notes() -> str:
    """Return the notes about the last turn that the model will receive with the next prompt."""
    return json.dumps(get_session(get_ipython()).agent.working_copy._notes)


def read_turn(thread: str) -> str:
    turns = [turn for name, turn in get_session(get_ipython()).threads.iter_turns() if name == thread]
    return msgspec.json.encode(turns[-1] if turns else None).decode()
