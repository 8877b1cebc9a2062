import contextlib
import resource
import signal
import stat
import sys
import threading

import pytest

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.execution.proposal import StaleProposalError
from jupyter_opendatasci.sandbox.staged_file import StagedFile
from jupyter_opendatasci.workspace import file_transaction, undo
from jupyter_opendatasci.workspace.file_changes import is_data_file
from jupyter_opendatasci.workspace.file_transaction import resolve_entries
from jupyter_opendatasci.workspace.local import LocalWorkspace

IMPORT_PATH = "from pathlib import Path\n"


def read_tree(root):
    return {str(path.relative_to(root)): path.is_file() and path.read_text() for path in root.rglob("*")}


@pytest.mark.parametrize(
    "name", ["a.csv", "out/b.parquet", "plot.PNG", "metrics.json", "sources.json", "a.csv.gz"]
)
def test_data_and_image_names_are_data_files(name):
    assert is_data_file(name)


@pytest.mark.parametrize(
    "name",
    [
        *("a.py", "a.ipynb", "a.pkl", "a.html", "a.svg", "a.pth", "Makefile", "AGENTS.md", "a.csv.sh"),
        *(".hidden.csv", ".git/a.txt", "package.json", "requirements-dev.txt", "jupyter_server_config.json"),
        *("x.dist-info/top_level.txt", "credentials.json", "a\u202e.csv", ".eslintrc.json"),
    ],
)
def test_executable_and_configuration_names_are_not_data_files(name):
    assert not is_data_file(name)


def test_file_changes_require_approval_apply_and_undo(harness):
    (harness.root / "old.csv").write_text("old")
    (harness.root / "old.csv").chmod(0o640)
    (harness.root / "gone.csv").write_text("gone")
    (harness.root / "same.csv").write_text("same")
    before = read_tree(harness.root)
    proposal = harness.propose_turn(
        IMPORT_PATH + "Path('out/deep').mkdir(parents=True); Path('gone.csv').unlink()\n"
        "for name in ['out/deep/new.csv', 'old.csv', 'run.py']: Path(name).write_text('new')\n"
        "Path('same.csv').write_text('same')"
    )
    assert {c.name: (c.action, c.needs_approval, c.runs_code) for c in proposal.changes} == {
        "out/deep/new.csv": ("created", False, False),
        "old.csv": ("replaced", True, False),
        "gone.csv": ("deleted", True, False),
        "run.py": ("created", True, True),
    }
    assert read_tree(harness.root) == before
    changes = harness.apply_proposal(proposal)
    assert [name for name, text in sorted(read_tree(harness.root).items()) if text == "new"] == [
        "old.csv",
        "out/deep/new.csv",
        "run.py",
    ]
    assert stat.S_IMODE((harness.root / "old.csv").stat().st_mode) == 0o640
    assert harness.run_sync(harness.workspace.compute_fingerprints(["file:old.csv"])) == {
        "file:old.csv": changes["old.csv"].after
    }
    (harness.root / "old.csv").write_text("edited")
    assert harness.run_sync(harness.workspace.plan_undo(harness.turn_id)).conflicts == ["old.csv"]
    harness.undo_turn()
    assert read_tree(harness.root) == before
    assert harness.get_output("print(open('old.csv').read())") == "old"


def test_write_after_proposal_is_not_applied(harness):
    proposal = harness.propose_turn(
        "import os, threading, time\n_fd = os.open('a.csv', os.O_WRONLY | os.O_CREAT)\n"
        "os.write(_fd, b'shown\\n')\n"
        "def _write_later():\n"
        "    while not os.path.exists('go'): time.sleep(0.01)\n    os.write(_fd, b'later\\n')\n"
        "_thread = threading.Thread(target=_write_later); _thread.start()"
    )
    (harness.root / "go").touch()
    while "later" not in harness.run_sync(harness.working_copy._session.list_staged())[0].content.read_text():
        pass
    harness.apply_proposal(proposal)
    assert (harness.root / "a.csv").read_text() == "shown\n"


def test_discard_removes_staged_files(harness):
    harness.propose_turn("open('a.csv', 'w').close()")
    assert harness.get_output("import os; print(os.listdir())") == "[]"


def test_reads_include_files_and_listed_directories(harness):
    (harness.root / "in").mkdir()
    (harness.root / "in/a.csv").write_text("x\n1\n")
    reads = harness.propose_turn("import glob\n[pd.read_csv(name) for name in glob.glob('in/*.csv')]").reads
    assert set(reads) == {"file:in", "file:in/a.csv"}
    assert harness.run_sync(harness.workspace.compute_fingerprints(reads)) == reads
    (harness.root / "in/a.csv").write_text("x\n2\n")
    (harness.root / "in/b.csv").touch()
    assert not set(harness.run_sync(harness.workspace.compute_fingerprints(reads)).values()) & set(
        reads.values()
    )


def test_symlink_cannot_escape_root_or_bypass_approval(harness, tmp_path):
    root = harness.root
    (root / ".env").write_text("mine")
    (root / "away").symlink_to(tmp_path)
    (root / "env.csv").symlink_to(root / ".env")
    for name in ("away/a.csv", "../a.csv", "/a.csv"):
        with pytest.raises(WorkspaceError, match="Nothing was changed"):
            resolve_entries(root, {name: StagedFile(name, root / ".env")})
    (change,) = harness.propose_turn("open('env.csv', 'w').close()").changes
    assert (change.name, change.needs_approval) == (".env", True)

    proposal = harness.propose_turn(
        IMPORT_PATH + "Path('out').mkdir(); Path('out/a.csv').write_text('new'); n = 1"
    )
    (root / "out").symlink_to(tmp_path)
    with pytest.raises(StaleProposalError):
        harness.apply_proposal(proposal)
    with pytest.raises(WorkspaceError, match="link"):
        harness.propose_changes()
    assert not list(tmp_path.iterdir()) and "n" not in harness.variables
    harness.begin_turn()


def test_concurrently_created_file_makes_proposal_stale(harness):
    proposal = harness.propose_turn("open('a.csv', 'w').write('agent')")
    (harness.root / "a.csv").write_text("mine")
    with pytest.raises(StaleProposalError):
        harness.apply_proposal(proposal)
    assert harness.propose_changes().changes[0].needs_approval


def test_failed_write_applies_nothing(harness):
    (harness.root / "a.csv").write_text("old")
    proposal = harness.propose_turn(
        IMPORT_PATH + "Path('a.csv').write_text('new'); Path('z').mkdir()\n"
        "Path('z/z.csv').write_text('x' * 2_000_000); n = 1"
    )
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1]))
    try:
        with pytest.raises(WorkspaceError, match="Nothing was applied"):
            harness.apply_proposal(proposal)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert read_tree(harness.root) == {"a.csv": "old"} and "n" not in harness.variables


def test_apply_is_atomic_under_interrupt_on_any_line(harness):
    (harness.root / "a.csv").write_text("old")
    harness.run_cell("m = 0")
    proposal = harness.propose_turn(
        IMPORT_PATH
        + "Path('z').mkdir(); m = n = 1\nfor _f in ['a.csv', 'z/b.csv']: Path(_f).write_text('new')"
    )
    old, new = ({"a.csv": "old"}, 0, None), ({"a.csv": "new", "z": False, "z/b.csv": "new"}, 1, 1)
    traced_files = (undo.__file__, file_transaction.__file__)
    remaining_lines = attempt_count = 0

    def trace_and_interrupt(frame, event, _):
        nonlocal remaining_lines
        if event == "line" and (remaining_lines := remaining_lines - 1) == 0:
            raise KeyboardInterrupt
        return trace_and_interrupt if frame.f_code.co_filename in traced_files else None

    def apply_until_interrupted():
        sys.settrace(trace_and_interrupt)
        with contextlib.suppress(KeyboardInterrupt):
            proposal.outputs.apply(proposal.changes, 1000, threading.Event())

    while remaining_lines <= 0:
        remaining_lines = attempt_count = attempt_count + 1
        # In a thread, because an exception from a trace function can corrupt thread-local state.
        thread = threading.Thread(target=apply_until_interrupted)
        thread.start()
        thread.join()
        is_applied = harness.workspace.can_undo(harness.turn_id)
        assert (read_tree(harness.root), harness.variables["m"], harness.variables.get("n")) == (
            new if is_applied else old
        )
        if is_applied:
            harness.undo_turn()
    assert attempt_count > 50


def test_single_file_workspace_reads_directory_after_grant(create_harness, tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("data.csv", "other.csv", "more/extra.csv"):
        (tmp_path / name).write_text("7")
    with pytest.raises(WorkspaceError, match=r"no file or \w+ at .*absent\.csv"):
        LocalWorkspace(tmp_path / "absent.csv")
    harness = create_harness(LocalWorkspace(tmp_path / "data.csv", {"count": [0]}))
    assert "data.csv" in harness.describe_workspace() and "other.csv" not in harness.describe_workspace()
    assert "PermissionError" in harness.get_output("open('other.csv')", ok=False)
    code = "count[0] += 1; open('log.txt', 'a').write('x')\n"
    code += "n = open('data.csv').read() + open('more/extra.csv').read()"
    (directory,) = harness.run_step(code, ok=False).execution.refused_directories
    harness.run_sync(harness.working_copy.rollback_step())
    harness.run_sync(harness.working_copy.allow_directory(directory))
    harness.run_step(code)
    harness.apply_proposal(harness.propose_changes())
    assert harness.variables == {"count": [1], "n": "77"} and (tmp_path / "log.txt").read_text() == "x"
