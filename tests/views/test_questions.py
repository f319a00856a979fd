"""Every view shows the whole of a gate's question, and hides nothing in it."""

from html import unescape

import pytest

from providers.github import PROVIDER as GITHUB
from providers.gitlab import PROVIDER as GITLAB
from providers.markdown import sanitize_body
from providers.markers import marker
from providers.sanitize import sanitize_text
from runner.engine.summary import summarise
from runner.views.markdown import status_comments, summary_markdown
from runner.views.page import page_html
from runner.views.progress import describe
from runner.views.question import reveal_hidden
from runner.views.summary_text import summary_text
from tests.views.scenes import MASKER, SECRET, Scene, huge_run
from tests.views.test_markdown import job, tokens


def asking(text, gates=1):
    steps = [{"id": f"g{n}", "needs": [], "approve": "{{ inputs.text }}"} for n in range(gates)]
    return Scene({"inputs": {"text": "string"}, "steps": steps}, {"text": text}).run


def fenced(comments, platform=GITHUB):
    """Return the text of the code blocks in the comments as posted, without whitespace."""
    posted = (
        sanitize_body(platform, each, marker("part", "r0123456789ab/16")) for each in comments
    )
    blocks = (t.content for body in posted for t in tokens(body, "fence") if t.info == "text")
    return squeezed("".join(blocks))


def squeezed(text):
    return "".join(text.replace("\u2060", "").split())


VIEWS = {
    "summary": lambda run: fenced([summary_markdown(run, MASKER, job())]),
    "text": lambda run: sanitize_text(summary_text(summarise(run))),
    "progress": lambda run: sanitize_text(describe(run.latest["g0"])),
    "page": lambda run: unescape(page_html(run, {}, MASKER, driver_at_work=False)),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_long_question_is_shown_whole_with_hidden_characters_revealed(view):
    plan = "".join(f"{n}. Change module {n}.\n" for n in range(1600))
    tricks = "<!-- drop --> <details>a</details> ```\nrm\x1b[2K 1\rsafe \u202eb\u200b\U000e0041"
    shown = "<!-- drop --> <details>a</details> ```\nrm<U+001B>[2K 1<U+000D>safe "
    shown += "<U+202E>b<U+200B><U+E0041>"
    assert squeezed(plan + shown) in squeezed(VIEWS[view](asking(plan + tricks)))


def test_revealing_a_question_keeps_ordinary_text_and_strips_colours():
    family, persian = "\U0001f469\u200d\U0001f467", "\u0645\u06cc\u200c\u0631\u0648\u0645"
    text = f"汉字\té \u2764\ufe0f\u200d\U0001f525 {family} {persian}\n"
    assert reveal_hidden(f"\x1b[31m{text}\x1b[0m\r\n") == f"{text}\n"
    assert reveal_hidden("é\ufe0f\ufe0f a\u200d") == "é\ufe0f<U+FE0F> a<U+200D>"


def test_long_lines_of_a_question_are_wrapped_in_markdown():
    run = asking(
        f"Rename it.{' ' * 500}Then drop the table. {SECRET}\n{'word ' * 99}\n{'字' * 300}"
    )
    [block] = (t for t in tokens(summary_markdown(run, MASKER, job()), "fence") if t.info == "text")
    assert max(map(len, block.content.split("\n"))) <= 100
    assert "Then drop the table." in block.content and SECRET not in block.content


@pytest.mark.parametrize("unit", ["A line.\n", "问", "`", "@a #1 <!--baton\n/x"])
def test_a_question_over_the_size_limit_continues_in_further_comments(unit):
    text = unit * (70_000 // len(unit)) + "END"
    status, *continued = status_comments(asking(text, 2), MASKER, job(), driver_at_work=False)
    assert status.count("it follows whole") == 2
    assert fenced([status, *continued]) == squeezed(text) * 2
    assert len(status_comments(asking(text), MASKER, job(GITLAB), driver_at_work=False)) == 1


def test_a_question_that_fits_nowhere_is_not_shown_in_part():
    [status] = status_comments(asking("Harmless.\n" * 120_000), MASKER, job(), driver_at_work=False)
    assert "Harmless" not in status and "1,200,000 characters" in status
    assert "baton status" in status


def test_the_status_comment_of_a_huge_run_truncates_no_question():
    comments = status_comments(huge_run(200), MASKER, job(), driver_at_work=False)
    assert fenced(comments).count("问") == 3000 * comments[0].count("waits for an answer") > 0
    assert "Cut here" not in sanitize_body(GITHUB, comments[0], marker("run", "r0123456789ab"))
