"""Factories of turns and notebooks for the storage tests."""

import json

import nbformat
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from jupyter_opendatasci.messages import Change, Message, Output, ToolCall, Usage
from jupyter_opendatasci.storage import notebook_format, turn_serializer
from jupyter_opendatasci.storage.notebook_format import KEY, StoredTurn
from jupyter_opendatasci.turns import CodeStep, Decision, Turn

seeded_settings = settings(
    derandomize=True, database=None, deadline=None, max_examples=100, suppress_health_check=list(HealthCheck)
)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text(max_size=12),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["__proto__", "10", "2", "code"]) | st.text(max_size=4), inner, max_size=3
        )
    ),
    max_leaves=8,
)


def create_turn(prompt="Raise the prices", *, key="c1", code="df.price *= 2", arguments=None, **overrides):
    """Return a completed one-step turn, with the marker PLANTED in each field that can quote data."""
    call = ToolCall("call1", "run_python", {"code": code} | (arguments or {}))
    fields = {
        "state": "done",
        "key": key,
        "messages": [
            Message("user", f"Variables: PLANTED\n\n{prompt}"),
            Message("assistant", "Looking.", [call], thinking_content="PLANTED", native={"block": "PLANTED"}),
            Message("tool", "PLANTED", tool_call_id="call1", outputs=[Output("stdout", "PLANTED")]),
            Message("assistant", "A draft."),
            Message("user", "No output backs PLANTED"),
            Message("assistant", "They are raised."),
        ],
        "steps": [CodeStep("call1", code, output="seen")],
        "decisions": [Decision("apply", "bound", "Apply"), Decision("ask", "which", "All")],
        "changes": [Change("variable", "df", "replaced", "'PLANTED' → 2", "before", "after", True)],
        "reads": {"df": "before"},
        "applied": True,
        "usage": Usage(100, 20, cost=1.0),
        "seconds": 2.0,
    }
    return Turn.new(prompt, "cell", **fields | overrides)


def create_entry(turn, thread="main"):
    return StoredTurn.from_record(turn_serializer.serialize_turn(thread, turn))


def serialize_turns(*turns):
    return notebook_format.serialize_entries(
        turn if isinstance(turn, StoredTurn) else create_entry(turn) for turn in turns
    )


def create_notebook(cells, metadata=None):
    """Return a notebook. `cells` maps each cell id to the records in its outputs' metadata."""
    code_cells = [
        nbformat.v4.new_code_cell(
            "%%agent\nRaise the prices",
            id=cell_id,
            outputs=[nbformat.v4.new_output("display_data", metadata={KEY: record}) for record in records],
        )
        for cell_id, records in cells.items()
    ]
    notebook = nbformat.v4.new_notebook(cells=code_cells, metadata={KEY: metadata} if metadata else {})
    return json.loads(json.dumps(notebook))
