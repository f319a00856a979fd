"""Checking and pinning scorers, and the `scorers` key."""

import re
from collections import Counter

import pytest

from runner.engine import controls, history, scores
from runner.errors import BatonError
from runner.language.folder import folder_of, read_folder
from runner.language.pinned import changed_files, load_pinned
from runner.language.scorer_files import ScorerFile
from tests.language.samples import errors, pull_folder, pull_workflow, workflow
from tests.rigs.repos import write
from tests.rigs.tools import ROOT
from tests.scoring.samples import LABELS

STEP = "id: a, prompt: x, workspace: new"
USES = workflow([f"{STEP}, scorers: [q]"])
SAMPLED = [5, 6, 9]
Q = "scorers/q.md"
PAGE = (ROOT / "docs/reference/scorers.md").read_text()


def file(keys="", labels=LABELS, rubric="Judge it."):
    """The keys start at line 7."""
    return f"---\n{labels}{keys}\n---\n{rubric}\n"


def two(first, second="{value: z, score: 0}"):
    return file(labels=f"labels:\n- {first}\n- {second}\npassingScore: 1")


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("Judge it.", 1, "has no front matter"),
        ("---\nlabels: []\n", 1, "never closed"),
        ("---\n---\nJudge.", 2, "not a map"),
        (file("model: [a"), 8, "not valid YAML"),
        (file(rubric=" "), 8, "has no rubric"),
        (file(rubric="\nRead ${TEAMAI_SCORER_DIR}/a"), 10, "scorers/q/SCORER.md"),
        (file(labels="passingScore: 1"), 2, "labels: is required"),
        (file(labels="labels: [{value: a, score: 1}]\npassingScore: 1"), 2, "2 to 20"),
        (two("{value: z, score: 1}"), 4, "earlier label"),
        (two("{value: a, score: 0}"), 2, "same score"),
        (two("{value: a, score: 0.9}"), 5, "lets no label pass"),
        (two("{value: a, score: 2}", "{value: z, score: 1}"), 5, "lets every label pass"),
        (two("{value: a, score: .inf}"), 3, "must be a number"),
        (two("{value: so so, score: 1}"), 3, "only letters"),
        (two("{value: a, score: 1, description: Fine, I say.}"), 3, "put quotes around"),
        (two("{value: string, score: 1}"), 3, "name of a type"),
        (file("samplingRate: 101"), 7, "from 0 to 100"),
        (file("samplingRate: 25%"), 7, "must be a number"),
        (file("sampling_rate: 5"), 7, 'did you mean "samplingRate"'),
        (file("tool: claud"), 7, 'did you mean "claude"'),
        (file("model: '{{inputs.m}}'"), 7, "takes no template"),
        (file("isolation: none"), 7, "sandbox, worktree"),
        (file("check: {protect: [a]}"), 7, "check.run: is required"),
        (file("check: {run: x, protect: [../a]}"), 7, "inside the repository"),
        (file("check: 'test {{ inputs.x }}'"), 7, "takes no template"),
        (file("stages: [check]"), 7, "has no `check`"),
        (file("stages: []\ncheck: x"), 7, "would never run"),
        (file("stages: [ci]"), 7, "run the same tests in `check`"),
        (file("sessions: true"), 7, "only the steps of its runs"),
        (file("timeout: soon"), 7, "timeout"),
    ],
)
def test_a_malformed_scorer_gets_one_error_and_starts_no_run(text, line, words):
    [error] = errors(USES, {Q: text})
    assert (error.file, error.line) == (f".baton/{Q}", line) and words in str(error), error
    with pytest.raises(BatonError, match=re.escape(words)):
        pull_workflow(USES, {Q: text}).pin("w")
    unused = pull_workflow(workflow([STEP]), {Q: text})
    assert unused.diagnostics == [error] and unused.pin("w").scorers == {}


@pytest.mark.parametrize(
    ("step", "header", "words"),
    [
        (f"{STEP}, scorers: [other]", "", "create .baton/scorers/other.md"),
        (f"{STEP}, scorers: []", "", "is empty"),
        (f"{STEP}, scorers: [q, q]", "", "twice"),
        (f"{STEP}, scorers: [q.md]", "", "bare name"),
        (f"{STEP}, scorers: [[q]]", "", "by name"),
        (f"{STEP}, scorers: {{sampling: all}}", "", "names: is required"),
        (f"{STEP}, scorers: {{names: [q], sampling: 50}}", "", "choices are all"),
        (f"{STEP}, scorers: {{names: [q], batch: true}}", "", "merge the rubrics"),
        (f"{STEP}, scorers: {{names: [q], start: workflow}}", "", "a prompt with an `output`"),
        ("id: a, command: x, scorers: [q]", "", "only on a prompt or a workflow step"),
        (STEP, "defaults: {scorers: [q]}", "takes no names"),
        (STEP, "defaults: {scorers: {batch: true}}", "merge the rubrics"),
    ],
)
def test_a_mistake_in_the_key_is_an_error_but_a_run_of_1_0_still_opens(step, header, words):
    text = workflow([step], header.replace("{", "{model: m, ", 1))
    [error] = errors(text, {Q: file()})
    assert words in str(error), error
    old = load_pinned("w", {"workflows/w.yaml": text}, 1)
    flow = old.workflows["w"]
    assert (old.scorers, flow.steps["a"].scorers, flow.model) == ({}, (), "m" if header else None)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({Q: file(), "scorers/team/q.md": file()}, "has the same name"),
        ({Q: file(), "scorers/q/SCORER.md": file()}, "has the same name"),
        ({"scorers/q.yaml": "labels: []"}, "q.yaml is not read under that name"),
        ({"scorers/q/SCORER.md": file(), "scorers/q/logo.png": b"\xff"}, "not UTF-8"),
        ({Q: file(), "scorers/scoring.yaml": "a: b"}, "a scorer's own file"),
    ],
)
def test_a_file_in_the_wrong_place_is_an_error(files, words):
    [error] = errors(USES, files)
    assert words in error.message


def test_a_folder_pins_the_same_from_disk_and_from_a_commit(tmp_path):
    files = {
        "workflows/w.yaml": USES,
        "scorers/README.md": "Ours.",
        "scorers/unused.md": file(),
        "scorers/q/SCORER.md": "\ufeff" + file().replace("\n", "\r\n"),
        "scorers/q/WORKFLOW.yaml": "An example for the judge.",
        "scorers/q/.hidden": "",
    }
    write(tmp_path, files)
    on_disk = pull_folder(read_folder(tmp_path, ".baton"))
    pinned = on_disk.pin("w")
    assert (on_disk.diagnostics, list(on_disk.workflows)) == ([], ["w"])
    assert pinned.files == pull_folder(folder_of(files)).pin("w").files
    assert load_pinned("w", pinned.files).scorers == pinned.scorers
    assert [path for path in pinned.files if "unused" in path or "hidden" in path] == []
    later = folder_of(files | {"scorers/q/new.md": ""})
    assert changed_files(pinned, later) == [".baton/scorers/q/new.md"]


def test_the_page_has_a_valid_example_and_every_key():
    [example] = re.findall(r"(?ms)^```markdown\n(.*?)^```", PAGE)
    pulled = pull_workflow(USES, {Q: example})
    assert (pulled.diagnostics, pulled.pin("w").scorers["q"].protect) == ([], ("test/**",))
    assert [key for key in ScorerFile.__annotations__ if f"| `{key}` |" not in PAGE] == ["sessions"]


def started(run_id):
    definitions = pull_workflow(USES, {Q: file()}).pin("w")
    base = {"ref": "main", "commit": "0" * 40}
    header = {"format": 2, "run": run_id, "workflow": "w", "at": 1.0, "inputs": {}, "base": base}
    return controls.start(header | {"files": dict(definitions.files), "origin": {}}, definitions)


def test_the_sample_is_a_quarter_and_follows_from_the_run_alone():
    run, chosen = started("r" + "0" * 12), []
    for number in range(2000):
        run.id = f"r{number:012x}"
        chosen.append(bool(scores.sampled_scorers(run, run.latest["a"])))
    assert 440 < Counter(chosen)[True] < 560
    # Jobs of one run may have different releases, so the choice must never change.
    assert [number for number in range(12) if chosen[number]] == SAMPLED
    run.id = f"r{SAMPLED[0]:012x}"
    run.update(run.latest["a"], reused={"run": "r" + "1" * 12})
    assert scores.sampled_scorers(run, run.latest["a"]) == []


GOOD = {"label": "good", "score": 1.0, "passed": True, "decided_by": "judge"}


@pytest.mark.parametrize(
    "score",
    [{}, {"label": "good"}, GOOD | {"code": "x"}, GOOD | {"label": "a b"}, GOOD | {"tokens": -1}],
)
def test_a_history_with_a_malformed_score_is_refused(score):
    run = started("r" + "0" * 12)
    run.update(run.latest["a"], scores=[{"scorer": "q", "version": "1"} | score])
    lines = map(history.encode, (run.header, run.end_operation("start")))
    with pytest.raises(BatonError, match="malformed score"):
        history.load(list(lines))
