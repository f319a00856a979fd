"""The ways in which a program may print a secret."""

import base64
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote_from_bytes

BREAKS = b"\r\n"
SHORTEST = 4
WRAP = 60  # base64 is wrapped at 60, 64 or 76 columns
BASE64_ALPHABETS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/-_="
KEY_MATERIAL = 32  # a line of base64 this long gives a secret away by itself

# What JSON writers escape beyond the minimum: most, PHP, Go, Gson and .NET.
_JSON_EXTRAS = ("", "/", "<>&\u2028\u2029", "<>&='\u2028\u2029", "<>&'+`\"")
_APOSTROPHES = ("'", "&#x27;", "&#39;", "&apos;")
# What URL encoders leave alone: most, Python, encodeURIComponent, encodeURI, forms and Go's paths.
_URL_SAFE = ("", "/", "!*'()", "!*'();/?:@&=+$,#", "*", "$&+=:@")


class Match(NamedTuple):
    start: int
    end: int
    key: str

    def moved(self, by: int) -> "Match":
        return Match(self.start + by, self.end + by, self.key)


def in_order(matches: list[Match]) -> list[Match]:
    """By start, and the longest first."""
    return sorted(matches, key=lambda match: (match.start, -match.end, match.key))


class Encoding(NamedTuple):
    text: bytes  # without line breaks
    key: str
    slack: int  # how many bytes of line breaks may lie within it
    first_line: int | None  # where the first of them lies; None for base64, which wraps anywhere

    def allows_breaks(self, data: bytes, start: int, end: int) -> bool:
        """Whether the line breaks in `data[start:end]`, which is this text or its start, fit."""
        printed = data[start:end].replace(b"\r", b"\n")
        breaks = printed.count(b"\n")
        if not breaks or breaks > self.slack:
            return not breaks
        first = printed.index(b"\n")
        if self.first_line is not None:
            return first == self.first_line
        column = start + first
        return column >= WRAP and _is_base64(data[column - WRAP : column])


def spellings(key: str, value: str) -> Iterator[Encoding]:
    lines = value.strip().replace("\r\n", "\n").split("\n")
    values = {value, *(separator.join(lines) for separator in ("\n", "\r\n"))}
    values = {each for each in values if each == value or len(each) >= SHORTEST}
    raw = {_encode(each) for each in values}

    quoted = values | {form for each in values for form in _quoted(each)}
    escaped = {once for each in quoted for once in _json_escaped(each)}
    escaped |= {twice for once in escaped for twice in _json_escaped(once)}
    literal = raw | {each.encode(errors="surrogatepass") for each in quoted | escaped}
    literal |= {form for each in raw for form in _url_encoded(each)}
    if len(lines) > 1:
        literal.add(_encode(" ".join(value.split())))  # echo $KEY, without quotes
        trimmed = (_encode(line.strip()) for line in lines)  # indented, or in a diff
        literal |= {line for line in trimmed if len(line) >= KEY_MATERIAL and _is_base64(line)}

    for text in {form for each in raw for form in _base64(each)}:
        for each in {text, text.replace(b"+", b"-").replace(b"/", b"_")}:
            yield Encoding(each, key, 2 * (len(each) // WRAP + 1), None)
        literal |= _embedded(text)

    for each in literal:
        printed = each.strip(BREAKS).replace(b"\r", b"\n")
        if len(text := printed.replace(b"\n", b"")) >= min(SHORTEST, len(value) // 2) and text:
            # A terminal turns the LF of a CRLF into another CRLF.
            yield Encoding(text, key, 3 * printed.count(b"\n"), printed.find(b"\n"))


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
    """As it stands in a string of a programming language, a shell, SQL, CSV or markup."""
    import html  # its table of entities would slow every start

    in_code = repr(f'{text}"')[1:-2]  # with both kinds of quote about, ' is escaped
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
    """The characters that depend on `data` alone, at each alignment; and `data` encoded whole."""
    for before in range(3):
        encoded = base64.b64encode(bytes(before) + data)
        core = encoded[(before * 8 + 5) // 6 : (before + len(data)) * 8 // 6]
        if len(core) >= SHORTEST:
            yield core
    yield base64.b64encode(data)
    yield base64.b64encode(data + b"\n")


def _embedded(encoded: bytes) -> set[bytes]:
    """Base64 as it stands in a URL or a JSON string, where it differs."""
    wrapped = b"\\n".join(encoded[at : at + 76] for at in range(0, len(encoded), 76))
    in_url = encoded.replace(b"+", b"%2B").replace(b"/", b"%2F").replace(b"=", b"%3D")
    return {wrapped, in_url, encoded.replace(b"/", b"\\/")} - {encoded}
