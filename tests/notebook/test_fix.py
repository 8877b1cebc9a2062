"""The `fix` command discards the changes of its turn."""

from tests.support.fake_server import python_reply, text_reply


def test_fix_discards_changes_that_need_no_approval(kernel, server):
    server.queue_replies(python_reply("north = df[df.region == 'north']"), text_reply("Selected."))
    kernel.run("%%agent\nSelect the north")
    kernel.run("north['prise']", check=False)
    server.queue_replies(python_reply("north = north.head(1); trial = 1"), text_reply("Use `price`."))
    kernel.run("%agent fix")
    assert kernel.evaluate("len(north), 'trial' in globals()") == "2 False"
