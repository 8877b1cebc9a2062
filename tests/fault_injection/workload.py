"""The workload of every turn: it advances variables and files by one generation.

Each step increments existing values, so both a repeated and a lost step are detected.
"""

import json

from jupyter_opendatasci.models import SUMMARY_MODEL
from tests.support.fake_server import Reply, python_reply, text_reply

ROWS = 200_000
"""Large enough that the frame and the array are sent in separate file descriptors."""
TABLE_BYTES = 100_000

SETUP_CODE = f"""
import numpy as np, pandas as pd
from pathlib import Path
df = pd.DataFrame({{'count': np.zeros({ROWS}, int)}})
grid, notes, total, made_0 = np.zeros({ROWS}), {{'count': 0}}, 0, 0
Path('table.csv').write_text('0'.rjust({TABLE_BYTES}))
Path('log.txt').write_text('')
Path('part_0.csv').write_text('0');
"""


def get_steps(generation):
    current, following = generation, generation + 1
    return [
        f"df['count'] += 1\ngrid += 1\nmade_{following} = made_{current} + 1\ndel made_{current}",
        "import os, pathlib\n"
        f"_count = str(int(pathlib.Path('table.csv').read_text()) + 1)\n"
        f"pathlib.Path('table.csv').write_text(_count.rjust({TABLE_BYTES}))\n"
        "with open('log.txt', 'a') as _log: _log.write('x')\n"
        f"pathlib.Path('part_{following}.csv').write_text(_count)\nos.remove('part_{current}.csv')",
        # In odd generations, the word `random` forces a checkpoint instead of re-execution.
        "notes['count'] += 1" + "  # random" * (generation % 2),
        "total += 1",
    ]


def get_expected_state(generation):
    """Return what `kernel_hooks.read_state` must report at `generation`."""
    variables = {name: [generation] for name in ("df", "grid", "notes", "total", f"made_{generation}")}
    files = {"table.csv": [TABLE_BYTES, str(generation)], "log.txt": [generation, "x" * generation]}
    return variables | files | {f"part_{generation}.csv": [len(str(generation)), str(generation)]}


def build_reply(body, prompt, generation):
    """Return the next scripted reply: retry a lost step, and fail the request after any other error."""
    if body["model"] == SUMMARY_MODEL:
        return text_reply("Counters went up.")
    turn = json.dumps(body["messages"]).rpartition(prompt)[2]
    failed = turn.count('"is_error": true')
    if "could not be repeated" in turn or failed > turn.count("left nothing behind"):
        return Reply(fault=400, error="The scripted model gives up")
    remaining_steps = get_steps(generation)[turn.count('"tool_result"') - failed :]
    if not remaining_steps:
        return text_reply("Every counter has gone up.")
    return python_reply(
        f"{remaining_steps[0]}\nprint('Done')", "Now the next step.", thinking="One at a time."
    )
