"""The JSON Schema of a workflow file, for editors."""

from pydantic import TypeAdapter

from runner.language import shapes
from runner.language.values import Json


def workflow_schema() -> dict[str, Json]:
    nested = (shapes.File, shapes.Inline, shapes.step_shape())
    _, schema = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in nested]
    )
    parts = schema["$defs"]
    # The shapes omit these recursive references, since the compiler validates one level at a time.
    for holder in ("File", "Inline"):
        parts[holder]["properties"]["steps"]["items"] = {"$ref": "#/$defs/Step"}
    child = parts["Step"]["properties"]["workflow"]
    child["anyOf"] = [{"type": "string"}, {"$ref": "#/$defs/Inline"}]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **parts.pop("File"),
        "title": "Baton workflow",
        "$defs": parts,
    }
