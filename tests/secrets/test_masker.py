"""The masker hides every known secret, in any encoding or chunking, and changes nothing else."""

import base64
import copy
import subprocess
import sys
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from providers.sanitize import sanitize_text
from runner.secrets.control_chars import strip_controls
from runner.secrets.masker import Masker
from runner.secrets.search import MAX_CONTROL_BYTES
from tests.rigs.tools import ROOT
from tests.secrets.secret_samples import CONTROL_SEQUENCES, SECRETS, SPELLINGS

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
LABEL = b"<REDACTED:KEY>"


def streamed(masker, *pieces):
    stream = masker.stream()
    return b"".join(map(stream.feed, pieces)) + stream.finish()


def bytewise(masker, data):
    return streamed(masker, *(data[at : at + 1] for at in range(len(data))))


@pytest.mark.slow
@settings(seeded, max_examples=20)
@given(SECRETS)
def test_every_encoding_is_masked_wherever_the_stream_is_split(secret):
    masker = Masker([("KEY", secret)])
    for encode_as in SPELLINGS:
        data = b"[" + encode_as(secret).encode() + b"]\n"
        expected = b"[" + LABEL + b"]\n"
        assert masker.find(data) == "KEY"
        assert masker.data(data) == bytewise(masker, data) == expected
        for cut in range(len(data)):
            assert streamed(masker, data[:cut], data[cut:]) == expected


@pytest.mark.slow
@seeded
@given(SECRETS, st.integers(0, 120), st.sampled_from([60, 64, 76]), st.sampled_from(["\n", "\r\n"]))
def test_secret_inside_wrapped_base64_is_masked_at_any_offset(secret, offset, width, line_end):
    masker = Masker([("KEY", secret)])
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        flat = encode(bytes(offset) + secret.encode() + bytes(40)).decode()
        data = line_end.join(flat[at : at + width] for at in range(0, len(flat), width)).encode()
        masked = masker.data(data)
        assert bytewise(masker, data) == masked
        # Zero bytes encode as A. One character at each end is shared with a neighbour.
        before, after = masked.translate(None, b"A=\r\n").split(LABEL.replace(b"A", b""))
        assert max(len(before), len(after)) <= 1


@seeded
@given(st.lists(st.text("ab", min_size=4, max_size=20), min_size=1, max_size=4), st.data())
def test_nested_and_overlapping_secrets_hide_exactly_the_bytes_that_they_cover(secrets, draw):
    text = "".join(draw.draw(st.lists(st.sampled_from([*secrets, "a", "b", "\n", "."]))))
    present = {
        (at, each) for each in secrets for at in range(len(text)) if text.startswith(each, at)
    }
    covered = {at + step for at, each in present for step in range(len(each))}
    masker = Masker(("KEY", each) for each in secrets)
    masked = masker.data(text.encode())
    assert bytewise(masker, text.encode()) == masked
    kept = "".join(char for at, char in enumerate(text) if at not in covered)
    assert masked.replace(LABEL, b"").decode() == kept


@seeded
@given(
    st.lists(st.sampled_from([*CONTROL_SEQUENCES, "\x1b", "[", "3", ";", "m", "é", "\n"])).map(
        "".join
    )
)
def test_masker_strips_the_same_control_characters_as_the_log_sanitizer(text):
    assert strip_controls(text.encode() + b".") == sanitize_text(text + ".").encode()


@settings(seeded, max_examples=40)
@given(SECRETS, st.sampled_from(SPELLINGS), st.data())
def test_secret_with_colour_codes_or_control_characters_inside_is_masked(secret, encode_as, draw):
    masker, chars = Masker([("KEY", secret), ("INNER", secret[1:] + "!")]), list(encode_as(secret))
    for _ in range(draw.draw(st.integers(1, 5))):
        chars.insert(
            draw.draw(st.integers(1, len(chars) - 1)), draw.draw(st.sampled_from(CONTROL_SEQUENCES))
        )
    before = b"\x1b[1mfirst\x1b[m\n\0second\n("
    data, expected = before + "".join(chars).encode() + b")\n", before + LABEL + b")\n"
    assert masker.data(data) == bytewise(masker, data) == expected
    for cut in range(len(data)):
        assert streamed(masker, data[:cut], data[cut:]) == expected


def test_secret_after_an_incomplete_colour_code_is_masked():
    assert Masker([("KEY", "12mark")]).data(b"\x1b[12mark") == b"\x1b[" + LABEL


def test_stream_stops_buffering_after_too_many_colour_codes():
    stream = Masker([("KEY", "secret")]).stream()
    assert stream.feed(b"sec\x1b[0m") == b""
    assert stream.feed(b"\x1b[0m" * MAX_CONTROL_BYTES).startswith(b"sec")


def paired(masker, pieces):
    pair, shown = masker.pair(), [b"", b""]
    for stream, data in [*(out for piece in pieces for out in pair.feed(*piece)), *pair.finish()]:
        shown[stream] += data
    return shown


@settings(seeded, max_examples=300)
@given(
    st.lists(st.text("ab", min_size=4, max_size=7), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(0, 1), st.text("aab.", min_size=1, max_size=4)), max_size=12),
)
def test_stream_pair_masks_exactly_the_secrets_in_either_stream_or_across_both(secrets, pieces):
    chars = [(stream, char) for stream, text in pieces for char in text]
    covered = set()
    for view in ({0}, {1}, {0, 1}):
        positions = [at for at, (stream, _) in enumerate(chars) if stream in view]
        text = "".join(chars[at][1] for at in positions)
        for secret in secrets:
            for at in range(len(text)):
                covered.update(positions[at : at + len(secret)] * text.startswith(secret, at))
    left = [pair for at, pair in enumerate(chars) if at not in covered]
    shown = paired(Masker(("KEY", s) for s in secrets), [(n, t.encode()) for n, t in pieces])
    assert [data.replace(LABEL, b"").decode() for data in shown] == [
        "".join(char for stream, char in left if stream == index) for index in (0, 1)
    ]


def test_partial_secret_in_one_stream_does_not_delay_the_other():
    pair = Masker([("KEY", "secret")]).pair()
    assert pair.feed(0, b"sec") == [(0, b"")]
    assert pair.feed(1, b"a warning\n") == [(0, b""), (1, b"a warning\n")]
    assert pair.feed(0, b"ret\n") == [(0, LABEL + b"\n")]


def test_label_names_the_outer_of_nested_secrets_and_each_overlapping_one():
    stream = Masker([("IN", "cdef"), ("OUT", "abcdefgh"), ("NEXT", "ghij")]).stream()
    assert stream.finish(b"abcdefgh abcdefghij") == (
        b"<REDACTED:OUT> <REDACTED:OUT><REDACTED:NEXT>"
    )
    assert stream.found == {"IN", "OUT", "NEXT"}


@pytest.mark.parametrize(
    ("secret", "printed"),
    [
        ("a<b>&c", rb"a\u003cb\u003e\u0026c"),
        ('é+"ab', rb"\u00E9\u002B\u0022ab"),
        ("a/b é!", b"a%2fb%20%c3%a9%21"),
        ("a/b (c)!", b"a%2Fb%20(c)!"),
        ("a*b ~c", b"a*b+%7Ec"),
        ("a???b>>>", b"YT8%2FP2I%2BPj4%3D"),
        ("hunter2", b"aHVudGVyMgo="),
        ("hunter2\n", b"hunter2"),
        ("one\r\ntwo", b"one\ntwo"),
        ("one\r\ntwo", b"one\r\r\ntwo"),
        ("one\n  two", b"one two"),
        ("caf\udce9", b"caf\xe9"),
        ("BEGIN\n" + "Qk" * 32 + "\nEND", b"Qk" * 32),
    ],
)
def test_encodings_of_real_programs_are_masked(secret, printed):
    assert Masker([("KEY", secret)]).data(printed) == LABEL


def test_stream_holds_back_only_the_possible_start_of_a_secret():
    stream = Masker([("KEY", "secret-value"), ("PEM", "-----\nbody")]).stream()
    for line in (b"all tests pass\n", b"a secret\n", b"---\n", b"c\r\n", b"\n", b"\xff 50%"):
        assert stream.feed(line) == line
    assert stream.feed(b"a secr") == b"a "
    assert stream.feed(b"ecy\n") == b"secrecy\n"
    assert stream.feed(b"-----\n") == b""
    assert stream.finish() == b"-----\n"
    assert stream.found == set()


@pytest.mark.slow
@pytest.mark.parametrize("filler", [b"\n", b"a", b"QUJD" * 19 + b"\n"])
def test_mask_stream_uses_constant_memory(filler):
    stream = Masker([("KEY", "aaaa"), ("PEM", "start\nend")]).stream()
    stream.feed(b"start")
    chunk = filler * (200 // len(filler))
    tracemalloc.start()
    for _ in range(200):
        stream.feed(chunk)
    held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/streams.py")])
    tracemalloc.stop()
    assert sum(trace.size for trace in held.traces) < 2000


def test_json_is_masked_in_keys_values_and_numbers_and_loses_no_member():
    masker = Masker([("PIN", "4711"), ("KEY", "a b\\c")])
    value = {"a b\\c": [4711, 0.4711, 47, True, None], "a+b%5Cc": {"x": "\ud800"}}
    assert masker.json(value) == {
        "<REDACTED:KEY>": ["<REDACTED:PIN>", "0.<REDACTED:PIN>", 47, True, None],
        "<REDACTED:KEY>#1": {"x": "\ud800"},
    }


def test_record_is_masked_except_for_its_identifiers():
    masker = Masker([("KEY", "1234"), ("WORD", "time"), ("NAME", "path")])
    step = {
        "path": "x1234",
        "tokens": 1234,
        "code": "timeout",
        "changes": {"branch": "baton/r1234", "commits": ["ab1234"]},
        "driver": {"machine": "m1234"},
        "assets": "cd1234",
        "outputs": {"path": "1234", "changes": {"branch": "1234"}},
        "failure": {"code": "own-1234", "message": "1234"},
        "unheard_of": "1234",
    }
    hidden = LABEL.decode()
    masked = step | {
        "outputs": {"<REDACTED:NAME>": hidden, "changes": {"branch": hidden}},
        "failure": {"code": f"own-{hidden}", "message": hidden},
        "unheard_of": hidden,
    }
    summary = {"run": "r1234", "steps": [step | {"passes": [step]}]}
    original = copy.deepcopy(summary)
    assert masker.record(step) == masked
    assert masker.record(summary) == {"run": "r1234", "steps": [masked | {"passes": [masked]}]}
    assert summary == original


def test_masker_without_secrets_changes_nothing_and_imports_no_search_library():
    code = """if True:
        import sys
        from runner.secrets.masker import Masker
        masker = Masker([("EMPTY", "")])
        print(masker.stream().feed(b"a"), masker.find(b"a"), "ahocorasick_rs" in sys.modules)
    """
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT) == b"b'a' None False\n"


@settings(seeded, max_examples=40)
@given(st.text("abcXYZ019-_", min_size=17, max_size=50), st.integers(8, 16), st.integers(8, 16))
def test_truncated_secret_is_masked_in_logs_wherever_the_stream_is_split(secret, head, tail):
    masker = Masker([("KEY", secret)])
    for text, expected in (
        (f"'{secret[:head]}...{secret[-tail:]}'", b"'" + LABEL + b"..." + LABEL + b"'"),
        (f"://{secret[:head]}...\n", b"://" + LABEL + b"...\n"),
        (f"'\x1b[1m{secret[:head]}\x1b[0m...", b"'\x1b[1m" + LABEL + b"\x1b[0m..."),
        (f"....{secret[-tail:]}", b"...." + LABEL),
        (f"...{secret[1 : head + 1]}...", b"..." + LABEL + b"..."),
    ):
        data = text.encode()
        assert bytewise(masker.for_logs, data) == expected
        for cut in range(len(data)):
            assert streamed(masker.for_logs, data[:cut], data[cut:]) == expected
        assert masker.find(data) is None  # a manual may well show `sk-ant-api03-...`


def test_ellipsis_next_to_other_text_or_a_short_fragment_is_not_buffered():
    stream = Masker([("KEY", "Xk7dummy-Pw-4f9q")]).for_logs.stream()
    for text in (b"tests ...", b"... ok\n", b"Xk7dumm...Pw-4f9q\n", b"Xk7dummy-Pw.\n"):
        assert stream.feed(text) == text


def test_pytests_report_of_a_failed_comparison_shows_no_long_part_of_a_secret(tmp_path):
    secret = "Xk7dummy-Pw-4f9qT2mB8vLs0aZe6hNc3RuD"
    test = "import os\ndef test_url():\n    assert 'postgres://' + os.environ['PW'] == 'other'\n"
    (tmp_path / "test_db.py").write_text(test)
    command = [sys.executable, "-m", "pytest", "-q", "test_db.py"]
    env = {"PW": secret, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True).stdout
    parts = [secret[at : at + 8].encode() for at in range(len(secret) - 7)]
    masker = Masker([("PW", secret)])
    assert any(part in masker.data(printed) for part in parts)
    assert not any(part in masker.for_logs.data(printed) for part in parts)


@pytest.mark.parametrize("secret", ["Tr0ub4dor'3-h0rse", "Tr0ub4dor \"&'$(\\<3-h0rse"])
def test_password_with_quotes_is_masked_as_real_programs_quote_it(secret):
    python = """
import csv, os, shlex, sqlite3, sys, xml.etree.ElementTree as xml
word = os.environ["PW"]
print([word], shlex.join([word]))
print(*sqlite3.connect("").execute("select quote(?)", [word]).fetchone())
csv.writer(sys.stdout).writerow([word])
xml.dump(xml.Element("failure", message=word))
"""
    script = 'printf "%q\\n" "$PW"; "$0" -c "$1"; exec 2>&1; set -x; : "$PW"'
    command = ["bash", "-ec", script, sys.executable, python]
    printed = subprocess.run(command, env={"PW": secret}, capture_output=True, check=True).stdout
    masked = Masker([("KEY", secret)]).data(printed)
    assert (masked.count(LABEL), b"h0rse" in masked) == (7, False), masked
