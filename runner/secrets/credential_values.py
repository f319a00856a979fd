"""Recognizes credentials by their format: tokens, private keys, and passwords inside text."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import unquote

from runner.secrets.credential_names import NameKind, classify_name

_TOKEN = r"""(?x) (?<![\w-]) (?:
    gh[pousr]_\w{30,} | github_pat_\w{30,}                               # GitHub
  | gl(?:pat|dt|rt|ptt|cbt|ft|oas|agent|imt|soat)-[\w-]{20,}(?:\.\w+)*   # GitLab
  | sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,} | sk-[A-Za-z0-9]{32,}    # model providers
  | (?:hf|gsk|npm|r8)_[A-Za-z0-9]{30,} | pypi-Ag[\w-]{30,} | rubygems_[0-9a-f]{48}
  | dckr_(?:pat|oat)_[\w-]{20,} | do[opr]_v1_[0-9a-f]{64} | dapi[0-9a-f]{32} | pul-[0-9a-f]{40}
  | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35} | ya29\.[\w.-]{30,} | GOCSPX-[\w-]{20,}
  | x(?:ox[abeprs]|app)-\d[\w-]{10,} | [sr]k_(?:live|test)_\w{16,} | whsec_\w{24,}
  | SG\.[\w-]{16,}\.[\w-]{16,} | hv[sbr]\.[\w-]{24,} | shp(?:at|ca|pa|ss)_[0-9a-f]{32}
  | (?:sntry[su]|glsa|glc|lin_api|ops)_[A-Za-z0-9+/=]{32,}\w* | tskey-[a-z]+-[\w-]{20,}
  | AGE-SECRET-KEY-1[A-Z0-9]{50,}
  | eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{8,}                                # a signed JWT
  | https://(?:hooks\.slack\.com/\w+|discord(?:app)?\.com/api/webhooks
      |[\w-]+\.webhook\.office\.com)/[\w/@-]{16,}
)"""
_PRIVATE_KEY = (
    r"(?s)-----BEGIN [A-Z0-9 ]*PRIVATE KEY(?: BLOCK)?-----"
    r"(?:(?!-----).){16,}(?:-----END [A-Z0-9 ]*-----)?"
)
# A password may contain an unescaped @ or /, but `host:8080/a@b` has no password.
_USERINFO = r"""(?x) (?<=\w)://(?:
    ([^\s/:@"']*):([^\s/"]+|(?!\d+/)(?:(?!://)[^\s@"]){1,200})@ | ([^\s/:@"']+)@
)"""
_LOGINS = (
    r"^[\w.-]*:(?!//)(\S+)@(?:tcp\(|unix\(|[\w.-]+:\d{2,5}(?:/|$))",  # Go's MySQL driver; a proxy
    r"^jdbc:oracle:\w+:\w+/([^\s@]+)@",
    r"(?m)^\s*(?:(?:machine|login) +\S+ +){0,2}password +([^\s=]\S*) *$",  # .netrc
)
_AUTHORIZATION = r"""(?ix)
    (?: authorization["']?[:=]\ ?["']? | \A(?=\w+\ \S{12,}\Z) )
    (basic|bearer|token) (?:\ |%20) ([\w.~+/=-]+)
"""
_FIELD = r"""(?<![\w.-])([\w.-]{2,80})(?: ?= ?|["']: ?|: )"""
_FIELD_VALUE = r"""(?x)
    "((?:[^"\\]|\\.)*)" | '([^']*)' | \{([^{}"]+)\}
  | (?<==)([^\s;="'][^\n;=]{0,200})(?=;[\w ]{1,40}=)  # in a connection string, spaces too
  | ((?:(?![;,&][\w .-]{1,40}=)[^\s"'])+)
"""
_FIELD_KINDS = {"pwd": NameKind.PASSWORD} | dict.fromkeys(("sig", "signature"), NameKind.AMBIGUOUS)
_PLACEHOLDER = r"\$\{.*|\$\(.*|\$[A-Z_]+|<.*>|\{.*\}|%s|%\w+%|\*+|x-oauth-basic|[|>\[{(].?"


def looks_random(text: str) -> bool:
    """Return whether the text has a long run of mixed letters and digits, as tokens do."""
    runs = re.findall(r"[A-Za-z0-9+]{16,}", text)
    return any(len(re.findall(r"\d+", run)) >= 2 and not run.isdigit() for run in runs)


def tokens_in(text: str) -> Iterator[str]:
    """Yield the private keys, and the tokens of a known format, in the text."""
    if len(text) < 16:
        return
    yield from re.findall(_TOKEN, text, re.ASCII)
    if keys := _private_keys(text):
        yield from keys
    elif keys := _private_keys(_decode_base64(text)):
        yield from (text, *keys)


def passwords_in(text: str) -> Iterator[str]:
    """Yield the passwords in URLs, connection strings, options, headers and JSON or YAML fields."""
    if re.search(r"[:= ]", text):
        found = (*_url_passwords(text), *_header_passwords(text), *_field_passwords(text))
        logins = (each for pattern in _LOGINS for each in re.findall(pattern, text))
        yield from (p for p in (*found, *logins) if p and not re.fullmatch(_PLACEHOLDER, p))


def _private_keys(text: str) -> list[str]:
    text = text.replace("\\n", "\n")  # as in JSON, or in a setting that takes one line
    return [block.strip() for block in re.findall(_PRIVATE_KEY, text)]


def _url_passwords(text: str) -> Iterator[str]:
    for user, password, user_only in re.findall(_USERINFO, text):
        yield from (password, unquote(password))
        name = user or user_only
        if looks_random(name) or password == "x-oauth-basic":  # a token as the user name
            yield name


def _header_passwords(text: str) -> Iterator[str]:
    for scheme, value in re.findall(_AUTHORIZATION, text):
        yield value
        if scheme.lower() == "basic":
            yield from _basic_auth_secret(value)


def _field_passwords(text: str) -> Iterator[str]:
    position = 0
    while field := re.compile(_FIELD).search(text, position):
        name, position = field[1], field.end()
        kind = _FIELD_KINDS.get(name.lower()) or classify_name(name)
        if kind not in (NameKind.PASSWORD, NameKind.AMBIGUOUS):
            continue
        if not (match := re.compile(_FIELD_VALUE).match(text, position)):
            continue
        value, position = match[match.lastindex or 0].rstrip(";"), match.end()
        if kind is NameKind.PASSWORD or looks_random(value):
            yield from (value, unquote(value))
        if name.endswith("auth") and (login := list(_basic_auth_secret(value))):  # Docker, npm
            yield from (value, *login)


def _basic_auth_secret(encoded: str) -> Iterator[str]:
    """Yield the secret part of a base64-encoded `user:password`."""
    user, colon, password = _decode_base64(encoded).partition(":")
    if colon and (user + password).isprintable():
        yield password if password not in ("", "x-oauth-basic") else user


def _decode_base64(text: str) -> str:
    with suppress(ValueError):
        return base64.b64decode("".join(text.split()), validate=True).decode()
    return ""
