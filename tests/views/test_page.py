"""A run's HTML page, built from real runs and opened in a real browser."""

import asyncio
import json
import re
from contextlib import closing
from types import SimpleNamespace

import pytest

from runner.project.run_page import build_page
from runner.store.home import RunFolder
from runner.store.logs import StepLog
from runner.views.excerpts import file_diffs
from runner.views.timeline import Timeline
from tests.engine.harness import make_driver
from tests.rigs.baton import Baton
from tests.views.browser import Browser
from tests.views.scenes import HOSTILE, MASKER, SECRET, failing, fan_out, huge_run

pytestmark = pytest.mark.slow

FLOW = """
inputs: {text: string}
steps:
  - id: 编辑
    workspace: new
    command: |
      printf '%s\\n' "$TEXT" | tee '<img src=x>.txt'
      seq 100000 > big
      cp "$OUTPUTS" "$BATON_OUTPUT"
    env: {TEXT: "{{ inputs.text }}", OUTPUTS: "OUTPUTS_FILE"}
  - {id: loud, needs: [], command: "seq 100000; exit 1 # </pre><script>"}
  - {id: first, needs: [], approve: "Go?"}
  - {id: ask, needs: 编辑, approve: "{{ inputs.text }}"}
  - {id: sign-with-a-very-long-name-indeed, needs: [], command: x, requires: {labels: ["<b>mac"]}}
"""


def page_of(run, folder):
    """Build the run's page without a repository."""
    return asyncio.run(
        build_page(
            SimpleNamespace(repository=None, has_origin=True), run, RunFolder(folder), MASKER
        )
    )


@pytest.fixture
def browser(isolated, tmp_path):
    with closing(Browser(tmp_path / "profile")) as made:
        yield made


def hostile_scene():
    """Return a run with hostile text in fields that only a handoff or an outside driver can set."""
    scene = fan_out(2, workspace="new")
    driver = make_driver(HOSTILE)
    driver.identity["kind"] = HOSTILE
    run = scene.play(lambda _: failing(HOSTILE) | {"log": HOSTILE}, driver)
    run.root.unpushed, run.root.outputs = {"<script>": HOSTILE}, {HOSTILE: HOSTILE}
    run.base["ref"] = "<script>"
    node = run.latest["each[0]"]
    node.item, node.pr_url, node.unenforced = HOSTILE, "javascript:alert(1)", [HOSTILE]
    node.session, node.usage = {"tool": HOSTILE, "how": "fresh"}, {"model": HOSTILE}
    node.artifacts = [{"path": "<script>"}]
    run.latest["each[1]"].pr_url = 'https://x/" onclick="alert(1)'
    return run


def test_hostile_text_stays_text_and_the_page_reads_in_light_dark_and_on_a_phone(browser, tmp_path):
    (tmp_path / "outputs").write_text(json.dumps({HOSTILE: HOSTILE}))
    baton = Baton.with_workflow(tmp_path, FLOW.replace("OUTPUTS_FILE", str(tmp_path / "outputs")))
    assert baton("run", "flow", "--input", f"text={HOSTILE}").status == 3
    assert baton("respond", "last", "first", "no", "--note", HOSTILE).status == 0
    # The secret was not known while the steps ran.
    real = baton("page", "last", GITHUB_TOKEN=SECRET).out
    for name, html in ("made", page_of(hostile_scene(), tmp_path)), ("real", real):
        assert not re.search(rf"{SECRET}|::error|##\[|\x1b|\u202e", html)
        page = tmp_path / f"{name}.html"
        page.write_text(html)
        backgrounds = []
        for width, scheme in (1200, "light"), (360, "dark"):
            browser.open(page, width, scheme)
            browser.value("document.querySelectorAll('details').forEach(d => d.open = true)")
            assert browser.value("document.documentElement.scrollWidth <= innerWidth")
            backgrounds.append(browser.value("getComputedStyle(document.body).backgroundColor"))
            assert len(browser.seen("Network.requestWillBeSent")) == 1
            assert not browser.seen("Log.entryAdded")
        assert backgrounds == ["rgb(246, 247, 249)", "rgb(14, 17, 22)"]
        planted = "script, img, [onclick], [onerror], [href^=javascript]"
        assert browser.value(f"document.querySelectorAll('{planted}').length") == 0
        assert browser.value("document.body.innerText").count("<script>document.title=") >= 7

    text = browser.value("document.body.innerText")
    for words in ("::error::boom\n##[group]x {{ 7*7 }}", "<img src=x>.txt +8", "99999\n100000"):
        assert words in text
    assert re.search(r"[\d,]+ bytes are cut here. See: baton logs", text)
    assert re.search(r"[\d,]+ more bytes are cut. See: baton diff", text)
    overflowing = """[...document.querySelectorAll('.box')].filter(
        box => box.getBBox().width > box.querySelector('rect').getBBox().width + 4).length"""
    assert browser.value(overflowing) == 0

    browser.value("document.querySelectorAll('details').forEach(d => d.open = false)")
    browser.value("location.hash = document.querySelector('.box').getAttribute('href')")
    browser.value("new Promise(requestAnimationFrame)")
    assert browser.value("document.querySelector('details[open] .name').innerText") == "编辑"

    page.write_text(real.replace("<main>", "<script>document.title='pwned'</script><main>"))
    browser.open(page)
    assert browser.value("document.title").startswith("flow"), "the CSP blocks an injected script"


def test_a_diff_whose_commits_are_gone_is_noted_and_the_rest_is_shown(tmp_path):
    flow = "steps: [{id: edit, workspace: new, command: 'echo made | tee new.txt'}]"
    baton = Baton.with_workflow(tmp_path, flow)
    commit = baton("run", "flow", "--json").steps["edit"]["changes"]["to"]
    (baton.repo / ".git/objects" / commit[:2] / commit[2:]).unlink()
    html = baton("page", "last", "--json").data["html"]
    assert "The diff is not here." in html
    assert ">made\n<" in html


def test_the_page_of_a_huge_run_is_bounded_and_says_what_it_omits(tmp_path):
    run = huge_run()
    for node in list(run.attempts.values())[:40]:
        with StepLog(RunFolder(tmp_path).logs, node.path, 1) as log:
            log.write(b"a line\n" * 30_000)
    html = page_of(run, tmp_path)
    assert len(html.encode()) < 4_000_000
    for words in ("Left out: 5,701 more passes", "1,495 more gates", "bytes are cut here"):
        assert words in html


def test_the_page_folds_runs_of_succeeded_items_but_not_a_failed_one(tmp_path):
    run = fan_out(40).play(lambda path: failing("Broke.") if "[20" in path else {})
    folds = re.findall(r'class="fold"><summary>(.*?)<', page_of(run, tmp_path))
    assert folds == [
        "20 passes of items, from each[0] to each[19]",
        "19 passes of items, from each[21] to each[39]",
    ]


def test_the_timeline_has_a_part_for_each_job_and_shortens_the_days_between():
    scene = fan_out(2)
    scene.report(scene.take(), **failing())
    scene.now += 3 * 86400
    scene.play(driver=make_driver("m2"))
    timeline = Timeline(scene.run)
    bars = {job.machine: bar for job in timeline.jobs for row in job.rows for bar in row.bars}
    assert bars == {"m1": (0, 48.08, "failed"), "m2": (51.92, 48.08, "succeeded")}
    assert (timeline.seconds, timeline.pauses) == (2, [(50, 3 * 86400 + 1)])


def test_one_failure_among_many_attempts_shows_in_a_few_bars():
    [job] = Timeline(fan_out(600).play(lambda path: failing() if "[300]" in path else {})).jobs
    statuses = [bar.status for row in job.rows for bar in row.bars]
    assert len(statuses) < 200
    assert statuses.count("failed") == 1


def test_diff_lines_that_look_like_a_header_count_as_changes():
    header = "diff --git a/a b b/a b\nindex 1..2\n--- a/a b\n+++ b/a b\n"
    [file] = file_diffs(header + "@@ -1 +1,2 @@\n--- x\n+++ y\n+z\n")
    assert file[:3] == ("a b", 2, 1)
