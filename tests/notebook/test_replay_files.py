"""Replay of turns that wrote files or used the user's modules."""

import os

from tests.support.fake_server import python_reply, text_reply

SAVE = "%%agent\nSave"


def test_replay_recreates_files_that_the_turn_created(kernel, server, tmp_path):
    code = (
        "import contextlib, os, sqlite3\n"
        "df.to_csv('log.csv', mode='a', index=False)\n"
        "with contextlib.closing(sqlite3.connect('sales.db')) as _db: df.to_sql('sales', _db)\n"
        "df.to_csv(f'rows{len(df)}.csv')"
    )
    server.queue_replies(python_reply(code), text_reply("Saved."))
    kernel.run(SAVE, cell_id="a", answers=["Apply"])
    assert "Saved." in kernel.run(SAVE, cell_id="a").text
    assert (tmp_path / "log.csv").read_text().count("south") == 1
    kernel.run("df = df.head(2)")
    kernel.run(SAVE, cell_id="a", answers=["Apply"])
    kernel.run(SAVE, cell_id="a")
    assert (tmp_path / "log.csv").read_text().count("north") == 1
    assert {"rows2.csv", "rows4.csv"} <= set(os.listdir(tmp_path))
    (tmp_path / "log.csv").write_text("mine\n")
    assert "log.csv" in kernel.run(SAVE, cell_id="a", check=False).error


def test_approved_file_with_a_timestamp_needs_no_second_approval(kernel, server, tmp_path):
    code = "import pathlib, time\n_ = pathlib.Path('a.html').write_text(f'{time.time()} {df.to_html()}')"
    server.queue_replies(python_reply(code), text_reply("Saved."))
    kernel.run(SAVE, cell_id="a", answers=["Apply"])
    for _ in range(2):
        kernel.run(SAVE, cell_id="a")
    kernel.run("df = df.head(2)")
    assert "a.html" in kernel.run(SAVE, cell_id="a", check=False).error


def test_edited_module_invalidates_only_dependent_answers(kernel, server, tmp_path):
    (tmp_path / "rates.py").write_text("def taxed(price): return price * 1.2\n")
    kernel.run(f"import sys; sys.path.append({str(tmp_path)!r})\nfrom rates import taxed")
    server.queue_replies(
        python_reply("gross = taxed(df.price)"),
        text_reply("Taxed."),
        python_reply("len(df)"),
        text_reply("Counted."),
    )
    cells = {"a": "%%agent\nTax", "b": "%%agent\nCount"}
    for cell_id, source in cells.items():
        kernel.run(source, cell_id=cell_id)
    (tmp_path / "rates.py").write_text("def taxed(price): return price * 1.25\n")
    assert "rates.py changed" in kernel.run(cells["a"], cell_id="a").text
    assert "Counted." in kernel.run(cells["b"], cell_id="b").text
    kernel.run("sys.path.pop(); del sys.modules['rates']")


def test_set_order_is_stable_across_sandbox_restarts(kernel, server):
    server.queue_replies(
        python_reply("list(set('abcdefghijklmnop'))"),
        text_reply("Listed."),
        python_reply("import os; os._exit(1)"),
        "Oops.",
    )
    kernel.run("%%agent\nList", cell_id="a")
    kernel.run("%%agent\nCrash", cell_id="b")
    assert "Listed." in kernel.run("%%agent\nList", cell_id="a").text


def test_partially_applied_turn_requires_a_decision(kernel, server, tmp_path):
    (tmp_path / "log.txt").write_text("start\n")
    server.queue_replies(
        python_reply("df['price'] *= 2\nwith open('log.txt', 'a') as f: f.write('doubled')"),
        text_reply("Done."),
    )
    source = "%%agent --apply always\nDouble"
    kernel.run("original = df.copy()")
    kernel.run(source, cell_id="a")
    kernel.run("df = original.copy()")
    assert "applied to log.txt, but not to df" in kernel.run(source, cell_id="a", check=False).error
    assert "df (changed)" not in kernel.run(source, cell_id="a", answers=["Skip"]).text
    assert kernel.evaluate("df.price.sum()") == "105.0"
    kernel.run(source, cell_id="a", answers=["Run again"])
    assert kernel.evaluate("df.price.sum()") == "210.0"
