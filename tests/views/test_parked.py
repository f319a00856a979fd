"""Every view says what a parked run waits for, and since when."""

from runner.engine.summary import summarise
from runner.views.markdown import status_comments
from runner.views.phrases import short_range
from runner.views.progress import describe
from runner.views.summary_text import summary_text
from tests.engine.harness import RUN, Harness
from tests.engine.test_waits import FOLLOW, LOOKS, ON_ISSUE, ON_PR, PR, URL, deliver, look
from tests.views.scenes import HOSTILE, MASKER, SECRET
from tests.views.test_markdown import job, rows, tokens

WAITS = "waits for failed checks, feedback, a conflict or a merge"
PERIOD = "Since 1970-01-02 01:00 UTC, and until 1970-01-16 01:00 UTC at most."


def parked(note=None):
    h = Harness(FOLLOW, origin=ON_ISSUE)
    h.wait(25 * 3600)
    deliver(h)
    watched = {"thread": PR} | ({"note": note} if note else {})
    h.report(h.take(LOOKS), "released", LOOKS, watched=watched)
    return h


def comment(run):
    [text] = status_comments(run, MASKER, job(), driver_at_work=False)
    return text


def test_the_status_comment_names_the_conditions_the_pull_request_and_the_cure():
    text = comment(parked("The checks wait for approval. Set `ci.github.app`.").run)
    assert f"news {WAITS} on #7. {PERIOD}" in text
    assert "The checks wait for approval. Set `ci.github.app`." in text
    assert "`/baton cancel`" in text and "waits for an answer" not in text


def test_a_note_stays_text():
    text = comment(parked(HOSTILE).run)
    assert SECRET not in text and not tokens(text, "image") and "<script>" not in text


def test_the_terminal_says_how_to_go_on():
    summary = summarise(parked().run)
    text = " ".join(summary_text(summary).split())
    assert (
        f"news {WAITS} (pull request 7). {PERIOD}" in text and f"baton resume {RUN} --watch" in text
    )
    [entry] = summary["parked"]
    assert (entry["why"], entry["thread"]) == ("wait", {"kind": "pr", "number": 7})


def test_the_status_comment_leaves_out_what_earlier_rounds_skipped():
    h = Harness(
        """
        loop: { max_iterations: 5 }
        steps:
          - { id: rare, if: event.text, command: x }
          - { id: news, needs: [], wait: { for: feedback } }
        """,
        origin=ON_PR,
    )
    look(h, feedback=("a",))
    assert [name.replace("\u2060", "") for name in rows(comment(h.run))] == [
        "news",
        "rare #2",
        "news #2",
    ]


def test_a_step_that_only_finishes_a_merge_shows_that_commit():
    assert short_range({"from": "abc", "to": "abc", "commits": ["abc"]}) == "merge abc"
    assert short_range({"from": "abc", "to": "abc", "commits": []}) == "no change"


def test_a_finished_run_shows_its_pull_request_and_how_each_wait_ended():
    h = parked()
    look(h, checks="failed")
    assert describe(h["news"]) == "succeeded: checks failed"
    deliver(h, "updated")
    look(h, "merged")
    text = comment(h.run)
    assert "succeeded: it was merged" in text and f"({URL})" in text.partition("<details")[0]


def test_the_terminal_names_the_pass_that_waits():
    h = parked()
    look(h, checks="failed")
    deliver(h, "updated")
    h.report(h.take(LOOKS), "released", LOOKS, watched={"thread": PR})
    assert f"news #2 {WAITS}" in " ".join(summary_text(summarise(h.run)).split())
