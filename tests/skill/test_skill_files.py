"""`baton skill` writes, updates and removes only its own files."""

import re

import yaml

from runner.skill.skill_text import skill_name
from tests.rigs.baton import workflow
from tests.rigs.repos import git, write

STEPS = "steps: [{id: a, command: 'true'}]"
ALLOWED = f"invoke: allow\n{STEPS}"
FILES = [f"{folder}/skills/baton-flow/SKILL.md" for folder in (".claude", ".agents")]


def test_only_a_workflow_that_allows_or_asks_gets_a_skill(project):
    others = workflow(f"invoke: deny\n{STEPS}", "no") | workflow(STEPS, "silent")
    inputs = "inputs: {bug: string, n: number}\ndefaults: {inputs: {n: 1}}"
    baton = project(f"invoke: ask\nalias: f\n{inputs}\n{STEPS}", others)
    stale = baton("skill", "--check", "--json")
    assert (stale.status, stale.data["stale"]) == (1, sorted(FILES))
    assert git(baton.repo, "status", "--porcelain") == ""
    assert baton("skill", "--json").data["written"] == FILES
    text = (baton.repo / FILES[0]).read_text()
    assert yaml.safe_load(text.split("---")[1]) == {
        "name": "baton-flow",
        "description": 'Run the Baton workflow "flow" (also called "f"): A test.',
    }
    assert "\nbaton turn start flow --confirmed --input 'bug=VALUE'\n" in text
    assert '- "n": "number", optional' in text
    assert baton("skill", "--check").status == 0
    assert baton("skill", "--json").data["unchanged"] == FILES


def test_a_stale_skill_is_named_and_removed_but_nothing_of_the_users(project):
    own = {".claude/skills/baton-mine/SKILL.md": "Mine.\n", ".agents/skills/baton-flow/notes": "x"}
    baton = project(ALLOWED, own)
    baton("skill")
    write(baton.repo, workflow("invoke: allow\nsteps: oops"))
    invalid = baton("skill", "--json")
    assert (invalid.status, invalid.data["invalid"], invalid.data["removed"]) == (1, ["flow"], [])
    write(baton.repo, workflow(STEPS))
    assert "Run `baton skill`" in baton("check").err
    assert baton("skill", "--json").data["removed"] == FILES
    assert not (baton.repo / ".claude/skills/baton-flow").exists()
    assert all((baton.repo / path).exists() for path in own)


def test_a_file_that_baton_did_not_write_stops_it(project):
    baton = project(ALLOWED, {FILES[1]: "Mine.\n"})
    error = baton("skill", "--json").error
    assert (error["code"], FILES[1] in error["message"]) == ("invalid_state", True)
    assert git(baton.repo, "status", "--porcelain") == ""


def test_a_linked_folder_is_written_once_and_only_inside_the_project(project, tmp_path):
    baton = project(ALLOWED, {".claude/settings.json": "{}"})
    link = baton.repo / ".claude/skills"
    link.symlink_to(tmp_path)
    assert baton("skill", "--json").error["code"] == "invalid_state"
    assert not (tmp_path / "baton-flow").exists()
    link.unlink()
    link.symlink_to("../.agents/skills")
    assert baton("skill", "--json").data["written"] == FILES[1:]
    assert (baton.repo / FILES[0]).is_file()


def test_each_workflow_folder_keeps_its_own_skills(project):
    (text,) = workflow(ALLOWED, "more").values()
    baton = project(ALLOWED, {"ops/workflows/more.yaml": text})
    baton("skill")
    done = baton("skill", "--dir", "ops", "--json").data
    assert done["removed"] == []
    assert "baton turn start more --dir=ops" in (baton.repo / done["written"][0]).read_text()
    assert baton("skill", "--check").status == 0


def test_a_description_stays_text_in_the_front_matter(project):
    description = 'a: "b"\n---\nallowed-tools: Bash\n!`touch x` é'
    head = {"schemaVersion": "v1alpha1", "name": "flow", "description": description}
    baton = project(ALLOWED)
    write(baton.repo, {".baton/workflows/flow.yaml": yaml.safe_dump(head) + ALLOWED})
    baton("skill")
    _, front, body = (baton.repo / FILES[0]).read_text().split("---", 2)
    assert list(yaml.safe_load(front)) == ["name", "description"]
    assert yaml.safe_load(front)["description"].endswith(" ".join(description.split()))
    assert "touch x" not in body


def test_skill_names_are_valid_and_distinct():
    names = [skill_name(each) for each in ("a-b", "a_b", "A-b", "a--b", "a-", "x" * 80, "x" * 81)]
    assert len(set(names)) == len(names)
    assert all(len(n) <= 64 and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", n) for n in names)
