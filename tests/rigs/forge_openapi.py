"""Validate the fake GitHub's calls and replies against GitHub's OpenAPI description."""

import json
from functools import cache

from openapi_schema_validator import OAS30Validator

from tests.rigs.tools import TOOLS, need_file

FILE = "api.github.com.json"
BLANKS = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}


def is_installed():
    return (TOOLS / "share" / FILE).exists()


@cache
def description():
    return json.loads(need_file(FILE).read_bytes())


def check(call, template, reply):
    """Fill in the reply's missing required fields, and list all violations of the description.

    Unlike a schema, this also refuses a field or parameter that the description does not have.
    """
    operation = description()["paths"][template][call.verb.lower()]
    parameters = {p["name"]: p["schema"] for p in map(_resolved, operation.get("parameters", []))}
    problems = [
        f"query {name}={value}"
        for name, value in call.query.items()
        if name not in parameters or value not in parameters[name].get("enum", [value])
    ]
    if call.body is not None:
        schema = _schema(operation["requestBody"])
        _completed(call.body, schema, problems)
        problems += _errors(call.body, schema)
    if str(reply.status) not in operation["responses"]:
        problems.append(f"status {reply.status}")
    elif reply.body is not None:
        schema = _schema(operation["responses"][str(reply.status)])
        reply.body = _completed(reply.body, schema, problems)
        problems += _errors(reply.body, schema)
    return [f"{call.verb} {template}: {problem}" for problem in problems]


def _resolved(node):
    while "$ref" in node:
        section, name = node["$ref"].split("/")[2:]
        node = description()["components"][section][name]
    return node


def _schema(message):
    return _resolved(message)["content"]["application/json"]["schema"]


def _errors(value, schema):
    validator = OAS30Validator({**schema, "components": description()["components"]})
    return [
        f"{error.json_path} {error.message[:200]}"
        for error in validator.iter_errors(value)
        # The description leaves null out of a nullable field's `enum`.
        if not (error.instance is None and error.schema.get("nullable"))
    ]


def _completed(value, schema, problems):
    schema = _resolved(schema)
    if isinstance(value, dict | list):
        kind = "object" if isinstance(value, dict) else "array"
        choices = [_resolved(each) for each in schema.get("oneOf", schema.get("allOf", []))]
        schema = next((each for each in choices if each.get("type") == kind), schema)
    if isinstance(value, list):
        return [_completed(item, schema["items"], problems) for item in value]
    if not isinstance(value, dict):
        return value
    if schema.get("additionalProperties") and "properties" not in schema:
        return value
    known = schema.get("properties", {})
    problems += [f"unknown field {name}" for name in value if name not in known]
    # The description requires a few fields that it does not define.
    missing = set(schema.get("required", [])) - set(value)
    whole = {name: _blank(known[name]) if name in known else None for name in missing}
    return whole | {k: _completed(v, known[k], problems) for k, v in value.items() if k in known}


def _blank(schema):
    schema = _resolved(schema.get("allOf", [schema])[0])
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("nullable") or "type" not in schema:
        return None
    return BLANKS[schema["type"]] if schema["type"] in BLANKS else _completed({}, schema, [])
