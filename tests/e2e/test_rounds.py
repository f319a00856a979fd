"""The rounds example, run locally with a real agent. Each pass's range holds only its work."""

import os

from tests.e2e.teams import files_of
from tests.rigs import repos
from tests.rigs.baton import Baton
from tests.rigs.model_script import Answer, Say, Shell
from tests.rigs.model_server import ModelServer
from tests.rigs.tools import need

PROJECT = {
    "Makefile": "test:\n\t@sh test.sh\n",
    "menu.txt": "water\n",
    "test.sh": """
        for dish in tea cake; do [ -e $dish.price ] || { echo "no price: $dish"; exit 1; }; done
    """,
}
TASKS = [
    {"id": "lemon", "after": ["tea"], "goal": "add lemon"},
    {"id": "tea", "after": [], "goal": "add tea"},
    {"id": "cake", "after": [], "goal": "add cake"},
]


def script(model):
    model.on("Split this goal", Answer({"tasks": TASKS}))
    model.on("Your task: add tea", Shell("echo tea >> menu.txt"), Say("Done."))
    model.on("Your task: add cake", Shell("echo cake >> menu.txt"), Say("Done."))
    model.on("Your task: add lemon", Shell("tail -1 menu.txt > lemon.txt"), Say("Done."))
    resolve = "sed -i '/^[<=>]/d' menu.txt; echo both > notes.txt"
    model.on("with conflicts in", Shell(resolve), Say("Kept both."))
    for dish in "tea", "cake":
        model.on(f"no price: {dish}", Shell(f"echo 3 > {dish}.price"), Say(f"Priced the {dish}."))


def test_tasks_are_merged_through_a_conflict_and_repaired_in_two_passes(isolated, tmp_path):
    repo = repos.seeded_repo(tmp_path / "repo", files_of("rounds") | PROJECT)
    base = repos.git(repo, "rev-parse", "HEAD")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/claude").symlink_to(need("claude"))
    with ModelServer() as model:
        script(model)
        baton = Baton(repo, PATH=f"{tmp_path}/bin:{os.environ['PATH']}", **model.env)
        done = baton("run", "rounds", "--input", "goal=Serve tea and cake", "--json")
    assert done.status == 0, done.err

    ranges = {
        (path, each["pass"]): each["changes"]
        for path, step in done.steps.items()
        for each in (*step["passes"], step)
        if each.get("changes")
    }

    def added(changes):
        diff = repos.git(repo, "diff", "--unified=0", changes["from"], changes["to"]).splitlines()
        return [line.removeprefix("+++ b/") for line in diff if line.startswith("+")]

    assert {key: added(changes) for key, changes in ranges.items() if key[0] != "finish"} == {
        ("task[0]", 1): ["lemon.txt", "+tea"],
        ("task[1]", 1): ["menu.txt", "+tea"],
        ("task[2]", 1): ["menu.txt", "+cake"],
        ("finish.merge", 1): ["notes.txt", "+both"],  # The resolution is in the merge commit.
        ("finish.repair", 1): ["tea.price", "+3"],
        ("finish.repair", 2): ["cake.price", "+3"],
    }
    assert len({ranges[f"task[{index}]", 1]["branch"] for index in range(3)}) == 3
    assert ranges["task[0]", 1]["from"] == ranges["task[1]", 1]["to"]
    assert done.steps["finish.test"]["pass"] == 3
    assert "Priced the tea." in model.requests[-1].text  # One session for both repairs.

    branch = done.data["outputs"]["branch"]
    assert repos.git(repo, "show", f"{branch}:menu.txt").split() == ["water", "tea", "cake"]
    assert repos.git(repo, "show", f"{branch}:lemon.txt") == "tea"
    assert done.data["tokens"] == model.tokens
    assert (repos.git(repo, "rev-parse", "HEAD"), repos.git(repo, "status", "--short")) == (
        base,
        "",
    )
