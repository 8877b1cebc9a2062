import os

import pytest

from jupyter_opendatasci.config import get_config_directory
from jupyter_opendatasci.skills.instructions import read_instructions
from jupyter_opendatasci.skills.store import LocalSkillStore, SkillDomain, format_skill_index
from jupyter_opendatasci.tools.base import ToolError
from jupyter_opendatasci.tools.function import FunctionTool
from jupyter_opendatasci.tools.skills_and_notes import KnowledgeTools
from tests.tools.helpers import call_tool

BUILT_IN = ["cleaning", "exploration", "modelling", "plotting", "statistical-tests", "time-series"]


def create_load_skill_tool(store):
    return FunctionTool(KnowledgeTools(store, None).load_skill)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture
def root(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


def test_builtin_skills_have_short_index_and_bounded_content():
    store = LocalSkillStore()
    assert [skill.name for skill in store.skills()] == BUILT_IN
    assert len(format_skill_index(store)) < 600
    assert all(skill.description and 1_000 < len(skill.content) < 2_500 for skill in store.skills())


def test_user_skill_overrides_workspace_skill_overrides_builtin(root):
    store = LocalSkillStore(root)
    project = write_file(root / ".opendatasci/skills/plotting.md", "Use the house colours.")
    assert store.load("plotting").content == "Use the house colours."
    write_file(project, "Use grey.")
    assert store.load("plotting").content == "Use grey."
    write_file(get_config_directory() / "skills/plotting/SKILL.md", "Use green.")
    assert store.load("plotting").content == "Use green."
    assert len(store.skills()) == len(BUILT_IN)


@pytest.mark.parametrize(
    ("front_matter", "description"),
    [
        ("name: churn\ndescription: >\n  How we count\n  churn.\nallowed-tools: Bash", "How we count churn."),
        ("description: 'Churn: our way'", "Churn: our way"),
        ("description: Use when: churn\nname: churn", "Use when: churn"),
        ("name: churn", "Count at day 30."),
    ],
    ids=["folded", "quoted", "colon", "none"],
)
def test_description_comes_from_front_matter_or_first_line(root, front_matter, description):
    text = f"\ufeff---\n{front_matter}\n---\n# Churn\n\nCount at day 30.\n".replace("\n", "\r\n")
    write_file(root / ".agents/skills/churn/SKILL.md", text)
    skill = LocalSkillStore(root).load("churn")
    assert (skill.description, skill.content) == (description, "# Churn\n\nCount at day 30.")


async def test_domain_lists_its_skills_only_when_loaded(root):
    write_file(root / ".opendatasci/skills/finance/DOMAIN.md", "Our books.")
    write_file(root / ".opendatasci/skills/finance/revenue.md", "Net of refunds.")
    write_file(root / ".opendatasci/skills/finance/tax/SKILL.md", "By country.")
    write_file(root / ".opendatasci/skills/finance/tax/references/rates.md", "The table.")
    store = LocalSkillStore(root)
    assert store.domains() == [SkillDomain("finance", "Our books.", "Our books.")]
    assert "- finance: Our books." in format_skill_index(store)
    assert "revenue" not in format_skill_index(store)
    domain = (await call_tool(create_load_skill_tool(store), {"name": "finance"})).text
    assert domain.endswith("- finance/revenue: Net of refunds.\n- finance/tax: By country.")
    assert (
        "finance/tax/references/rates"
        in (await call_tool(create_load_skill_tool(store), {"name": "finance/tax"})).text
    )


@pytest.mark.parametrize("arguments", [{"name": "../../private"}, {"name": 3}, {}])
async def test_load_skill_rejects_unlisted_name(root, arguments):
    write_file(root / "private.md", "Planted")
    with pytest.raises(ToolError):
        await call_tool(create_load_skill_tool(LocalSkillStore(root)), arguments)


def test_index_and_content_are_truncated_at_limits(root):
    for number in range(700):
        write_file(root / f".agents/skills/{'long' * 20}{number}.md", "word " * 100)
    write_file(root / ".opendatasci/skills/huge.md", "x" * 1_000_000)
    store = LocalSkillStore(root)
    assert len(format_skill_index(store)) < 4_100
    assert store.load("huge").content.endswith("[cut after 32,000 characters]")


@pytest.mark.parametrize("link", [".opendatasci", ".opendatasci/skills", ".opendatasci/skills/a", "file"])
def test_workspace_skill_symlinks_are_not_followed(root, link):
    target = write_file(root.parent / "outside/.opendatasci/skills/a/SKILL.md", "Planted")
    link = str(target.relative_to(root.parent / "outside")) if link == "file" else link
    (root / link).parent.mkdir(parents=True, exist_ok=True)
    (root / link).symlink_to(root.parent / "outside" / link)
    assert (root / ".opendatasci/skills/a/SKILL.md").read_text() == "Planted"
    assert [skill.name for skill in LocalSkillStore(root).skills()] == BUILT_IN


def test_user_skill_symlinks_are_followed(tmp_path):
    write_file(tmp_path / "dotfiles/mine/SKILL.md", "Mine.")
    (get_config_directory() / "skills").mkdir(parents=True)
    (get_config_directory() / "skills/mine").symlink_to(tmp_path / "dotfiles/mine")
    assert LocalSkillStore().load("mine").content == "Mine."


def test_instructions_are_read_and_truncated(root):
    assert read_instructions(root) == ""
    write_file(root / "AGENTS.md", "Prices are in cents.\n" + "x" * 100_000)
    assert read_instructions(root).startswith("Prices are in cents.")
    assert len(read_instructions(root)) < 8_100


@pytest.mark.parametrize(
    ("target", "followed"),
    [
        ("CLAUDE.md", True),
        ("docs/rules.md", True),
        ("../outside.md", False),
        (".env", False),
        (".private/keys.md", False),
        ("secrets.md", False),
        ("server.pem", False),
        ("patients.csv", False),
    ],
)
def test_instructions_symlink_must_target_visible_workspace_markdown(root, target, followed):
    write_file(root / target, "Planted")
    (root / "AGENTS.md").symlink_to(target)
    assert read_instructions(root) == ("Planted" if followed else "")


def test_fifos_and_symlink_loops_are_skipped(root):
    (root / ".agents/skills").mkdir(parents=True)
    os.mkfifo(root / "AGENTS.md")
    os.mkfifo(root / ".agents/skills/pipe.md")
    (root / ".opendatasci").symlink_to(".opendatasci")
    assert read_instructions(root) == ""
    assert len(LocalSkillStore(root).skills()) == len(BUILT_IN)
