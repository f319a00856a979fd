"""`baton test` and `baton check` on a project's files."""

import re
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.docs.test_guides_run import named_files
from tests.rigs import repos
from tests.rigs.baton import workflow
from tests.rigs.repos import git, write
from tests.rigs.tools import ROOT

PAGE = "docs/reference/tests.md"
FLOW = workflow("""
    inputs: { text: string }
    steps:
      - { id: a, command: mark ran }
      - { id: ask, needs: a, prompt: "Say\\n{{ inputs.text }}" }
      - { id: rare, needs: a, if: "steps.a.outcome == 'failed'", workflow: child }
""") | workflow("steps: [{ id: x, command: mark ran }, { id: y, needs: x, command: y }]", "child")
GOOD = "workflow: flow\ncases:\n  - name: all is well\n    expect: [run.status == 'succeeded']\n"
BAD = """\
workflow: flow
cases:
  - name: "it fails <&\\e"
    inputs: { text: "hunter2-hunter2" }
    expect:
      - run.status == 'failed'
      - contains(steps.ask.prompt, 'Shout')
  - name: it is misspelt
    expect: [steps.b.outcome == 'failed']
"""


@pytest.fixture
def project(baton):
    repos.seeded_repo(baton.repo, FLOW | {".baton/tests/good.yaml": GOOD})
    return baton


def test_the_pages_example_prints_what_the_page_shows(baton):
    write(baton.repo, named_files(PAGE))
    page = (ROOT / PAGE).read_text()
    assert baton("test").out == re.search(r"(?s)\$ baton test\n(.*?)```", page)[1]
    cases = "workflow: mend\ncases:\n  - { name: a small change is fixed, expect: run.end }"
    write(baton.repo, {".baton/tests/mend.yaml": cases})
    assert re.search(r"(?s)```text\n(.*?)```", page)[1] in baton("test").out


def test_nothing_runs_and_nothing_is_stored(project):
    done = project("test")
    assert (done.status, project.marks, git(project.repo, "status", "--porcelain")) == (0, [], "")
    assert project("runs", "--json").data["runs"] == []
    assert {path.name for path in project.home.iterdir()} <= {"git", "tmp"}
    assert "No case reaches these steps:\n  child: x, y\n  flow: rare\n" in done.out


def test_a_called_file_is_reached_by_its_callers_cases_and_by_its_own(project):
    more = "  - { name: b, assume: { a: failed, rare.x: failed }, expect: run.status == 'failed' }"
    write(
        project.repo,
        {".baton/tests/good.yaml": GOOD + more} | workflow("steps: [{id: a, command: x}]", "new"),
    )
    found = project("test", "--json").data
    assert (found["unreached"], found["untested"]) == ({"child": ["y"]}, ["new"])
    write(project.repo, {".baton/tests/child.yml": GOOD.replace("flow\n", "child\n")})
    assert project("test", "--json").data["unreached"] == {}


def test_failures_are_shown_masked_in_text_json_and_junit(project):
    secrets = {".baton/env/secrets.yaml": "secrets: [{key: PASS}]"}
    write(project.repo, {".baton/tests/bad.yaml": BAD, ".baton/tests/c.yaml": "cases: ["} | secrets)
    done = project("test", "--junit", "out/report.xml", PASS="hunter2-hunter2")
    assert done.status == 1 and done.out.endswith("1 passed, 1 failed, 2 invalid.\n")
    assert ".baton/tests/bad.yaml:6: expected run.status == 'failed'" in done.out
    assert "run.status is 'succeeded'" in done.out and "| <REDACTED:PASS>" in done.out
    assert "bad.yaml:9: cases[1].expect[0]: there is no step" in done.out
    as_json = project("test", "--json", PASS="hunter2-hunter2")
    assert as_json.data["cases"][0]["failures"][0]["values"] == {"run.status": "succeeded"}
    xml = (project.repo / "out/report.xml").read_text()
    assert "hunter2" not in done.out + as_json.out + xml and "\x1b" not in done.out
    root = ElementTree.fromstring(xml)
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["4", "1", "2"]
    assert "run.status is 'succeeded'" in root.find("testsuite/testcase/failure").text


def test_choosing_cases(project):
    write(project.repo, {".baton/tests/bad.yaml": BAD})

    def names(*arguments):
        return [case["name"][:6] for case in project("test", "--json", *arguments).data["cases"]]

    assert names("flow") == ["it fai", "it is ", "all is"]
    assert names(".baton/tests/good.yaml") == names("good") == names("--case", "WELL") == ["all is"]
    assert project("test", "good").status == 0
    assert 'did you mean "flow"' in project("test", "flwo", "--json").error["message"]
    assert "has no cases" in project("test", "child", "--json").error["message"]
    assert "No case has" in project("test", "--case", "zzz", "--json").error["message"]


def test_having_no_cases_is_not_a_pass(baton):
    write(baton.repo, FLOW)
    assert "baton test --from RUN" in baton("test", "--json").error["message"]
    assert baton("check").status == 0


@pytest.mark.parametrize(
    "path",
    [
        "test/a.yaml",
        "Tests/a.yaml",
        "a.test.yaml",
        "tests/flow/a.yaml",
        "tests/a.yaml.txt",
        "tests/a",
    ],
)
def test_cases_in_the_wrong_place_are_an_error(project, path):
    write(project.repo, {f".baton/{path}": GOOD})
    for command in (["test"], ["test", "flow"], ["check"]):
        done = project(*command)
        assert done.status == 1, done
        assert re.search(rf"\.baton/{path}:1: .* move it to \.baton/tests/a\.yaml", done.out)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (GOOD.replace("flow\n", "flwo\n"), 'did you mean "flow"'),
        (GOOD.replace("cases", "tests"), "is not a known key"),
        (GOOD.partition("\n")[2], "must name the workflow"),
        ("workflow: flow\ncases: []", "one case or more"),
        (GOOD + GOOD.partition("cases:\n")[2], "rename one of the two"),
        (GOOD.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_check_reports_a_broken_file_as_test_does(project, text, words):
    path = project.repo / ".baton/tests/other.yaml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    for command in ("check", "test"):
        done = project(command)
        assert done.status == 1 and words in done.out, done


def test_an_invalid_workflow_fails_its_cases_and_is_reported_once_by_check(project):
    project("pull")
    write(project.repo, workflow("steps: [{ id: a, comand: x }]"))
    done = project("test")
    assert done.status == 1 and "flow.yaml:4" in done.out and "--last-valid" not in done.out
    assert "good.yaml" not in project("check").out


def test_a_scripts_data_in_the_folder_does_not_fail_check(project):
    write(project.repo, {".baton/tests/data.yaml": "hosts: [a]", ".baton/tests/run.sh": "x"})
    done = project("check")
    assert done.status == 0 and "data.yaml:1: warning" in done.out
    assert project("test").status == 1


def test_a_symlink_is_not_followed(project):
    (project.repo / ".baton/tests/link.yaml").symlink_to(Path("good.yaml"))
    assert "link.yaml:1: is a symlink" in project("test").out


def test_a_remote_workflow_brings_its_cases_and_an_update_merges_them(baton, tmp_path):
    other = GOOD.replace("flow\n", "other\n")
    files = FLOW | {".baton/tests/a.yaml": GOOD, ".baton/tests/other.yaml": other}
    shared = repos.seeded_repo(tmp_path / "shared", files)
    repos.seeded_repo(baton.repo)
    baton("add", f"{shared.as_uri()}#main/.baton/workflows/flow.yaml")
    folder = baton.repo / ".baton/tests"
    assert [path.name for path in folder.iterdir()] == ["a.yaml"]
    write(folder, {"a.yaml": f"# Mine.\n{GOOD}"})
    more = "  - { name: b, assume: { ask: failed }, expect: run.status == 'failed' }\n"
    repos.commit(shared, {".baton/tests/a.yaml": GOOD + more, ".baton/tests/b.yaml": GOOD})
    baton("add", "--update")
    assert (folder / "a.yaml").read_text() == f"# Mine.\n{GOOD}{more}"
    assert baton("test", "--json").data["passed"] == 3


def test_a_recipe_keeps_cases_that_are_there(project):
    write(project.repo, {".baton/tests/triage.yaml": GOOD})
    done = project("add", "triage")
    assert "Left .baton/tests/triage.yaml as it is" in done.out + done.err
    assert (project.repo / ".baton/tests/triage.yaml").read_text() == GOOD
