import ctypes
import gc
import os
import platform
import tempfile
import threading

import psutil
import pytest

from jupyter_opendatasci.workspace.local import LocalWorkspace

SEGFAULT = "import ctypes; ctypes.string_at(0)"


@pytest.fixture
def minimal_harness(create_harness, tmp_path):
    """A harness that imports no data library, since each recovery starts a process."""
    return create_harness(
        LocalWorkspace(tmp_path, {"__name__": "__main__", "rows": [1]}), memory_limit_mb=600
    )


def test_crash_discards_only_the_crashed_step(minimal_harness):
    minimal_harness.run_turn(
        "import math\ndef get_seven(): return math.floor(7.5)\nalive = (n for n in range(3))"
    )
    minimal_harness.begin_turn()
    minimal_harness.run_step("rows.append(2); open('log.txt', 'a').write('a')")
    minimal_harness.run_step("partial = 1; 1 / 0", ok=False)
    for code, status in {
        SEGFAULT: "crashed",
        "_buffers = [b'x' * 10**8 for _ in range(30)]": "crashed",
    }.items():
        result = minimal_harness.run_step(
            f"rows.append('lost'); open('log.txt', 'a').write('lost'); extra = 1\n{code}", ok=False
        )
        assert result.execution.status == status and "as they were before" in result.notes[-1]
    print_state = "print(rows, partial, get_seven(), open('log.txt').read())"
    assert minimal_harness.run_step(print_state).text == "[1, 2] 1 7 a"
    assert "Make it again" in minimal_harness.run_step("next(alive)", ok=False).text
    assert set(minimal_harness.apply_proposal(minimal_harness.propose_changes())) == {
        "rows",
        "partial",
        "log.txt",
    }


def test_checkpoint_avoids_replay_of_slow_and_random_steps(minimal_harness):
    minimal_harness.run_cell("box = {'rows': rows}")
    minimal_harness.begin_turn()
    code = "import os, time; time.sleep(0.6); rows.append(os.getpid()); open('pid.txt', 'w').write(str(rows))"
    minimal_harness.run_step(code)
    minimal_harness.run_step("import random; drawn = random.random()")
    print_state = "print(rows, box['rows'] is rows, drawn, open('pid.txt').read())"
    before = minimal_harness.run_step(print_state).text
    minimal_harness.configure(timeout=0.3, memory_limit_mb=600)
    assert minimal_harness.run_step("while True: pass", ok=False).execution.status == "timeout"
    minimal_harness.configure(memory_limit_mb=600)
    assert minimal_harness.run_step(print_state).text == before and "True" in before
    assert {change.name for change in minimal_harness.propose_changes().changes} == {
        "rows",
        "box",
        "drawn",
        "pid.txt",
    }


def test_retained_object_survives_crash_without_copying_user_frame(harness):
    harness.run_cell("df = pd.DataFrame({'k': np.arange(300_000) % 2})")
    harness.run_turn("import types; holder = types.SimpleNamespace(data=df)")
    harness.run_cell("del df")
    harness.get_output(SEGFAULT, ok=False)
    assert harness.working_copy.retained_objects["holder"].payload.blob.size < 100_000
    assert harness.run_step("print(holder.data.k.sum())").text == "150000"


def test_turn_after_interrupt_starts_from_clean_state(harness):
    harness.run_cell("rows = [1]")
    harness.begin_turn()
    running = threading.Event()
    code = "rows.append(2); open('a.csv', 'w').close(); print('running')\nwhile True: pass"

    def interrupt_when_running():
        if running.is_set():
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        harness.executor.run_until_complete(
            harness.working_copy.run(code, lambda _: running.set()), interrupt_when_running
        )
    assert harness.get_output("import os; print(rows, os.listdir())") == "[1] []"


def test_resource_usage_is_bounded_over_200_turns(create_harness, tmp_path_factory, monkeypatch):
    temporary_directory = tmp_path_factory.mktemp("t")
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    harness = create_harness()
    harness.run_cell("import numpy as np; values = np.zeros(250_000)")
    guest = psutil.Process(int(harness.get_output("import os; print(os.getpid())")))
    processes = (psutil.Process(os.getpid()), guest)

    def measure_resources(turns):
        for number in turns:
            harness.variables["values"][0] = number
            proposal = harness.propose_turn(
                f"result = values + 1; _temporary = result * 2; open('out.csv', 'w').write('{number}')\n"
                "def scaled(x=result): return x"
            )
            if number % 3:
                harness.apply_proposal(proposal)
        harness.get_output("1")
        gc.collect()
        if platform.libc_ver()[0] == "glibc":  # glibc retains freed memory, more so after other tests.
            ctypes.CDLL(None).malloc_trim(0)
        files = sum(len(names) for _, _, names in os.walk(temporary_directory))
        return [files, *(p.num_fds() for p in processes), *(p.memory_info().rss >> 20 for p in processes)]

    early, late = measure_resources(range(50)), measure_resources(range(50, 200))
    # One leaked array per turn would add 300 MB.
    limits = [value + tolerance for value, tolerance in zip(early, (2, 2, 2, 60, 60), strict=True)]
    assert all(value <= limit for value, limit in zip(late, limits, strict=True)), (early, late)
