"""Tests that file operations in a turn match direct execution, and that undo reverses them."""

import contextlib
import importlib
import os
import random
import stat

import pandas as pd
import pytest

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.sandbox.local import LocalSandboxFactory
from jupyter_opendatasci.workspace.local import LocalWorkspace
from tests.sandbox.helpers import linux_only, write_files

IMPORTS = "import os, shutil\nfrom pathlib import Path\n"
RUN_OPERATIONS = """
def _run_operations(seed, count):
    import os, random, shutil, stat, tempfile

    rng, log = random.Random(seed), []

    def list_paths():
        return sorted(
            os.path.join(parent, name)[2:]
            for parent, directories, files in os.walk('.')
            for name in directories + files
            if '/.' not in os.path.join(parent, name)
        )

    def choose_existing():
        return rng.choice(list_paths() or ['a'])

    def choose_any():
        parent = rng.choice(['', *filter(os.path.isdir, list_paths())])
        return os.path.join(parent, rng.choice('abc'))

    def write_file(path, flags, mode=0o666):
        fd = os.open(path, os.O_WRONLY | os.O_CREAT | flags, mode)
        os.write(fd, b'%d' % rng.randrange(1000))
        os.close(fd)

    def read_file():
        with open(path := choose_existing()) as file:
            return file.read(), stat.S_IMODE(os.stat(path).st_mode)

    def delete(path):
        shutil.rmtree(path) if os.path.isdir(path) else os.remove(path)

    def change_type():
        was_directory = os.path.isdir(path := choose_existing())
        delete(path)
        write_file(path, os.O_EXCL) if was_directory else os.mkdir(path)

    def swap():
        first, second = choose_existing(), choose_existing()
        os.rename(first, 'swap'); os.rename(second, first); os.rename('swap', second)

    def replace_atomically():
        fd, temporary_path = tempfile.mkstemp(dir='.')
        os.close(fd)
        try: os.replace(temporary_path, choose_any())
        except OSError: os.remove(temporary_path)

    def change_mode():
        path = choose_existing()
        os.chmod(path, rng.choice([0o700, 0o750, 0o777] if os.path.isdir(path) else [0o600, 0o664, 0o755]))

    def remove_empty_directory():
        # `rmdir` of a directory with only hidden entries is a documented difference.
        path = choose_existing()
        if all(name.startswith('.') for name in os.listdir(path)):
            shutil.rmtree(path)
        else:
            os.rmdir(path)

    operations = [
        lambda: write_file(choose_any(), os.O_TRUNC), lambda: write_file(choose_existing(), os.O_APPEND),
        lambda: write_file(choose_any(), os.O_EXCL, 0o640), lambda: os.truncate(choose_existing(), 1),
        lambda: os.mkdir(choose_any(), rng.choice([0o777, 0o700])), lambda: delete(choose_existing()),
        *[lambda: os.rename(choose_existing(), choose_any())] * 2,
        lambda: shutil.copy(choose_existing(), choose_any()) and None,
        read_file, change_type, swap, replace_atomically, change_mode, remove_empty_directory,
    ]
    for _ in range(count):
        try: log.append(rng.choice(operations)())
        except OSError: log.append('failed')
    return log, list_paths()
"""


def read_tree(root):
    """Return the type, mode and content or link target of each path under `root`."""

    def read_content(path):
        return str(path.readlink()) if path.is_symlink() else None if path.is_dir() else path.read_bytes()

    return {
        str(path.relative_to(root)): (stat.filemode(path.lstat().st_mode), read_content(path))
        for path in root.rglob("*")
    }


def create_tree(root, seed):
    rng = random.Random(seed)
    names = ["a", "b/a", "b/b/c", "b/.env", "b/b/.git/objects/x", "c/a/a", "c/b", "c/.part.crc", "d", "e/a"]
    files = {name: name for name in rng.sample(names, 8)}
    write_files(root, files)
    for name in files:
        (root / name).chmod(rng.choice([0o600, 0o644, 0o666, 0o755]))
    (root / "b/empty").mkdir(0o750, parents=True)
    (root / "b/.link").symlink_to("missing")


def check_against_direct_run(harness, reference_directory, seed):
    """Compare two turns with direct execution. One step per turn fails and runs only in the sandbox."""
    for root in (harness.root, reference_directory):
        create_tree(root, seed)
    exec(RUN_OPERATIONS, namespace := {})
    history = []
    for turn_index in range(2):
        before = read_tree(harness.root)
        harness.begin_turn()
        for step_index in range(3):
            arguments = (f"{seed}-{turn_index}-{step_index}", 2 + seed % 4 * 3)
            code = f"{RUN_OPERATIONS}\nprint(_run_operations{arguments})"
            if step_index == seed % 3:
                harness.run_step(f"{code}\n1 / 0", ok=False)
                continue
            with contextlib.chdir(reference_directory):
                assert harness.run_step(code).text == str(namespace["_run_operations"](*arguments))
            if seed % 2:  # The staged state must also survive a checkpoint and a restart.
                harness.run_sync(harness.working_copy._create_executor().checkpoint_if_needed(force=True))
                harness.working_copy._session._is_current = False
        proposal = harness.propose_changes()
        assert read_tree(harness.root) == before
        changes, after = harness.apply_proposal(proposal), read_tree(harness.root)
        assert after == read_tree(reference_directory)
        affected = {name for name in before if before[name] != after.get(name)}
        assert affected <= {name for name, change in changes.items() if change.needs_approval}
        if changes:
            history.append((harness.turn_id, before))
    for turn_id, before in reversed(history):
        assert harness.run_sync(harness.workspace.plan_undo(turn_id)).conflicts == []
        harness.undo_turn(turn_id)
        assert read_tree(harness.root) == before


@pytest.mark.parametrize("seed", range(int(os.environ.get("FILE_TRANSACTION_SEEDS", "12"))))
def test_random_operations_match_direct_execution(harness, tmp_path, seed):
    check_against_direct_run(harness, tmp_path, seed)


def test_random_operations_match_without_confinement(create_harness, tmp_path):
    root = tmp_path / "workspace"
    root.mkdir()
    harness = create_harness(LocalWorkspace(root, {}), factory=LocalSandboxFactory(confined=False))
    for seed in range(4):
        (reference_directory := tmp_path / str(seed)).mkdir()
        check_against_direct_run(harness, reference_directory, seed)
        for path in sorted(root.rglob("*"), reverse=True):
            path.rmdir() if path.is_dir() else path.unlink()


@linux_only
def test_partitioned_dataset_is_replaced_by_file(harness):
    harness.variables["sales"] = sales = pd.DataFrame({"year": [1, 2], "total": [3, 4]})
    sales.to_parquet(harness.root / "sales.parquet", partition_cols=["year"])
    write_files(harness.root, {"sales.parquet/year=1/.part.crc": "checksum"})
    before = read_tree(harness.root)
    changes = harness.run_turn(IMPORTS + "shutil.rmtree('sales.parquet'); sales.to_parquet('sales.parquet')")
    assert changes["sales.parquet"].summary.startswith("directory → ")
    assert changes["sales.parquet/year=1/.part.crc"].action == "deleted"
    pd.testing.assert_frame_equal(pd.read_parquet(harness.root / "sales.parquet"), sales)
    harness.undo_turn()
    assert read_tree(harness.root) == before


@linux_only
@pytest.mark.parametrize("code", ["os.rename('in', 'out')", "shutil.move('in', 'out')", "!mv in out"])
def test_rename_preserves_inode_mode_and_hidden_entries(harness, code):
    write_files(harness.root, {"in/a.csv": "a", "in/.env": "secret", "in/.git/config": "secret"})
    (harness.root / "in/a.csv").chmod(0o600)
    before = (harness.root / "in/a.csv").stat()
    harness.begin_turn()
    assert harness.run_step(f"{IMPORTS}{code}\nos.listdir('out')").text == "['a.csv']"
    for attempt in (
        "open('out/.env')",
        "open('out/.git/config', 'r+')",
        "os.open('out/.env', os.O_PATH)",
        "os.chmod('out/.env', 0o777)",
        "os.rename('out/.env', 'env.txt')",
        "os.rename('out/.git', 'git')",
    ):
        assert harness.run_step(attempt, ok=False).execution.error_type == "PermissionError"
    assert harness.apply_proposal(harness.propose_changes())["out/a.csv"].summary.endswith(
        "renamed from in/a.csv"
    )
    after = (harness.root / "out/a.csv").stat()
    assert (after.st_ino, after.st_mode, after.st_mtime) == (before.st_ino, before.st_mode, before.st_mtime)
    assert (harness.root / "out/.git/config").read_text() == "secret" and os.listdir(harness.root) == ["out"]


def test_mode_change_is_displayed_and_needs_approval(harness):
    write_files(harness.root, {"a.csv": "a"})
    (harness.root / "a.csv").chmod(0o600)
    (change,) = harness.propose_turn(IMPORTS + "os.fchmod(os.open('a.csv', os.O_RDWR), 0o644)").changes
    assert change.needs_approval and change.summary.endswith("mode 0600 → 0644")


def test_directory_with_visible_symlink_is_not_renamed(harness):
    write_files(harness.root, {"in/a.csv": "a"})
    (harness.root / "in/latest.csv").symlink_to("a.csv")
    assert "PermissionError" in harness.get_output(IMPORTS + "shutil.move('in', 'out')", ok=False)
    assert harness.propose_changes().changes == []


@pytest.mark.parametrize("code", ["shutil.rmtree('in')", "os.rename('in', 'out')"])
def test_file_added_to_removed_directory_rejects_all_changes(harness, code):
    write_files(harness.root, {"in/a.csv": "a"})
    proposal = harness.propose_turn(f"{IMPORTS}{code}; Path('new.csv').touch(); row_count = 1")
    write_files(harness.root, {"in/.env": "added later"})
    before = read_tree(harness.root)
    with pytest.raises(WorkspaceError, match=r"now contains in/\.env"):
        harness.apply_proposal(proposal)
    assert read_tree(harness.root) == before and "row_count" not in harness.variables


def test_undo_keeps_created_directory_with_other_files(harness):
    harness.run_turn(IMPORTS + "os.makedirs('out/empty'); Path('out/a.csv').touch()")
    write_files(harness.root, {"out/mine.csv": "mine"})
    harness.undo_turn()
    assert set(read_tree(harness.root)) == {"out", "out/mine.csv"}


def test_failed_step_rolls_back_files_but_not_variables(harness):
    write_files(harness.root, {"old.csv": "old"})
    harness.run_cell("rows = [1]")
    harness.begin_turn()
    harness.run_step(IMPORTS + "Path('first.csv').write_text('first')")
    result = harness.run_step(
        "import joblib; row_count = 7; rows.append(2); os.remove('old.csv')\n"
        "Path('first.csv').write_text('other'); joblib.dump([1, lambda: 2], 'model.joblib')",
        ok=False,
    )
    (note,) = result.notes
    assert "rolled back: first.csv, model.joblib, old.csv" in note and not result.is_rolled_back
    assert harness.run_step("print(sorted(os.listdir()), row_count)").text == "['first.csv', 'old.csv'] 7"
    assert set(harness.apply_proposal(harness.propose_changes())) == {"first.csv", "row_count", "rows"}
    assert (harness.root / "first.csv").read_text() == "first" and harness.variables["rows"] == [1, 2]


def test_failed_step_without_writes_is_not_rolled_back(harness):
    harness.begin_turn()
    harness.run_step(IMPORTS + "Path('first.csv').touch()")
    assert harness.run_step("row_count = 7; 1 / 0", ok=False).notes == []


@linux_only
@pytest.mark.parametrize("engine", ["sqlite3", "duckdb"])
def test_connection_from_earlier_step_works_after_rollback(harness, engine):
    insert = "connection.execute('insert into t values ({})'); connection.commit()".format
    harness.begin_turn()
    harness.run_step(
        f"import {engine}; connection = {engine}.connect('t.db'); connection.execute('create table t(x int)')"
    )
    harness.run_step(insert(1))
    result = harness.run_step(f"{insert(2)}; 1 / 0", ok=False)
    assert result.is_rolled_back and "Variables are also as they were" in result.notes[-1]
    harness.run_step(f"{insert(3)}; connection.close()")
    harness.apply_proposal(harness.propose_changes())
    with contextlib.closing(importlib.import_module(engine).connect(harness.root / "t.db")) as connection:
        assert connection.execute("select x from t").fetchall() == [(1,), (3,)]


@linux_only
def test_renamed_database_is_not_overwritten_by_new_file(harness):
    create = "import sqlite3; _db = sqlite3.connect('a.db'); _db.execute('create table {}(x)'); _db.close()"
    harness.run_turn(create.format("old"))
    old_content = (harness.root / "a.db").read_bytes()
    harness.run_turn(IMPORTS + "os.rename('a.db', 'backup.db')", create.format("new"))
    assert (harness.root / "backup.db").read_bytes() == old_content != (harness.root / "a.db").read_bytes()
