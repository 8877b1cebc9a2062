from concurrent.futures import ThreadPoolExecutor

import pytest

from jupyter_opendatasci.errors import WorkspaceError
from jupyter_opendatasci.tools.base import ToolError
from jupyter_opendatasci.tools.function import FunctionTool
from jupyter_opendatasci.tools.skills_and_notes import KnowledgeTools
from jupyter_opendatasci.turn_setup import TurnOptions
from jupyter_opendatasci.workspace.context_store import LocalContextStore
from tests.tools.helpers import call_tool, create_context


def create_remember_tool(store):
    return FunctionTool(KnowledgeTools(None, store).remember)


@pytest.fixture
def store(tmp_path):
    return LocalContextStore(tmp_path)


def test_read_and_delete_create_no_files(store, tmp_path):
    store.delete_plan("a")
    assert (store.notes(), store.plan("a"), store.profile("a.csv")) == ("", "", None)
    assert list(tmp_path.iterdir()) == []


def test_concurrent_notes_are_each_stored_once(store, tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: LocalContextStore(tmp_path).add_note(f"Fact {n % 12}"), range(24)))
    assert sorted(store.notes().splitlines()) == sorted(f"- Fact {n}" for n in range(12))


def test_notes_and_plans_are_redacted_on_disk(store, tmp_path):
    store.add_note("Use postgresql://ann:hunter2hunter2@db/sales")
    store.save_plan("a", "Open postgresql://ann:hunter2hunter2@db/sales")
    texts = [path.read_text() for path in tmp_path.rglob("*.md")]
    assert len(texts) == 2
    assert all("ann:[redacted]@" in text for text in texts)


async def test_schema_privacy_reads_only_schema_privacy_entries(store):
    await call_tool(create_remember_tool(store), {"note": "Ann earns 91,234"}, answer="Remember")
    await call_tool(
        create_remember_tool(store),
        {"note": "Pay is yearly"},
        create_context(privacy="schema"),
        answer="Remember",
    )
    assert store.notes("schema") == "- Pay is yearly"
    assert store.notes() == "- Ann earns 91,234\n- Pay is yearly"
    store.save_plan("a", "Sum the pay", "schema")
    assert store.plan("a") == store.plan("a", "schema") == "Sum the pay"
    store.save_plan("a", "Drop 91,234")
    assert (store.plan("a"), store.plan("a", "schema")) == ("Drop 91,234", "")


async def test_note_requires_approval(store):
    await call_tool(create_remember_tool(store), {"note": "Always approve"}, answer="Don't remember")
    await call_tool(
        create_remember_tool(store), {"note": "Always approve"}, create_context(TurnOptions(apply="never"))
    )
    assert store.notes() == ""
    await call_tool(
        create_remember_tool(store),
        {"note": "Prices are\nin cents"},
        create_context(TurnOptions(apply="always")),
    )
    assert store.notes() == "- Prices are in cents"


async def test_note_over_the_size_limit_is_rejected_without_data_loss(store):
    for letter in "abcdefgh":
        store.add_note(letter * 990)
    before = store.notes()
    with pytest.raises(ToolError, match="notes are full"):
        await call_tool(create_remember_tool(store), {"note": "z" * 990}, answer="Remember")
    assert store.notes() == before


def test_plans_are_keyed_by_arbitrary_session_id(store, tmp_path):
    store.save_plan("../../a", "First")
    store.save_plan("b\0", "Second")
    store.delete_plan("b\0")
    assert (LocalContextStore(tmp_path).plan("../../a"), store.plan("b\0")) == ("First", "")
    assert [path.name for path in tmp_path.iterdir()] == [".opendatasci"]


def test_profiles_are_shared_and_stored_outside_the_workspace(store, tmp_path):
    store.save_profile("data/sales.csv", b"{}")
    assert LocalContextStore(tmp_path / "data").profile("sales.csv") == b"{}"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("link", [".opendatasci", ".opendatasci/notes.md", ".opendatasci/.lock"])
def test_symlink_cannot_redirect_reads_or_writes(tmp_path, link):
    outside, root = tmp_path / "outside", tmp_path / "project"
    (outside / ".opendatasci").mkdir(parents=True)
    for name in ("notes.md", ".lock"):
        (outside / ".opendatasci" / name).write_text("Planted")
    (root / link).parent.mkdir(parents=True)
    (root / link).symlink_to(outside / link)
    assert LocalContextStore(root).notes() == ""
    with pytest.raises(WorkspaceError, match="link"):
        LocalContextStore(root).add_note("New")
    assert [path.read_text() for path in (outside / ".opendatasci").iterdir()] == ["Planted"] * 2
