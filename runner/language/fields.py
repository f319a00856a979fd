"""Pydantic types for the values in Baton's files: names, counts, flags, globs and others."""

import re
import unicodedata
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    WrapValidator,
    with_config,
)
from typing_extensions import TypedDict

from runner.language.diagnostics import suggest
from runner.language.values import PATTERN, Scalar, parse_duration

CLOSED = ConfigDict(extra="forbid", strict=True)
ENV_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_HOST = r"(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?(?::[0-9]{1,5})?|\[[0-9a-fA-F:]+\](?::[0-9]{1,5})?"
_DOLLARS = r"(?:\$ ?)?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_BAD_ENV_NAME = "{} is not a variable's name; use A-Z, a-z, digits and _, and no digit first"
_BAD_HOST = "{} is not a host; write its name alone, with no scheme or path"
_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})


@with_config(CLOSED)
class Closed(TypedDict):
    """The base of nested shapes, which reject unknown keys."""


def is_word(text: str) -> bool:
    # Many writing systems use combining marks for vowels, and \w does not match those.
    return bool(re.fullmatch(r"[\w-]+", text)) or (
        bool(text) and all(char in "_-" or unicodedata.category(char)[0] in "LMN" for char in text)
    )


def _text(check: Callable[[str], Any], problem: str) -> AfterValidator:
    """Return a validator for non-blank text. In `problem`, {} stands for the value."""

    def validate(text: str) -> str:
        if not text.strip():
            raise ValueError("is empty; give it a value, or remove it")
        if not check(text):
            raise ValueError(problem.replace("{}", f'"{text[:80]}"'))
        return text

    return AfterValidator(validate)


def _plain_text(text: str) -> str:
    return str(_TEXT.func(text))  # type: ignore[call-arg]


def _count(value: Any) -> Any:
    number = value.value if isinstance(value, Scalar) else value
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    if type(number) is not int or not 1 <= number < 2**53:
        raise ValueError("must be a whole number from 1 up, with no quotes, unit or separators")
    return number


def _has_braces(value: Any) -> bool:
    return isinstance(value, str) and "{{" in value


def _price(value: Any) -> float:
    number = value.value if isinstance(value, Scalar) else value
    if isinstance(number, str) and re.fullmatch(_DOLLARS, number):
        number = float(number.strip("$ "))
    if type(number) not in (int, float) or not 0 <= number <= 10**9:
        raise ValueError("must be an amount of dollars, as in 5 or 0.50, with no commas")
    return float(number)


def _dollars(value: Any) -> float:
    if (number := _price(value)) < 1e-9:
        raise ValueError("must be more than 0; write cents after a point, as in 0.50")
    return number


def _flag(value: Any) -> Any:
    if isinstance(value, Scalar) and isinstance(value.value, bool):
        return value.value
    raise ValueError("must be true or false, with no quotes; yes, no, on and off are text")


def _is_inside(glob: str) -> bool:
    return not glob.startswith("/") and ".." not in glob.split("/") and "\0" not in glob


def _cache_folder(text: str) -> str:
    path = re.sub(r"^\$(HOME|\{HOME\})(?=/)", "~", text.strip())
    parts = [part for part in path.split("/") if part not in ("", ".")]
    in_root = parts[1:] if parts[:1] == ["~"] else parts
    if path.startswith("/") or not in_root or in_root[0].startswith("~") or ".." in parts:
        problem = "must be a folder under ~/ or in the repository, such as ~/.cache/pip"
    elif ".git" in map(str.lower, parts):
        problem = "is git's own; name a package manager's cache, such as ~/.cache/pip"
    elif re.search(r"[*?$\\,\x00-\x1f]|\{\{", path):
        problem = "must be one folder's plain path, with no glob, variable, comma or backslash"
    else:
        return "/".join(parts)
    raise ValueError(f'"{text[:80]}" {problem}')


def _keyword(words: tuple[str, ...], text: str) -> str:
    if text not in words:
        raise ValueError(f'cannot be "{text[:80]}"{suggest(text, words)}')
    return text


def one_of(*words: str) -> Any:
    check = AfterValidator(lambda text: _keyword(words, text))
    return Annotated[str, check, WithJsonSchema({"enum": list(words)})]


def _short_or(short: Any, convert: Callable[[Any], Any], long: Any) -> Any:
    """Return a type that accepts the `long` form, or a scalar whose value `convert` returns."""

    def validate(value: Any, in_full: Callable[[Any], Any]) -> Any:
        return convert(value) if isinstance(value, str) else in_full(value)

    return Annotated[long, WrapValidator(validate, json_schema_input_type=short | long)]


def keyword_or(long: Any, *words: str) -> Any:
    return _short_or(one_of(*words), lambda text: _keyword(words, text), long)


def text_or(long: Any) -> Any:
    return _short_or(AnyText, str, long)


def text_or_map(long: Any) -> Any:
    """Like `text_or`, for text that is not blank."""
    return _short_or(Text, _plain_text, long)


def non_empty(element: Any) -> Any:
    return Annotated[list[element], Field(min_length=1)]


def shorthand(short: Any, expand: Callable[[str], Any], long: Any) -> Any:
    """Return a type that accepts the `long` form, or a scalar that `expand` turns into it."""

    def validate(value: Any) -> Any:
        return expand(value) if isinstance(value, str) else value

    return Annotated[long, BeforeValidator(validate, json_schema_input_type=short | long)]


def _network_flag(value: Any) -> Any:
    if isinstance(value, Scalar):
        return _flag(value)
    raise ValueError("must be true, false, or a list of hosts such as [example.com]")


AnyText = Annotated[str, _SCALAR]
_TEXT = _text(lambda text: "\0" not in text, "holds a NUL character")
Text = Annotated[str, _TEXT, _SCALAR]
Argument = Annotated[str, AfterValidator(lambda text: text and _plain_text(text)), _SCALAR]
Word = Annotated[str, _text(is_word, "{} may hold only letters, digits, _ and -"), _SCALAR]
Name = Annotated[
    str, _text(lambda text: not re.search(r"[\s,=\0]", text), "{} must be one word"), _SCALAR
]
EnvName = Annotated[
    str,
    _text(lambda text: re.fullmatch(ENV_NAME, text), _BAD_ENV_NAME),
    WithJsonSchema({"type": "string", "pattern": f"^{ENV_NAME}$"}),
]
Glob = Annotated[
    str, _text(_is_inside, "{} must be a path inside the repository, with no leading / and no ..")
]
CacheFolder = Annotated[str, AfterValidator(_cache_folder)]
Host = Annotated[str, _text(lambda text: re.fullmatch(_HOST, text), _BAD_HOST)]
Count = Annotated[int, BeforeValidator(_count), WithJsonSchema({"type": "integer", "minimum": 1})]
CountOrTemplate = Annotated[
    Any,
    BeforeValidator(lambda value: value if _has_braces(value) else _count(value)),
    WithJsonSchema(
        {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "string", "pattern": "[{][{]"}]}
    ),
]
_AMOUNT = {"type": ["number", "string"], "pattern": f"^{_DOLLARS}$"}
Price = Annotated[float, BeforeValidator(_price), WithJsonSchema({**_AMOUNT, "minimum": 0})]
Dollars = Annotated[
    float, BeforeValidator(_dollars), WithJsonSchema({**_AMOUNT, "exclusiveMinimum": 0})
]
Flag = Annotated[bool, BeforeValidator(_flag)]
Duration = Annotated[
    str,
    AfterValidator(parse_duration),
    WithJsonSchema({"type": "string", "minLength": 1, "pattern": f"^{PATTERN}$"}),
]
Network: Any = _short_or(bool, _network_flag, list[Host])
