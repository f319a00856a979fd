"""Lists the encodings in which a program may print a secret: JSON, URL, base64 and quoting."""

import base64
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes

BREAKS = b"\r\n"
MIN_LENGTH = 4
WRAP = 60  # base64 is wrapped at 60, 64 or 76 columns
BASE64_ALPHABETS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_="
MIN_KEY_LINE = 32  # a base64 line of a private key is sensitive on its own from this length

# Extra characters that JSON encoders escape. In order: most encoders, PHP, Go, Gson and .NET.
_JSON_EXTRAS = ("", "/", "<>&\u2028\u2029", "<>&='\u2028\u2029", "<>&'+`\"")
_APOSTROPHES = ("'", "&#x27;", "&#39;", "&apos;")
# Characters left unescaped by: most encoders, Python, encodeURIComponent, encodeURI, forms, Go.
_URL_SAFE = ("", "/", "!*'()", "!*'();/?:@&=+$,#", "*", "$&+=:@")


class Match(NamedTuple):
    start: int
    end: int
    name: str

    def shifted(self, by: int) -> "Match":
        return Match(self.start + by, self.end + by, self.name)


def sorted_matches(matches: list[Match]) -> list[Match]:
    """Sort matches by start offset, the longest first."""
    return sorted(matches, key=lambda match: (match.start, -match.end, match.name))


class Encoding(NamedTuple):
    text: bytes  # without line breaks
    name: str
    max_breaks: int  # the maximum number of line break bytes inside it
    first_break: int | None  # offset of the first line break; None for base64, which wraps anywhere

    def allows_breaks(self, data: bytes, start: int, end: int) -> bool:
        """Return whether `data[start:end]`, this text or a prefix, has plausible line breaks."""
        printed = data[start:end].replace(b"\r", b"\n")
        breaks = printed.count(b"\n")
        if not breaks or breaks > self.max_breaks:
            return not breaks
        first = printed.index(b"\n")
        if self.first_break is not None:
            return first == self.first_break
        column = start + first
        return column >= WRAP and _is_base64(data[column - WRAP : column])


def encodings_of(name: str, value: str) -> Iterator[Encoding]:
    lines = value.strip().replace("\r\n", "\n").split("\n")
    values = {value, *(separator.join(lines) for separator in ("\n", "\r\n"))}
    values = {each for each in values if each == value or len(each) >= MIN_LENGTH}
    raw = {_encode(each) for each in values}

    quoted = values | {form for each in values for form in _quoted(each)}
    escaped = {once for each in quoted for once in _json_escaped(each)}
    escaped |= {twice for once in escaped for twice in _json_escaped(once)}
    literal = raw | {each.encode(errors="surrogatepass") for each in quoted | escaped}
    literal |= {form for each in raw for form in _url_encoded(each)}
    if len(lines) > 1:
        literal.add(_encode(" ".join(value.split())))  # echo $KEY, without quotes
        trimmed = (_encode(line.strip()) for line in lines)  # indented, or in a diff
        literal |= {line for line in trimmed if len(line) >= MIN_KEY_LINE and _is_base64(line)}

    for text in {form for each in raw for form in _base64(each)}:
        for each in {text, text.replace(b"+", b"-").replace(b"/", b"_")}:
            yield Encoding(each, name, 2 * (len(each) // WRAP + 1), None)
        literal |= _embedded(text)

    for each in literal:
        printed = each.strip(BREAKS).replace(b"\r", b"\n")
        if len(text := printed.replace(b"\n", b"")) >= min(MIN_LENGTH, len(value) // 2) and text:
            # A terminal turns the LF of a CRLF into another CRLF.
            yield Encoding(text, name, 3 * printed.count(b"\n"), printed.find(b"\n"))


def _encode(text: str) -> bytes:
    try:
        return text.encode(errors="surrogateescape")  # as the environment holds it
    except UnicodeError:
        return text.encode(errors="surrogatepass")


def _is_base64(data: bytes) -> bool:
    return not data.translate(None, BASE64_ALPHABETS)


def _json_escaped(text: str) -> set[str]:
    forms = set()
    for plain in {json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False)}:
        for extras in _JSON_EXTRAS:
            form = plain
            for char in filter(plain.__contains__, extras):
                escape = "\\/" if char == "/" else f"\\u{ord(char):04x}"
                form = form.replace('\\"' if char == '"' else char, escape)
            forms.add(form)
    return forms | {
        re.sub(r"\\\\|(\\u)(\w{4})", lambda m: m[1] + m[2].upper() if m[1] else m[0], form)
        for form in forms
        if "\\u" in form
    }


def _quoted(text: str) -> set[str]:
    """Return the text as quoted by programming languages, shells, SQL, CSV and markup."""
    import html  # imported late: its entity table would slow every start-up

    in_code = repr(f'{text}"')[1:-2]  # repr escapes ' only if both kinds of quote occur
    in_markup = html.escape(text, quote=False)
    return {
        in_code,
        in_code.replace("\\'", "'"),
        *(text.replace("'", each) for each in ("\\'", "'\\''", "'\"'\"'", "''")),
        text.replace('"', '""'),
        re.sub(r"""[ !"$&'()*,;<>?[\\\]^`{|}]""", r"\\\g<0>", text),  # printf %q
        in_markup,
        *(in_markup.replace('"', "&quot;").replace("'", each) for each in _APOSTROPHES),
    }


def _url_encoded(data: bytes) -> set[bytes]:
    forms = {quote_from_bytes(data, safe).encode() for safe in _URL_SAFE}
    forms |= {form.replace(b"%20", b"+") for form in forms}
    forms |= {form.replace(b"~", b"%7E") for form in forms}
    return forms | {re.sub(rb"%..", lambda m: m[0].lower(), form) for form in forms if b"%" in form}


def _base64(data: bytes) -> Iterator[bytes]:
    """Yield the characters that depend only on `data`, at each alignment, and its full encoding."""
    for before in range(3):
        encoded = base64.b64encode(bytes(before) + data)
        core = encoded[(before * 8 + 5) // 6 : (before + len(data)) * 8 // 6]
        if len(core) >= MIN_LENGTH:
            yield core
    yield base64.b64encode(data)
    yield base64.b64encode(data + b"\n")


def _embedded(encoded: bytes) -> set[bytes]:
    """Return the forms that base64 takes in a URL or a JSON string, where they differ from it."""
    wrapped = b"\\n".join(encoded[at : at + 76] for at in range(0, len(encoded), 76))
    in_url = encoded.replace(b"+", b"%2B").replace(b"/", b"%2F").replace(b"=", b"%3D")
    return {wrapped, in_url, encoded.replace(b"/", b"\\/")} - {encoded}
