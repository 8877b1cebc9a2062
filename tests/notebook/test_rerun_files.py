"""Running a cell again when its turn created, changed or deleted files."""

import os

import pandas as pd

from tests.notebook.helpers import get_request_text
from tests.support.fake_server import python_reply, text_reply

ALWAYS, FRESH = "%%agent --apply always\nTask", "%%agent --fresh --apply always\nTask"
APPEND = "with open('log.txt', 'a') as _file: _file.write({!r})"


def ask_agent(kernel, server, code, source=ALWAYS, **options):
    server.queue_replies(python_reply(code), text_reply("Done."))
    return kernel.run(source, cell_id="a", **options)


def test_a_new_turn_does_not_see_the_files_of_the_turn_that_it_replaces(kernel, server, tmp_path):
    log = tmp_path / "log.txt"
    for text, source in [("a", ALWAYS), ("a", FRESH), ("b", FRESH), ("c", f"{ALWAYS}, edited")]:
        ask_agent(kernel, server, APPEND.format(text), source)
        assert log.read_text() == text
        kernel.run(source.replace("--fresh", ""), cell_id="a")
        assert log.read_text() == text
    assert "your code does not see them: log.txt" in get_request_text(server)

    log.write_text("c, mine")
    assert "changed log.txt" in kernel.run(FRESH, cell_id="a", check=False).error
    ask_agent(kernel, server, APPEND.format("d"), FRESH, answers=["Keep the changes"])
    assert log.read_text() == "c, mined"


def test_a_rerun_recreates_directories_and_replaces_dataset_parts(kernel, server, tmp_path):
    code = "import os; os.mkdir('out'); df.to_parquet('out/sales', partition_cols=['region'])"
    ask_agent(kernel, server, code, "%%agent\nTask")
    for _ in range(2):
        kernel.run("%%agent\nTask", cell_id="a")
        assert len(pd.read_parquet(tmp_path / "out/sales")) == 4
    kernel.run("df = df.head(2)")
    ask_agent(kernel, server, code, FRESH)
    kernel.run("%%agent\nTask", cell_id="a")
    assert len(pd.read_parquet(tmp_path / "out/sales")) == 2
    ask_agent(
        kernel,
        server,
        "import os; os.mkdir('out'); df.to_parquet('out/sales')",
        FRESH.replace("Task", "Task 2"),
    )
    assert (tmp_path / "out/sales").is_file()


def test_a_replayed_deletion_is_already_applied(kernel, server, tmp_path):
    (tmp_path / "old.csv").write_text("x")
    ask_agent(kernel, server, "import os; os.remove('old.csv')")
    replayed = kernel.run(ALWAYS, cell_id="a")
    assert "already applied to old.csv" in replayed.text
    assert "FileNotFoundError" not in replayed.text

    (tmp_path / "old.csv").write_text("y")
    kernel.run(ALWAYS, cell_id="a")
    assert os.listdir(tmp_path) == []

    (tmp_path / "old.csv").write_text("z")
    code = "import pathlib; pathlib.Path('old.csv').unlink(missing_ok=True); total = df.price.sum()"
    ask_agent(kernel, server, code, FRESH)
    kernel.run("del total")
    kernel.run(ALWAYS, cell_id="a")
    assert kernel.evaluate("total") == "105.0"
    kernel.run("df = df[['region']]")
    assert "no longer runs (AttributeError" in kernel.run(ALWAYS, cell_id="a", check=False).error
