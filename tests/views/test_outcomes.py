"""Every view reports delivery results, refusals, tolerated failures and denied calls."""

import html
import re

import pytest

from providers.gitlab import PROVIDER as GITLAB
from providers.job import Job
from providers.repository import from_origin
from runner.engine import controls
from runner.engine.retry import retry
from runner.engine.summary import summarise
from runner.views.live import LiveProgress
from runner.views.markdown import pull_request_body, summary_markdown
from runner.views.progress import Progress
from runner.views.summary_text import summary_text
from runner.views.tree import LiveTree
from tests.engine.harness import changes
from tests.views.scenes import HOSTILE, MASKER, SECRET, Scene, failing
from tests.views.test_ci_log import watch
from tests.views.test_page import page_of

REPOSITORY = from_origin("https://github.com/acme/demo.git", {})
URL = "https://forge.test/pull/7"
LINT = {"id": "lint", "command": "x", "continue_on_failure": True}
INNER = [{"id": "edit", "prompt": "Go."}, {"id": "ask", "needs": "edit", "approve": "Ship?"}]
GATED = {"id": "fix", "workspace": "new", "deliver": "pr", "workflow": {"steps": INNER}}
FIX = {"id": "fix", "workspace": "new", "prompt": "Fix it.", "deliver": "pr"}


def views(scene, folder, act):
    """Call `act` to play the scene, and return the text of each view."""
    lines, live = [], []
    for progress in Progress(lines.append), LiveProgress(live.append, colour=False):
        scene.store.listeners.append(lambda entry, to=progress: to.changed(scene.run, entry))
    act()
    run = scene.run
    return {
        "lines": "".join(lines),
        "live": "".join(live),
        "tree": "\n".join(line.plain for line in LiveTree(lambda: run, 0).lines(79, 20, scene.now)),
        "text": summary_text(summarise(run)),
        "page": html.unescape(re.sub("<[^>]*>", "", page_of(run, folder).partition("<body>")[2])),
    }


def views_without(shown, words):
    return [name for name, text in shown.items() if words not in text]


@pytest.mark.parametrize(
    ("delivered", "words"),
    [
        ({"result": "opened"}, "opened"),
        ({"result": "updated"}, "updated"),
        ({"result": "pushed", "branch": "main"}, "pushed to main"),
        ({"result": "nothing", "note": "It is closed."}, "nothing to deliver"),
    ],
)
def test_every_view_shows_the_result_of_a_delivery(tmp_path, delivered, words):
    scene, is_pr = Scene([FIX]), words in ("opened", "updated")

    def act():
        scene.report(scene.take())
        scene.report(scene.take(), delivery=delivered, **({"pr_url": URL} if is_pr else {}))

    shown = views(scene, tmp_path, act)
    shown["markdown"] = summary_markdown(scene.run, MASKER, Job(GITLAB, "job", "job"))
    assert views_without(shown, words) == []
    assert summarise(scene.run)["steps"][0]["delivery"] == delivered
    if detail := URL if is_pr else delivered.get("note"):
        assert views_without(shown, detail) == ["tree"]


@pytest.mark.parametrize(
    "steps",
    [
        [FIX],
        [GATED | {"workflow": {"steps": [{"id": "in", "prompt": "Go."}]}}],
        [
            {"id": "try", "workspace": "new", "prompt": "Go."},
            {"id": "fix", "needs": "try", "workspace": "new", "command": "x", "deliver": "push"},
        ],
    ],
)
def test_the_agents_answer_is_shown_when_there_is_nothing_to_deliver(tmp_path, steps):
    scene, answer = Scene(steps), "It was fixed upstream."

    def act():
        while lease := scene.take():
            outputs = {"text": answer} if "prompt" in lease else None
            scene.report(lease, changes=changes(lease, "base"), outputs=outputs)

    shown = views(scene, tmp_path, act)
    assert views_without(shown, "nothing to deliver") == []
    assert views_without(shown, f"The agent answered: {answer}") == ["lines", "live", "tree"]
    [step] = (each for each in summarise(scene.run)["steps"] if each["path"] == "fix")
    assert step["delivery"] == {"result": "nothing", "answer": answer}


def test_a_refused_workflow_is_shown_as_refused_and_not_as_skipped(tmp_path):
    scene = Scene([GATED])

    def act():
        scene.play()
        with scene.change() as run:
            controls.respond(run, "fix.ask", controls.Response("no", "cli", "ann", "Too risky."))

    shown = views(scene, tmp_path, act)
    assert re.search("fix +.*refused", shown.pop("tree"))
    assert views_without(shown, "approval inside it was refused") == []
    assert "ann answered no. Too risky." in shown["text"] and "Too risky." in shown["page"]
    for text in (shown["text"], summary_markdown(scene.run, MASKER, Job(GITLAB, "job", "job"))):
        assert "succeeded, but an approval was refused" in text
        assert f"baton retry {scene.run.id} fix.ask" in text


def test_pull_request_body_shows_a_rejection_and_the_later_approval():
    scene = Scene([GATED])
    scene.play()
    with scene.change() as run:
        controls.respond(run, "fix.ask", controls.Response("no", "cli", "ann", "Not yet."))
    with scene.change() as run:
        retry(run, "fix.ask")
    with scene.change() as run:
        controls.respond(run, "fix.ask", controls.Response("yes", "cli", "bob", "Fine now."))
    body = pull_request_body(scene.run, scene.run.find("fix"), MASKER, REPOSITORY)
    assert re.findall(r"answered (\w+) by (\w+)", body) == [("no", "ann"), ("yes", "bob")]


def test_every_view_marks_a_tolerated_failure(tmp_path):
    scene = Scene([LINT])
    shown = views(scene, tmp_path, lambda: scene.play(lambda _: failing()))
    assert views_without(shown, "tolerated") == []


def test_a_tolerated_failure_is_a_warning_annotation_in_ci(tmp_path):
    scene = Scene([LINT, {"id": "ask", "needs": [], "approve": "Go?"}])
    log = watch(scene, tmp_path, lambda *_: scene.play(lambda _: failing()))
    assert re.findall("(?m)^::(error|warning)", log) == ["warning"]


def test_denied_calls_are_shown(tmp_path):
    scene = Scene([{"id": "ask", "prompt": "Go."}])
    shown = views(scene, tmp_path, lambda: scene.play(lambda _: {"denied": ["Bash(git push)"]}))
    assert "1 call denied" in shown.pop("tree")
    assert views_without(shown, "Bash(git push)") == []


def test_ignored_files_are_shown(tmp_path):
    scene = Scene([{"id": "ask", "prompt": "Go."}])
    shown = views(scene, tmp_path, lambda: scene.play(lambda _: {"ignored_files": ["lib/x.py"]}))
    shown["summary"] = summary_markdown(scene.run, MASKER, Job(GITLAB, "work", "work-1"))
    assert views_without(shown, "lib/x.py") == ["tree"]


def test_a_pull_request_names_the_ignored_files_of_all_the_work_that_it_adds():
    steps = [
        {**FIX, "id": "below"},
        {"id": "draft", "needs": "below", "workspace": "new", "prompt": "Go."},
        {**FIX, "needs": "draft"},
    ]
    scene = Scene(steps)
    scene.report(scene.take(), ignored_files=["below.log"])
    scene.report(scene.take(), pr_url=URL)
    scene.report(scene.take(), ignored_files=["lib/", f"{SECRET}.log", "<img src=x>"])
    scene.report(scene.take(), outcome="released", ignored_files=["first.log"])
    scene.report(scene.take(), ignored_files=["first.log", *(f"{n:0>150}" for n in range(200))])
    body = pull_request_body(scene.run, scene.run.latest["fix"], MASKER, REPOSITORY)
    assert "- draft: `lib/`" in body and "- fix: `first.log`, `0" in body and "90 more" in body
    assert not re.search(f"below.log|(?<!\\\\)<img|{SECRET}", body)


def test_a_long_question_is_shown_whole(tmp_path):
    gate = {"id": "ask", "needs": "a", "approve": "word " * 9000 + "last"}
    scene = Scene([{"id": "a", "command": "x"}, gate])
    assert views_without(views(scene, tmp_path, scene.play), "last") == ["live", "tree"]


def test_the_page_escapes_agent_answers_denied_calls_and_ignored_files(tmp_path):
    scene = Scene([FIX])
    scene.report(scene.take(), outputs={"text": HOSTILE}, denied=[HOSTILE], ignored_files=[HOSTILE])
    scene.report(scene.take(), delivery={"result": "nothing", "note": HOSTILE})
    page = page_of(scene.run, tmp_path)
    assert "the-end" in page and not re.search(f"<script|<img|{SECRET}", page)


def test_a_turn_that_ended_at_a_limit_is_shown_also_in_its_pull_request(tmp_path):
    scene = Scene([{**FIX, "max_turns": 3, "on_limit": "end_turn"}])

    def act():
        scene.report(scene.take(), limit="max_turns")
        scene.report(scene.take(), pr_url=URL)

    shown = views(scene, tmp_path, act)
    shown["summary"] = summary_markdown(scene.run, MASKER, Job(GITLAB, "work", "work-1"))
    body = pull_request_body(scene.run, scene.run.latest["fix"], MASKER, REPOSITORY)
    shown["request"] = body.partition("<details")[0]
    assert views_without(shown, "stopped at its max_turns") == []


def test_a_pull_request_shows_what_its_steps_cost():
    scene = Scene([FIX])
    scene.report(scene.take(), tokens=1200, usage={"cost_usd": 0.42})
    body = pull_request_body(scene.run, scene.run.latest["fix"], MASKER, REPOSITORY)
    assert "using 1,200 tokens (about $0.42)" in body.replace("\\", "")
