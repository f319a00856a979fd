"""Each view says what a delivery came to, and what was refused, tolerated or denied."""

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
FIX = {"id": "fix", "workspace": "new", "prompt": "Fix it.", "deliver": "pr"}


def views(scene, folder, act):
    """The text of each view, once `act` has played the scene."""
    lines, live = [], []
    for progress in Progress(lines.append), LiveProgress(live.append, colour=False):
        scene.store.listeners.append(lambda entry, to=progress: to.changed(scene.run, entry))
    act()
    run = scene.run
    return {
        "lines": "".join(lines),
        "live": "".join(live),
        "tree": "\n".join(line.plain for line in LiveTree(lambda: run, 0).lines(79, 20, scene.now)),
        "closing": summary_text(summarise(run)),
        "page": html.unescape(re.sub("<[^>]*>", "", page_of(run, folder).partition("<body>")[2])),
    }


def lacking(shown, words):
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
def test_every_view_says_what_a_delivery_came_to(tmp_path, delivered, words):
    scene, is_request = Scene([FIX]), words in ("opened", "updated")

    def act():
        scene.report(scene.take())
        scene.report(scene.take(), delivery=delivered, **({"pr_url": URL} if is_request else {}))

    shown = views(scene, tmp_path, act)
    shown["markdown"] = summary_markdown(scene.run, MASKER, Job(GITLAB, "job", "job"))
    assert lacking(shown, words) == []
    assert summarise(scene.run)["steps"][0]["delivery"] == delivered
    if detail := URL if is_request else delivered.get("note"):
        assert lacking(shown, detail) == ["tree"]


@pytest.mark.parametrize(
    "steps",
    [
        [FIX],
        [
            {
                "id": "fix",
                "workspace": "new",
                "deliver": "pr",
                "workflow": {"steps": [{"id": "in", "prompt": "Go."}]},
            }
        ],
        [
            {"id": "try", "workspace": "new", "prompt": "Go."},
            {"id": "fix", "needs": "try", "workspace": "new", "command": "x", "deliver": "push"},
        ],
    ],
)
def test_with_no_change_the_agents_answer_is_shown(tmp_path, steps):
    scene, answer = Scene(steps), "It was fixed upstream."

    def act():
        while lease := scene.take():
            outputs = {"text": answer} if "prompt" in lease else None
            scene.report(lease, changes=changes(lease, "base"), outputs=outputs)

    shown = views(scene, tmp_path, act)
    assert lacking(shown, "nothing to deliver") == []
    assert lacking(shown, f"The agent answered: {answer}") == ["lines", "live", "tree"]
    [step] = (each for each in summarise(scene.run)["steps"] if each["path"] == "fix")
    assert step["delivery"] == {"result": "nothing", "answer": answer}


def test_a_refused_workflow_is_not_just_skipped(tmp_path):
    inner = [{"id": "edit", "prompt": "Go."}, {"id": "ask", "needs": "edit", "approve": "Ship?"}]
    scene = Scene(
        [{"id": "fix", "workspace": "new", "deliver": "pr", "workflow": {"steps": inner}}]
    )

    def act():
        scene.play()
        with scene.change() as run:
            controls.respond(run, "fix.ask", controls.Response("no", "cli", "ann", "Too risky."))

    shown = views(scene, tmp_path, act)
    assert re.search("fix +.*refused", shown.pop("tree"))
    assert lacking(shown, "approval inside it was refused") == []
    assert "ann answered no. Too risky." in shown["closing"] and "Too risky." in shown["page"]
    for text in (shown["closing"], summary_markdown(scene.run, MASKER, Job(GITLAB, "job", "job"))):
        assert "succeeded, but an approval was refused" in text
        assert f"baton retry {scene.run.id} fix.ask" in text


def test_a_request_shows_the_yes_that_followed_a_no():
    inner = [{"id": "edit", "prompt": "Go."}, {"id": "ask", "needs": "edit", "approve": "Ship?"}]
    scene = Scene(
        [{"id": "fix", "workspace": "new", "deliver": "pr", "workflow": {"steps": inner}}]
    )
    scene.play()
    with scene.change() as run:
        controls.respond(run, "fix.ask", controls.Response("no", "cli", "ann", "Not yet."))
    with scene.change() as run:
        retry(run, "fix.ask")
    with scene.change() as run:
        controls.respond(run, "fix.ask", controls.Response("yes", "cli", "bob", "Fine now."))
    body = pull_request_body(scene.run, scene.run.find("fix"), MASKER, REPOSITORY)
    assert re.findall(r"answered (\w+) by (\w+)", body) == [("no", "ann"), ("yes", "bob")]


def test_a_tolerated_failure_says_so_and_is_no_error_annotation(tmp_path):
    steps = [{"id": "lint", "command": "x", "continue_on_failure": True}]
    scene = Scene(steps)
    assert (
        lacking(views(scene, tmp_path, lambda: scene.play(lambda _: failing())), "tolerated") == []
    )
    scene = Scene([*steps, {"id": "ask", "needs": [], "approve": "Go?"}])
    log = watch(scene, tmp_path, lambda *_: scene.play(lambda _: failing()))
    assert re.findall("(?m)^::(error|warning)", log) == ["warning"]


def test_denied_calls_are_shown(tmp_path):
    scene = Scene([{"id": "ask", "prompt": "Go."}])
    shown = views(scene, tmp_path, lambda: scene.play(lambda _: {"denied": ["Bash(git push)"]}))
    assert "1 call denied" in shown.pop("tree")
    assert lacking(shown, "Bash(git push)") == []


def test_ignored_files_are_shown(tmp_path):
    scene = Scene([{"id": "ask", "prompt": "Go."}])
    shown = views(scene, tmp_path, lambda: scene.play(lambda _: {"ignored_files": ["lib/x.py"]}))
    shown["summary"] = summary_markdown(scene.run, MASKER, Job(GITLAB, "work", "work-1"))
    assert lacking(shown, "lib/x.py") == ["tree"]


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
    scene = Scene(
        [
            {"id": "a", "command": "x"},
            {"id": "ask", "needs": "a", "approve": "word " * 9000 + "last"},
        ]
    )
    assert lacking(views(scene, tmp_path, scene.play), "last") == ["live", "tree"]


def test_on_the_page_all_of_that_stays_text(tmp_path):
    scene = Scene([FIX])
    scene.report(scene.take(), outputs={"text": HOSTILE}, denied=[HOSTILE], ignored_files=[HOSTILE])
    scene.report(scene.take(), delivery={"result": "nothing", "note": HOSTILE})
    page = page_of(scene.run, tmp_path)
    assert "the-end" in page and not re.search(f"<script|<img|{SECRET}", page)
