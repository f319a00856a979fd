"""Store a record as one line of JSON, whose label can be read without BATON_STATE_KEY."""

import json
from functools import cache
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from runner.records.record import FORMAT, Count, RunId, RunRecord, Time
from runner.store.encryption import StateKey

LINE_LIMIT = 4 * 1024**2
_RECORD_LIMIT = LINE_LIMIT * 2 // 3  # encryption adds a third
# All records share one derived key: deriving one for each would take a fifth of a second.
_SALT = "run records"
_REPEATED = ("format", "run", "started", "updated", "revision")


class Label(TypedDict):
    """What it takes to sort, pack and choose among records. Later formats must keep these keys."""

    format: Count
    run: RunId
    started: Time
    updated: Time
    revision: Count
    tip: Annotated[str, Field(pattern=r"^[0-9a-f]{0,64}$")]  # empty if it has no run ref
    key: NotRequired[str]  # identifies the key that it is encrypted with


class NotForThisKey(ValueError):
    """The record is encrypted, and this process has no key or another one."""


def encode_line(record: RunRecord, tip: str, key: StateKey | None) -> bytes:
    if len(_dump(record)) > _RECORD_LIMIT:
        record = {**record, "steps": []}
    fields: dict[str, Any] = dict(record)
    line = {name: fields[name] for name in _REPEATED} | {"tip": tip}
    if not key:
        return _dump(line | {"record": record}) + b"\n"
    cipher = key.cipher(_SALT)
    return (
        _dump(line | {"key": cipher.key_id, "sealed": cipher.encrypt(_dump(record)).decode()})
        + b"\n"
    )


def read_label(line: bytes) -> Label | None:
    try:
        label: Label = _adapter(Label).validate_json(line, strict=True)
    except ValidationError:
        return None
    return label


def decode_line(line: bytes, key: StateKey | None) -> RunRecord:
    """Return the record in a line that has a valid label. Raises ValueError with the reason."""
    fields = json.loads(line)
    if fields["format"] > FORMAT:
        raise ValueError(
            f"its record has format {fields['format']}, and this Baton reads up to format "
            f"{FORMAT}. Upgrade Baton"
        )
    record = parse_record(_opened(fields, key) if "key" in fields else _dump(fields.get("record")))
    found: dict[str, Any] = dict(record)
    if any(found[name] != fields[name] for name in _REPEATED):
        raise ValueError("its record is damaged: it does not match its label")
    return record


def parse_record(data: bytes) -> RunRecord:
    try:
        record: RunRecord = _adapter(RunRecord).validate_json(data, strict=True)
    except ValidationError as error:
        field = ".".join(map(str, error.errors()[0]["loc"])) or "content"
        raise ValueError(f"its record is damaged: it has no valid {field}") from None
    if (record["ended"] is None) != (record["status"] in ("running", "waiting")):
        raise ValueError("its record is damaged: its status and its end do not agree")
    return record


def _opened(fields: dict[str, Any], key: StateKey | None) -> bytes:
    if not key:
        raise NotForThisKey("its record is encrypted. Set BATON_STATE_KEY to its key")
    cipher = key.cipher(_SALT)
    if fields["key"] != cipher.key_id:
        raise NotForThisKey("its record is encrypted with another BATON_STATE_KEY")
    try:
        return cipher.decrypt(str(fields.get("sealed")).encode())
    except ValueError:
        raise ValueError("its record is damaged: it cannot be decrypted") from None


def _dump(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


@cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    return TypeAdapter(schema)
