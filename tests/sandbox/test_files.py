"""Read access to the user's files, and the staging of writes."""

import json
import os
import random
import sqlite3
import subprocess
import sys
import sysconfig
from contextlib import closing

import duckdb
import pytest

from jupyter_opendatasci.sandbox.base import StagedFile
from tests.sandbox.helpers import get_output_text, linux_only, open_harness, read_files, write_files
from tests.support.polling import wait_until_async


async def test_reads_use_user_paths_and_are_reported(any_harness):
    root = any_harness.root
    write_files(root, {"a.csv": "a", "sub/b.csv": "b", "unread.csv": "", "sub/.env": "", "sub/id_rsa": ""})
    execution = await any_harness.run(f"import wave; open('a.csv').read(), open('{root}/sub/b.csv').read()")
    assert get_output_text(execution) == "('a', 'b')"
    assert execution.files_read == [root / "a.csv", root / "sub/b.csv"]
    execution = await any_harness.run("os.listdir('sub'), os.getcwd()")
    assert (eval(get_output_text(execution)), execution.files_read) == (
        (["b.csv"], str(root)),
        [root / "sub"],
    )


async def test_workspace_module_imports_without_staging_bytecode(any_harness):
    write_files(any_harness.root, {"beside.py": "VALUE = 1"})
    subprocess.run([sys.executable, "-m", "compileall", "-q", any_harness.root], check=True)
    execution = await any_harness.run("import beside; beside.VALUE")
    assert get_output_text(execution) == "1"
    assert not any_harness.confined or execution.files_read == [any_harness.root / "beside.py"]
    assert await any_harness.read_staged_files() == {}


@linux_only
async def test_staged_module_is_importable(harness):
    await harness.run(
        "import importlib.util; importlib.util.find_spec('fresh')\n!echo 'VALUE = 2' > fresh.py"
    )
    assert await harness.evaluate("import fresh; fresh.VALUE") == 2


@linux_only
async def test_refused_directory_is_reported_and_granted_without_restart(start_harness, tmp_path):
    data, linked = tmp_path / "data", tmp_path / "mount"
    write_files(tmp_path, {"data/x.csv": "x", "data/.env": "", "data/more/y.csv": "y", "mount/z.csv": "z"})
    write_files(tmp_path, {".ssh/config": "", "pyproject.toml": "", "keys/a.pem": ""})
    harness = await start_harness()
    (harness.root / "link").symlink_to(linked)
    assert (await harness.run("retained = 1; open('../data/x.csv')")).refused_directories == [data]
    assert (await harness.run("import glob; glob.glob('../data/*')")).refused_directories == [data]
    assert (await harness.run("open('link/z.csv')")).refused_directories == [linked]
    for path in ("../.ssh/config", "../keys/a.pem", "../data/missing.csv", "../pyproject.toml"):
        execution = await harness.run(f"open('{path}')")
        assert (execution.status, execution.refused_directories) == ("error", [])
    await harness.sandbox.allow(data)
    assert await harness.evaluate("retained, open('../data/more/y.csv').read()") == (1, "y")
    await harness.sandbox.restart()
    assert await harness.evaluate("open('../data/x.csv').read()") == "x"
    for code in ("open('../data/.env')", "open('../data/x.csv', 'a')"):
        assert (await harness.run(code)).error_type == "PermissionError"


async def test_home_directory_grant_excludes_subdirectories(start_harness, tmp_path, monkeypatch):
    home = tmp_path / "home"
    write_files(
        home, {"a.csv": "a", "mine.py": "VALUE = 3", "Documents/tax.txt": "", "Documents/tool.py": ""}
    )
    write_files(home, {"random.py": "raise SystemExit", "psutil.py": "raise SystemExit"})
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    monkeypatch.syspath_prepend(home)
    harness = await start_harness(home, import_paths=[home])
    assert await harness.evaluate(
        "import mine, os; mine.VALUE, open(os.path.expanduser('~/a.csv')).read()"
    ) == (3, "a")
    for code in ("open('Documents/tax.txt')", "open('Documents/tool.py')", "os.listdir('Documents')"):
        execution = await harness.run(code)
        assert execution.refused_directories == [home / "Documents"], get_output_text(execution)


@pytest.fixture(scope="module")
def import_harness(tmp_path_factory):
    """A sandbox whose `sys.path` has a source directory, a venv in the workspace and an editable install."""
    root = tmp_path_factory.mktemp("imports") / "project"
    library, packages = root.parent / "lib", root.parent / "site-packages"
    venv = root / f".venv/lib/python{sysconfig.get_python_version()}/site-packages"
    write_files(library, {"tool.py": "VALUE = 4", "pack/__init__.py": "", "pack/table.csv": "t"})
    write_files(library, {"data/rows.csv": "", "space/inner.py": "VALUE = 5"})
    write_files(venv, {"vendor/__init__.py": "", "vendor/credentials.py": "VALUE = 7"})
    origin = json.dumps({"url": (root.parent / "my tool").as_uri(), "dir_info": {"editable": True}})
    write_files(
        packages, {"slow.py": "VALUE = 8", "unused.py": "", "tool-1.dist-info/direct_url.json": origin}
    )
    write_files(
        root.parent, {"my tool/hooked.py": "VALUE = 9", "my tool/rows.csv": "", "late/added.py": "VALUE = 6"}
    )
    with open_harness(
        root, {"PYTHONDONTWRITEBYTECODE": ""}, import_paths=["../lib", venv, packages]
    ) as harness:
        yield harness


@linux_only
async def test_import_path_grants_code_but_not_data(import_harness):
    harness, parent = import_harness, import_harness.root.parent
    execution = await harness.run(
        "import tool, space.inner, importlib.resources as resources, vendor.credentials as vendor\n"
        "tool.VALUE, space.inner.VALUE, vendor.VALUE, (resources.files('pack') / 'table.csv').read_text()"
    )
    assert (get_output_text(execution), execution.refused_directories, execution.files_read) == (
        "(4, 5, 7, 't')",
        [],
        [],
    )
    for code in ("open('../lib/data/rows.csv')", "import os; os.listdir('../lib/data')"):
        assert (await harness.run(code)).refused_directories == [parent / "lib/data"]
    await harness.sandbox.set_import_paths([*harness.import_paths, "../late"])
    assert await harness.evaluate("import added; added.VALUE, tool.VALUE") == (6, 4)


@linux_only
async def test_single_file_grant_excludes_siblings(start_harness, tmp_path):
    root = tmp_path / "project"
    write_files(root, {"data.csv": "d", "other.csv": ""})
    harness = await start_harness(readable=[root / "data.csv"])
    code = "import os; open('out.txt', 'w').close(); open('data.csv').read(), sorted(os.listdir())"
    assert await harness.evaluate(code) == ("d", ["data.csv", "out.txt"])
    assert (await harness.run("open('other.csv')")).error_type == "PermissionError"


@linux_only
async def test_fifo_is_refused_without_blocking(harness):
    os.mkfifo(harness.root / "pipe")
    for mode in "rw":
        assert (await harness.run(f"open('pipe', '{mode}')", timeout=20)).error_type == "PermissionError"


async def test_writes_are_staged_and_visible_to_guest(any_harness):
    write_files(
        any_harness.root, {"log.txt": "one", "old.txt": "old", "gone.txt": "", "tree/deep/leaf.txt": "leaf"}
    )
    before = read_files(any_harness.root)
    observed = await any_harness.evaluate(
        "import shutil, pathlib, glob, tempfile\n"
        "with open('log.txt', 'a') as log: log.write(' two')\n"
        "os.makedirs('out/plots'); pathlib.Path('out/plots/a.txt').write_text('a')\n"
        "os.rename('old.txt', 'out/new.txt'); os.remove('gone.txt'); shutil.copy2('log.txt', 'copy.txt')\n"
        "shutil.move('tree', 'moved')\n"
        "with tempfile.NamedTemporaryFile(delete=False) as temp_file: temp_file.write(b'draft')\n"
        "shutil.move(temp_file.name, 'final.txt')\n"
        "sorted(glob.glob('**/*.txt', recursive=True)), os.path.getsize('log.txt'), os.path.exists('tree')"
    )
    expected = {"log.txt": b"one two", "copy.txt": b"one two", "out/plots/a.txt": b"a", "out/new.txt": b"old"}
    expected |= {"moved/deep/leaf.txt": b"leaf", "final.txt": b"draft"}
    assert observed == (sorted(expected), 7, False)
    assert await any_harness.read_staged_files() == expected | dict.fromkeys(
        ["old.txt", "gone.txt", "tree", "tree/deep", "tree/deep/leaf.txt"]
    )
    assert read_files(any_harness.root) == before


async def test_staged_files_survive_restart_and_can_be_reset(harness, tmp_path):
    write_files(harness.root, {"mine.txt": "mine"})
    await harness.run("for name in 'ab': open(name, 'w').write(name)")
    await harness.run("os._exit(1)")
    await harness.sandbox.restart()
    first, _ = await harness.sandbox.staged()
    await harness.sandbox.reset_staged([first, StagedFile("mine.txt", None)])
    assert await harness.read_staged_files() == {"a": b"a", "mine.txt": None}
    assert await harness.evaluate("import os; os.listdir()") == ["a"]
    await harness.sandbox.reset_staged()
    assert await harness.evaluate("os.listdir()") == ["mine.txt"]


async def test_chdir_enters_staged_directory(any_harness):
    write_files(any_harness.root, {"a.txt": "a"})
    code = "os.mkdir('new'); os.chdir('new'); open('b.txt', 'w').write(open('../a.txt').read())\n"
    assert await any_harness.evaluate(code + "os.getcwd(), os.path.exists('../a.txt')") == (
        f"{any_harness.root}/new",
        True,
    )
    assert await any_harness.read_staged_files() == {"new/b.txt": b"a"}
    await any_harness.sandbox.reset_staged()
    assert await any_harness.evaluate("os.getcwd()") == str(any_harness.root)


async def test_link_creation_is_refused(any_harness):
    write_files(any_harness.root, {"a.txt": "a"})
    for code in ("os.symlink('/', 'link')", "os.link('a.txt', 'link')"):
        assert (await any_harness.run(code)).error_type == "PermissionError"
    assert await any_harness.read_staged_files() == {}


@linux_only
async def test_native_writers_are_staged(harness):
    execution = await harness.run(
        "import duckdb, polars, pyarrow as pa, pyarrow.parquet as pq, sqlite3\n"
        "table = pa.table({'k': [1, 2], 'v': [3, 4]})\n"
        "pq.write_to_dataset(table, 'set', partition_cols=['k'], basename_template='{i}.parquet')\n"
        "polars.from_arrow(table).write_csv('polars.csv')\n"
        "duckdb.sql(\"copy (from 'polars.csv') to 'duck.parquet'\")\n"
        "with duckdb.connect('new.duckdb') as duck: duck.sql(\"create table t as from 'set/*/*.parquet'\")\n"
        "lite = sqlite3.connect('new.db'); lite.executescript('create table t(x)'); lite.close()\n"
        "polars.scan_parquet('set').collect().height, len(pq.read_table('duck.parquet'))"
    )
    assert (get_output_text(execution), execution.refused_directories) == ("(2, 2)", [])
    files = ["duck.parquet", "new.db", "new.duckdb", "polars.csv", "set/k=1/0.parquet", "set/k=2/0.parquet"]
    assert (list(await harness.read_staged_files()), read_files(harness.root)) == (files, {})


@linux_only
@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_reading_open_sqlite_database_stages_nothing(harness, journal):
    count_rows = (
        "import sqlite3; db = sqlite3.connect('my.db'); db.execute('select count(*) from t').fetchone()[0]"
    )
    with closing(sqlite3.connect(harness.root / "my.db")) as connection:
        connection.executescript(
            f"pragma journal_mode={journal}; create table t(x); insert into t values (1)"
        )
        execution = await harness.run(count_rows)
        assert (get_output_text(execution), await harness.read_staged_files()) == ("1", {})
        assert harness.root / "my.db" in execution.files_read
        await harness.run("db.close()")
        assert await harness.read_staged_files() == {}
        connection.executescript("insert into t values (2)")
        assert await harness.evaluate(count_rows) == 2
        await harness.run("db.executescript('delete from t'); db.close()")
        assert "my.db" in await harness.read_staged_files()
        assert connection.execute("select count(*) from t").fetchone() == (2,)


@linux_only
async def test_reading_duckdb_database_stages_nothing(harness):
    read_rows = (
        "import duckdb\nwith duckdb.connect('my.duckdb') as db: rows = db.sql('from t').fetchall()\nrows"
    )
    with duckdb.connect(harness.root / "my.duckdb") as connection:
        connection.sql("create table t as select 1")
        assert "busy" in get_output_text(await harness.run(read_rows))
    assert (await harness.evaluate(read_rows), await harness.read_staged_files()) == ([(1,)], {})


async def test_large_listing_is_complete_during_deletion(harness):
    write_files(harness.root, {f"many/{'n' * 100}{number}": "" for number in range(700)})
    code = "len([os.remove(entry) for entry in os.scandir('many')]), os.listdir('many')"
    assert await harness.evaluate(code) == (700, [])


OPERATIONS = """
import os, random
def run_operations(seed):
    rng, log = random.Random(seed), []
    def pick_path(): return rng.choice(['a', 'b', 'c', 'd', 'd/a', 'd/b', 'e', 'e/a', 'e/f', 'e/f/a'])
    def write_file(mode):
        with open(pick_path(), mode) as file: file.write(str(rng.random())[:4])
    def move_file():
        source, target = pick_path(), pick_path()
        if os.path.isfile(source): os.replace(source, target)
    operations = [
        lambda: write_file('w'), lambda: write_file('a'), lambda: write_file('x'), lambda: write_file('r+'),
        move_file, lambda: open(pick_path()).read(), lambda: sorted(os.listdir(pick_path())),
        lambda: os.path.isdir(pick_path()),
        lambda: os.mkdir(pick_path()), lambda: os.rmdir(pick_path()), lambda: os.remove(pick_path()),
        lambda: os.truncate(pick_path(), 2), lambda: os.access(pick_path(), os.R_OK),
    ]
    for _ in range(150):
        try: log.append(rng.choice(operations)())
        except OSError: log.append('failed')
    return log
"""


@pytest.mark.parametrize("seed", range(12))
async def test_staging_matches_real_file_system(any_harness, tmp_path, monkeypatch, seed):
    files = {name: name for name in random.Random(seed).sample(["a", "b", "d/a", "d/b", "e/f/a"], 4)}
    write_files(any_harness.root, files)
    write_files(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    exec(OPERATIONS, namespace := {})
    assert await any_harness.evaluate(f"{OPERATIONS}\nrun_operations({seed})") == namespace["run_operations"](
        seed
    )
    directories = {file.path: None for file in await any_harness.sandbox.staged() if file.is_directory}
    applied = read_files(any_harness.root) | await any_harness.read_staged_files() | directories
    assert {name: content for name, content in applied.items() if content is not None} == read_files(tmp_path)
    assert read_files(any_harness.root) == {name: name.encode() for name in files}


@linux_only
async def test_supervisor_compiles_imported_package(import_harness):
    harness, packages = import_harness, import_harness.root.parent / "site-packages"
    assert await harness.evaluate("import slow; slow.VALUE") == 8
    await wait_until_async(lambda: list(packages.glob("__pycache__/slow.*.pyc")))
    assert not list(packages.glob("__pycache__/unused.*"))
    assert (await harness.run("open(slow.__spec__.cached, 'wb')")).error_type == "PermissionError"


@linux_only
async def test_editable_install_outside_sys_path_is_importable(import_harness):
    harness, parent = import_harness, import_harness.root.parent
    assert await harness.evaluate("import runpy; runpy.run_path('../my tool/hooked.py')['VALUE']") == 9
    assert (await harness.run("open('../my tool/rows.csv')")).refused_directories == [parent / "my tool"]
