"""Handles that generated code leaves open are flushed and closed when its turn ends."""

import gzip
import shelve
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jupyter_opendatasci.errors import WorkspaceError

CREATE_TABLE = "import pyarrow as pa, pyarrow.parquet as pq\n_table = pa.table({'x': ['text']})\n"
WRITERS = {
    "r.txt": ("f = open('r.txt', 'w'); f.write('text')", lambda path: path.read_text()),
    "nested.txt": (
        "class Report:\n    def __init__(self): self.files = {'a': [(open('nested.txt', 'wb'),)]}\n"
        "report = Report(); report.files['a'][0][0].write(b'text')",
        lambda path: path.read_text(),
    ),
    "r.csv": (
        "import csv; rows = csv.writer(open('r.csv', 'w')); rows.writerow(['text'])",
        lambda path: path.read_text().strip(),
    ),
    "r.txt.gz": (
        "import gzip; packed = gzip.open('r.txt.gz', 'wt'); packed.write('text')",
        lambda path: gzip.decompress(path.read_bytes()).decode(),
    ),
    "r.zip": (
        "import zipfile; archive = zipfile.ZipFile('r.zip', 'w'); member = archive.open('a', 'w')\n"
        "member.write(b'text')",
        lambda path: zipfile.Path(path, "a").read_text(),
    ),
    "r.tar.gz": (
        "import tarfile; tar = tarfile.open('r.tar.gz', 'w:gz'); tar.addfile(tarfile.TarInfo('text'))",
        lambda path: gzip.decompress(path.read_bytes())[:4].decode(),
    ),
    "r.parquet": (
        CREATE_TABLE + "parquet = pq.ParquetWriter('r.parquet', _table.schema); parquet.write_table(_table)",
        lambda path: pd.read_parquet(path).x[0],
    ),
    "r.arrow": (
        CREATE_TABLE + "ipc = pa.ipc.new_file('r.arrow', _table.schema); ipc.write_table(_table)",
        lambda path: pa.ipc.open_file(path.read_bytes()).read_pandas().x[0],
    ),
    "r.xlsx": (
        "book = pd.ExcelWriter('r.xlsx'); pd.DataFrame({'x': ['text']}).to_excel(book)",
        lambda path: pd.read_excel(path).x[0],
    ),
    "r.npy": (
        "mapped = np.lib.format.open_memmap('r.npy', 'w+', 'U4', (1,)); mapped[0] = 'text'",
        lambda path: np.load(path)[0],
    ),
    "r.log": (
        "import logging; logging.getLogger('job').addHandler(logging.FileHandler('r.log', 'w'))\n"
        "logging.getLogger('job').error('text')",
        lambda path: path.read_text().strip(),
    ),
    "shelf": (
        "import shelve; shelf = shelve.open('shelf', writeback=True); shelf['a'] = []\n"
        "shelf['a'].append('text')",
        lambda path: read_shelf(path)[0],
    ),
}


def read_shelf(path):
    with shelve.open(path) as shelf:
        return shelf["a"]


def test_unclosed_writers_produce_complete_files(harness):
    proposal = harness.propose_turn(*(code for code, _ in WRITERS.values()))
    harness.apply_proposal(proposal)
    assert {name: read(harness.root / name) for name, (_, read) in WRITERS.items()} == dict.fromkeys(
        WRITERS, "text"
    )
    assert proposal.warnings == []
    assert sorted(harness.working_copy.pullable_names) == ["Report", "report"]
    assert "r.parquet" in harness.begin_turn()[0]
    assert "closed file" in harness.run_step("report.files['a'][0][0].write(b'lost')", ok=False).text
    assert harness.run_step("print(logging.getLogger('job').handlers)").text == "[]"


def test_handles_on_other_files_stay_open(harness):
    harness.run_turn(
        "import io, sqlite3, tempfile\nmemory = sqlite3.connect(':memory:'); buffer = io.StringIO()\n"
        "temporary = tempfile.TemporaryFile(); f = open('r.txt', 'w')"
    )
    code = "print(memory.execute('select 1').fetchone(), buffer.closed, temporary.closed)"
    assert harness.get_output(code) == "(1,) False False"


def test_step_after_proposal_reopens_handles(harness):
    harness.propose_turn("f = open('r.txt', 'w'); f.write('one ')")
    harness.run_step("f.write('two')")
    harness.apply_proposal(harness.propose_changes())
    assert (harness.root / "r.txt").read_text() == "one two"


def test_retained_reader_of_replaced_file_raises(harness):
    (harness.root / "a.txt").write_text("old")
    harness.run_turn("reader = open('a.txt'); readers = [open('a.txt', 'rb')]")
    assert harness.working_copy.pullable_names == ["readers"]
    harness.run_turn("open('a.txt', 'w').write('new')")
    assert "closed file" in harness.get_output("readers[0].read()", ok=False)


def test_retained_memmap_is_read_only(harness):
    harness.run_turn("arrays = [np.memmap('a.bin', 'u1', 'w+', shape=1)]")
    assert "read-only" in harness.get_output("arrays[0][0] = 1", ok=False)


def test_merge_flushes_unclosed_files(harness):
    harness.begin_turn()
    harness.run_step("f = open('parent.txt', 'w'); f.write('parent')")
    worker = harness.run_sync(harness.working_copy.create_branch())
    try:
        harness.run_sync(worker.run("g = open('worker.txt', 'w'); g.write('worker')", lambda _: None))
        notes = harness.run_sync(harness.working_copy.merge_branch(worker)).notes
    finally:
        harness.run_sync(worker.close())
    harness.apply_proposal(harness.propose_changes())
    assert {path.name: path.read_text() for path in harness.root.iterdir()} == {
        "parent.txt": "parent",
        "worker.txt": "worker",
    }
    assert "parent.txt were closed" in notes[-1]


@pytest.mark.parametrize("code", ["open('a.log', 'w').write('agent')", "import os; os.remove('a.log')"])
def test_file_open_for_writing_in_kernel_is_not_replaced(harness, code):
    with (harness.root / "a.log").open("w") as log:
        with pytest.raises(WorkspaceError, match=r"a\.log is open for writing in your kernel"):
            harness.run_turn(code, "n = 1")
        log.write("user")
    assert ((harness.root / "a.log").read_text(), harness.variables.get("n")) == ("user", None)
