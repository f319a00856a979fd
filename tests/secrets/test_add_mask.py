"""Secrets that a step registers at run time with `::add-mask::`."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from providers.github import PROVIDER as GITHUB
from providers.gitlab import PROVIDER as GITLAB
from runner.secrets.add_mask import AddMaskFilter
from runner.secrets.masker import Masker

PRINTED = (
    b"one\n  ::add-mask::first value\r\n::group::two\n+ echo ::add-mask::traced\n"
    b"##[add-mask]{%0Along-line-1%0A}\n::add-mask::abc\ngrep: '::add-mask::$X'\n::add-mask::100%25"
)


@given(st.lists(st.integers(0, len(PRINTED))))
def test_add_mask_commands_are_removed_wherever_the_stream_is_split(cuts):
    values = []
    stream, edges = AddMaskFilter(values.append), [0, *sorted(cuts), len(PRINTED)]
    shown = b"".join(stream.feed(PRINTED[a:b]) for a, b in pairwise(edges))
    assert shown + stream.finish() == (
        b"one\n::group::two\n+ echo ::add-mask::***\ngrep: '::add-mask::$X'\n"
    )
    lines = ["{\nlong-line-1\n}", "{%0Along-line-1%0A}", "long-line-1"]
    assert values == ["first value", *lines, "100%", "100%25"]


def test_add_mask_filter_does_not_buffer_an_ordinary_line():
    assert AddMaskFilter(print).feed(b"done\nworking...") == b"done\nworking..."


def test_open_stream_masks_secrets_that_are_added_later():
    notified = []
    masker = Masker([], [("WORD", "postgres")], notified.append)
    streams = masker.stream(), masker.for_logs.stream()
    values = [f"value-{number:02}" for number in range(40)]
    for count, value in enumerate(values, 1):
        masker.add("NEW", value), masker.add("NEW", value)
        for stream in streams:
            text = " ".join(values[:count]) + "\n"
            assert stream.feed(text.encode()).split() == [b"<REDACTED:NEW>"] * count
    assert [stream.finish(b"postgres") for stream in streams] == [b"postgres", b"<REDACTED:WORD>"]
    assert notified == values


def test_added_secret_is_passed_to_github_unless_it_would_mask_ordinary_text():
    for platform, expected in ((GITHUB, ["::add-mask::100%25-secret\n"]), (GITLAB, [])):
        written = []
        for value in ("100%-secret", "main", "{\nlong-line-1\n}"):
            platform.open_log(written.append).mask(value)
        assert written == expected
