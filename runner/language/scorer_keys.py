"""The `scorers` key of a step and of `defaults`."""

from typing import Annotated, Any, NotRequired

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WithJsonSchema,
    WrapValidator,
    with_config,
)

from runner.language import fields
from runner.language.fields import Closed


def _is_false(flag: bool) -> bool:
    if flag:
        raise ValueError("must be false")  # `report_unsupported` says why
    return flag


def _listed(value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list) and all(isinstance(each, str) for each in names)):
        raise ValueError("must list scorers by name, as in [review-quality]")
    if not names:
        raise ValueError("is empty; name a scorer, or remove it")
    seen = set()
    for name in names:
        if not fields.is_word(name):
            raise ValueError(f'"{name[:80]}" is no name; give the bare name of a file in scorers/')
        if name in seen:
            raise ValueError(f'lists "{name[:80]}" twice; remove one')
        seen.add(name)
    return names


Off = Annotated[fields.Flag, AfterValidator(_is_false), WithJsonSchema({"const": False})]
_List = Annotated[list[fields.Word], Field(min_length=1)]
_Names = Annotated[_List, BeforeValidator(_listed, json_schema_input_type=fields.Word | _List)]
_Sampling: Any = fields.one_of("all")
_Start: Any = fields.one_of("auto")


@with_config(fields.CLOSED)
class ScorerDefaults(Closed, total=False):
    batch: Off


class ScorerChoice(Closed):
    names: _Names
    sampling: NotRequired[_Sampling]
    batch: NotRequired[Off]
    start: NotRequired[_Start]


def _in_either_form(value: Any, in_full: Any) -> Any:
    return in_full(value) if isinstance(value, dict) else {"names": _listed(value)}


Scorers: Any = Annotated[
    ScorerChoice,
    WrapValidator(_in_either_form, json_schema_input_type=fields.Word | _List | ScorerChoice),
]
