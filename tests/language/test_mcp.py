"""`mcp` names servers of config.yaml or .mcp.json, and a run pins only what it uses."""

import json

import pytest

from runner.language.folder import folder_of
from runner.language.pinned import changed_files, load_pinned
from runner.language.root_files import root_files_of
from tests.language.samples import pull_folder, workflow

DOCS = {"command": "npx", "args": ["-y", "docs", "${HOME}/x"], "env": {"KEY": "${DOCS_KEY}"}}


def folder(names="[docs]", config="", servers=None, header="", text=None):
    step = f"id: a, prompt: x, workspace: checkout, mcp: {names}"
    files = folder_of({"workflows/w.yaml": workflow([step], header), "config.yaml": config})
    text = text or (servers and json.dumps({"mcpServers": servers}, indent=1))
    return files._replace(outside=root_files_of({".mcp.json": text} if text else {}))


def errors(**given):
    found = pull_folder(folder(**given)).diagnostics
    return "\n".join(str(each) for each in found if each.severity == "error")


def server(**given):
    return pull_folder(folder(**given)).pin("w").mcp["docs"]


def test_config_comes_before_mcp_json():
    found = server(config="mcp: {docs: {url: 'https://d.test', bearer: K}}", servers={"docs": DOCS})
    assert (found.url, found.keys) == ("https://d.test", ("K",))
    assert found.headers == {"Authorization": "Bearer ${K}"}


@pytest.mark.parametrize(
    ("entry", "transport", "keys", "guarded"),
    [
        (DOCS | {"description": "x", "timeout": 5}, "stdio", ["DOCS_KEY"], ["DOCS_KEY"]),
        ({"command": "${CLAUDE_PROJECT_DIR}/s", "env": None}, "stdio", [], []),
        ({"command": "s", "args": ["${LEVEL:-info}", "${K:-}"]}, "stdio", [], ["K"]),
        ({"type": "sse", "url": "${URL}/sse", "headers": {"X": "${K}"}}, "sse", ["URL", "K"], None),
        ({"type": "streamable-http", "url": "${URL:-http://d.test}"}, "http", [], []),
        ({"url": "https://d.test"}, "http", [], []),
    ],
)
def test_entries_of_mcp_json_and_their_keys(entry, transport, keys, guarded):
    found = server(servers={"docs": entry, "unused": {"type": "ws"}})
    assert (found.transport, [*found.keys]) == (transport, keys)
    assert [*found.guarded_keys] == (keys if guarded is None else guarded)


def test_a_file_from_windows_gives_the_same_server():
    text = "\ufeff" + json.dumps({"mcpServers": {"docs": DOCS}}, indent="\t").replace("\n", "\r\n")
    assert server(text=text.encode()) == server(servers={"docs": DOCS})


def test_a_run_pins_only_the_entries_that_it_uses():
    other = {"command": "x", "env": {"TOKEN": "written-out-7"}}
    pinned = pull_folder(folder(servers={"docs": DOCS, "other": other})).pin("w")

    assert "written-out-7" not in str(pinned.files)
    assert load_pinned("w", pinned.files).mcp == pinned.mcp
    assert changed_files(pinned, folder(servers={"docs": DOCS})) == []
    assert changed_files(pinned, folder(servers={"docs": other})) == [".mcp.json"]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({}, 'w.yaml:5: steps[0].mcp[0]: there is no MCP server "docs"; add it under `mcp`'),
        ({"servers": {"doc": DOCS}}, 'did you mean "doc"'),
        ({"names": "[]", "header": "defaults: {mcp: [dcs]}", "servers": {"docs": DOCS}}, '"docs"?'),
        ({"config": "mcp: {docs: {}}"}, "config.yaml:1: mcp.docs: takes either a `command`"),
        ({"config": "mcp: {docs: {command: x, bearer: K}}"}, "bearer: does not go with `command`"),
        ({"config": "mcp: {docs: {url: 'http://d', env: [K]}}"}, "env: does not go with `url`"),
        ({"config": "mcp: {docs: {url: d.test}}"}, "must be a URL"),
        ({"config": "mcp: {docs: {command: uvx\xa0docs}}"}, "holds a no-break space"),
        ({"config": "mcp: {docs: {command: x, args: [y]}}"}, "args: is not a known key"),
        ({"text": '{"mcpServers": {\n"docs": {},\n}}'}, "is not JSON"),
        ({"text": '{"servers": {}}'}, '.mcp.json:1: must be an object, as in {"mcpServers"'),
        ({"servers": {"docs": {"args": []}}}, ".mcp.json:3: mcpServers.docs.command: is required"),
        ({"servers": {"docs": {"command": "x", "args": [1]}}}, ".mcp.json:5: mcpServers.docs.args"),
        ({"servers": {"docs": {"type": "ws", "url": "x"}}}, "must be stdio, http or sse"),
        (
            {"servers": {"docs": {"url": "http://d", "headersHelper": "x"}}},
            "is not run; send a key",
        ),
    ],
)
def test_a_mistake_gets_one_error_with_its_place_and_fix(given, words):
    assert words in (found := errors(**given))
    assert "\n" not in found


def test_anyone_may_start_only_servers_without_keys():
    header = "on: {comment: go, from: anyone}\nbudget: {tokens: 9}"
    assert errors(header=header, servers={"docs": {"command": "x"}}) == ""
    found = errors(header=header, servers={"docs": DOCS})
    assert "lets anyone start a workflow that gives the secret DOCS_KEY to the MCP server" in found
