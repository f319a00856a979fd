"""The page in a real browser, and hostile names there and in the terminal."""

import re
import unicodedata

import pytest

from runner.stats.charts import Charts
from runner.stats.page import GROUPINGS, stats_html
from runner.stats.text import stats_text
from runner.views.table import text_width
from tests.stats.records import START, added_up, record, row, score, season

NAMES = (
    "</title></svg></td><script>document.title='pwned'</script><img src=x onerror=alert(1)>",
    '"\' onmouseover="alert(1)" {{ 7*7 }} &amp;',
    "W" * 500,
    "漢字" * 250,
    "שלום 12 مرحبا",
    "\u202egnp.exe\u2066\u200b",
    "\x1b[2J\x1b]0;title\x07\r\n::error::boom\t##[group]\x00\x9b\ud800",
    "Z" + "\u0301\u0316" * 200,
)
# Whether any text leaves its card, other than in a table that scrolls, or covers other text.
MISPLACED = """[...document.querySelectorAll('.plot')].flatMap(plot => {
    const card = plot.closest('.card').getBoundingClientRect()
    const texts = [...plot.querySelectorAll('text')].filter(text => text.textContent)
    const boxes = texts.map(text => text.getBoundingClientRect())
    const meet = (a, b) =>
        a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom
    return texts.filter((_, at) => boxes[at].left < card.left || boxes[at].right > card.right
        || boxes.slice(0, at).some(other => meet(other, boxes[at]))).map(text => text.textContent)
})"""


def hostile():
    for day, name in enumerate(NAMES):
        scores = [score(name, 1, True, scorer=name, version=name), score(None, code=name)]
        fields = {"code": name, "tool": name, "model": name, "scores": scores, "cost_usd": 0.5}
        for workflow in name, NAMES[0]:
            names = {"workflow": workflow, "version": name, "commit": name}
            step = row(name, "failed", pull_requests=[name], **fields)
            yield record(step, day=day, status="failed", **names)


def extremes():
    yield record(row("a", seconds=0, cost_usd=1e-10), day=-START / 86400, workflow="tiny")
    yield record(row("a", seconds=1e21, cost_usd=1e15, tokens=10**21), started=1e11, ended=1e11)
    yield record(row("a", "cancelled", cost_usd=None, cost_complete=False), status="cancelled")


def page_of(records):
    return stats_html(added_up(records), "on origin", [], START)


SCENES = {
    "none": list,
    "one": lambda: season(1),
    "many": lambda: season(10_000),
    "hostile": hostile,
    "edits": lambda: (record(row("a"), day=n / 600, version=str(n)) for n in range(300)),
}


@pytest.mark.slow
def test_every_page_reads_in_light_and_dark_and_on_a_phone_and_loads_nothing(browser, tmp_path):
    texts = {}
    for scene, records in SCENES.items():
        html, page = page_of(records()), tmp_path / f"{scene}.html"
        assert len(html) < 500_000 and not re.search("::error|##\\[|[\0\x1b\x9b\u202e]", html)
        page.write_text(html)
        backgrounds = []
        for width, scheme in (1200, "light"), (360, "dark"):
            browser.open(page, width, scheme)
            assert browser.value("document.documentElement.scrollWidth <= innerWidth"), scene
            assert browser.value(MISPLACED) == [], scene
            assert len(browser.seen("Network.requestWillBeSent")) == 1
            assert not browser.seen("Log.entryAdded")
            backgrounds.append(browser.value("getComputedStyle(document.body).backgroundColor"))
        assert backgrounds == ["rgb(246, 247, 249)", "rgb(14, 17, 22)"]
        planted = "script, img, [onmouseover], [onerror]"
        assert browser.value(f"document.querySelectorAll('{planted}').length") == 0
        texts[scene] = browser.value("document.body.innerText")
    assert "no run on origin to count." in texts["none"]
    for words in "10,000", "Cost by day", "Median time", "Scorers' pass rate", "v3", "large-2":
        assert words in texts["many"]
    for words in NAMES[0], NAMES[1], NAMES[4], "<U+202E>gnp.exe", "<U+001B>[2J":
        assert words in texts["hostile"]
    assert "Left out: 280 older versions" in texts["edits"]


@pytest.mark.parametrize("by", GROUPINGS)
def test_hostile_names_keep_the_terminals_rows_and_columns(by):
    statistics = added_up(hostile())
    groups = statistics.groups(by)
    text = stats_text(by, statistics.total(), groups, "on origin", [])
    hidden = {c for c in text if unicodedata.category(c) in ("Cc", "Cf", "Cs", "Zl", "Zp")}
    assert hidden == {"\n", "\u200e"} and f"\u200e{NAMES[4]}\u200e" in text
    header, *lines = text.split("\n\n")[1].split("\n")
    assert len(lines) == len(groups) and len(header) < 200
    assert {text_width(line.rpartition("  ")[0].rstrip()) for line in lines} == {
        header.index("COST") + len("~$0.50")
    }


def test_the_largest_and_smallest_figures_that_a_record_may_hold_are_drawn():
    assert "3 " in page_of(extremes())


def test_charts_show_each_periods_figures_and_each_change_of_version():
    unknown = {"cost_usd": None, "cost_complete": False}
    statistics = added_up(
        [
            record(row("a", seconds=10, cost_usd=1, scores=[score("good", 1, True)]), day=0.5),
            record(row("a", "failed", 30, cost_usd=3), day=0.6, status="failed"),
            record(row("a", seconds=40, scores=[score("poor", 0, False)]), day=10, version="new"),
            record(row("a", seconds=5, **unknown), day=19.5),
        ]
    )
    charts = Charts(statistics.points["flow"], statistics.version_numbers("flow"))
    runs, cost, time, scores = charts.charts()
    assert [(bar.tone, bar.y, bar.height) for bar in runs.bars[:2]] == [
        ("succeeded", 50, 50),
        ("failed", 0, 50),
    ]
    assert runs.bars[0].title == "2026-03-02: 1 succeeded, 1 failed"
    assert [(bar.height, bar.title) for bar in cost.bars] == [(100, "2026-03-02: ~$4.00")]
    assert [label for _, label in cost.levels] == ["$4", "$2", "$0"]
    assert [dot.title for dot in cost.series[0].dots] == ["2026-03-21: unknown"]
    assert [(dot.x, dot.y) for dot in scores.series[0].dots] == [(2.5, 0), (52.5, 100)]
    assert time.series[0].dots[0].title == "2026-03-02: median 20s, worst 30s"
    assert sorted(mark[:2] for mark in charts.marks) == [(2.5, "v1"), (50, "v2"), (97.5, "v1")]
