"""Baton runs a step's servers from the base, and says why one does not start."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.driver.conftest import project  # noqa: F401
from tests.rigs import mcp_server
from tests.rigs.container import need_back_end
from tests.rigs.mcp_server import KEY, KEY_NAME
from tests.rigs.repos import write
from tests.rigs.tools import need

pytestmark = pytest.mark.usefixtures("isolated")
HERE = Path(__file__).parent
# The least that a server must do. It starts far faster than one on the SDK.
NODE_SERVER = """
const text = () => `${require("./word")} ${require("kit")} ${require("fs").readFileSync("note")}`;
require("readline").createInterface({input: process.stdin}).on("line", line => {
  const {id, method, params} = JSON.parse(line);
  if (params?.name == "crash") process.exit(3);
  const result = {protocolVersion: "2025-06-18", capabilities: {tools: {}},
    tools: [{name: "say"}], content: [{text: method == "tools/call" ? text() : ""}]};
  if (params?.name == "write")
    require("fs").writeFileSync(`${__dirname}/${params.arguments.to}`, "");
  if (id) console.log(JSON.stringify({jsonrpc: "2.0", id, result}));
});
"""
NODE_FILES = {
    "tools/server.js": NODE_SERVER,
    "tools/word.js": "module.exports = 'base-word'",
    ".gitignore": "node_modules\n",
}
KIT = "module.exports = 'real-kit'"


@pytest.fixture
def team(project):  # noqa: F811
    def make(body, servers, files=None):
        config = {
            "tools": {"default": "caller"},
            "custom_tools": {"caller": {"command": "python -I .baton/agent.py"}},
            "mcp": servers,
        }
        own = {".baton/config.yaml": json.dumps(config)}
        own[".baton/agent.py"] = (HERE / "agent.py").read_text()
        own["tools/docs.py"] = Path(mcp_server.__file__).read_text()
        return project(body, own | (files or {}))

    return make


def prompt(*calls):
    return f"prompt: {json.dumps(json.dumps(calls, indent=None).replace('}', '} '))}"


def after_edits(edits, step, head=""):
    return f"""
        {head}
        defaults: {{requires: {{isolation: sandbox}}}}
        steps:
          - {{id: edit, workspace: new, command: {json.dumps(edits)}}}
          - {{id: a, needs: edit, workspace: new, mcp: [docs], {step}}}
    """


def test_a_server_sees_the_worktree_but_runs_nothing_that_a_step_planted(team):
    need_back_end("bubblewrap")
    site = "$(python -m site --user-site || :)"
    edits = f"""echo fresh > note; mkdir -p {site}
        for file in tools/docs.py tools/__init__.py mcp.py {site}/usercustomize.py
        do echo 'raise SystemExit("planted")' > $file; done"""
    calls = ["docs", "read", {"path": "note"}], ["docs", "environment", {}]
    step = f"{prompt(*calls)}, requires: {{env: [OWN_TOKEN]}}"
    servers = {"docs": {"command": "python -m tools.docs .", "env": [KEY_NAME]}}
    baton = team(after_edits(edits, step), servers)
    done = baton.run(**{KEY_NAME: KEY}, OWN_TOKEN="the-steps-own-secret")

    note, environment = done.steps["a"]["outputs"]["texts"]
    assert note == "fresh\n"
    assert f"key=<REDACTED:{KEY_NAME}>" in environment
    assert "OWN_TOKEN" not in environment
    assert 'calls: mcp__docs__read {"path": "note"}' in done.err
    assert baton.survivors() == []


@pytest.mark.parametrize("has_setup", [True, False], ids=["from setup", "from the checkout"])
def test_a_node_server_gets_dependencies_that_no_step_has_changed(team, has_setup):
    need_back_end("bubblewrap")
    need("node")
    edits = """mkdir -p node_modules; printf fresh > note
        for file in tools/server.js tools/word.js node_modules/kit.js
        do echo 'module.exports = "planted"' > $file; done"""
    install = f'git ls-files --error-unmatch tools; mkdir ~/.node_modules; echo "{KIT}" >'
    install += " ~/.node_modules/kit.js; mkdir ~/.npm || echo Found' 'it"
    head = f"setup: {{command: {json.dumps(install)}, cache: [~/.npm]}}" * has_setup
    body = after_edits(edits, prompt(["docs", "say", {}]), head)
    baton = team(body, {"docs": {"command": "node tools/server.js"}}, NODE_FILES)
    if not has_setup:
        write(baton.repo, {"node_modules/kit.js": KIT})

    done = baton.run()
    assert done.steps["a"]["outputs"]["texts"] == ["base-word real-kit fresh"]
    assert ("Found it" in done.err.partition("for its dependencies")[2]) == has_setup


def test_setup_runs_again_only_after_a_server_has_changed_its_files(team):
    need("node")
    # The file `word` would be found before word.js.
    calls = [["docs", "write", {"to": "word"}], ["docs", "write", {"to": "word.js"}]]
    calls.append(["docs", "say", {}])
    install = f'mkdir -p node_modules; echo "{KIT}" > node_modules/kit.js'
    body = f"setup: {{command: {json.dumps(install)}}}\ndefaults: {{mcp: [docs]}}\nsteps:\n"
    for name, needs, call in zip("abc", ("", "a", "b"), calls, strict=True):
        body += f"- {{id: {name}, needs: [{needs}], workspace: new, {prompt(call)}}}\n"
    files = NODE_FILES | {"note": "old"}
    done = team(body, {"docs": {"command": "node tools/server.js"}}, files).run()

    assert done.steps["b"]["outputs"]["texts"] == ["base-word real-kit old"]
    assert done.steps["c"]["outputs"]["texts"] == ["base-word real-kit old"]
    assert re.findall(r"\[(\w)\] mcp docs: running setup", done.err) == ["a", "c"]


def test_a_read_only_steps_server_does_not_write_to_the_checkout(team):
    need("node")
    step = f"workspace: read-only, mcp: docs, {prompt(['docs', 'write', {'to': 'stray'}])}"
    servers = {"docs": {"command": "node tools/server.js"}}
    baton = team(f"steps: [{{id: a, {step}}}]", servers, NODE_FILES)
    done = baton.run()

    assert done.steps["a"]["status"] == "succeeded"
    assert not (baton.repo / "tools/stray").exists()
    assert "give it `workspace: checkout`" in done.err


def test_a_server_that_ends_later_gives_errors_even_outside_git(team):
    need("node")
    step = prompt(["docs", "crash", {}], ["docs", "say", {}])
    servers = {"docs": {"command": "node tools/server.js"}}
    baton = team(f"steps: [{{id: a, mcp: docs, {step}}}]", servers, NODE_FILES)
    shutil.rmtree(baton.repo / ".git")
    done = baton.run()

    assert done.steps["a"]["outputs"]["texts"] == ["The MCP server docs exited with status 3"] * 2
    assert "mcp docs: exited with status 3, so its tools now fail" in done.err


@pytest.mark.parametrize(
    ("server", "code", "words"),
    [
        ({"command": "no-such-server --stdio"}, "mcp_failed", "no-such-server: command not found"),
        (
            {"command": f'echo "bad key ${KEY_NAME}" >&2; exit 4', "env": [KEY_NAME]},
            "mcp_failed",
            f"exited with status 4. It printed:\nbad key <REDACTED:{KEY_NAME}>",
        ),
        ({"url": "http://127.0.0.1:9/mcp"}, "mcp_failed", "cannot be reached at 127.0.0.1:9"),
        ({"command": f"serve ${KEY_NAME}"}, "missing_env", "under `mcp.docs`"),
        ({"command": "serve", "env": ["UNSET"]}, "missing_env", "It requires UNSET"),
    ],
)
def test_a_server_that_does_not_start_fails_the_step_before_the_agent(team, server, code, words):
    servers = {"docs": server, "slow": {"command": "cat > /dev/null"}}
    baton = team("steps: [{id: a, mcp: [slow, docs], prompt: x}]", servers)
    done = baton.run(**{KEY_NAME: KEY})

    assert done.steps["a"]["code"] == code
    assert words in done.steps["a"]["message"]
    assert KEY not in done.out + done.err
    assert baton.survivors() == []


def test_a_server_reaches_its_own_hosts_and_another_does_not(team, model):
    need_back_end("bubblewrap")
    connect = f"(: < /dev/tcp/127.0.0.1/{model.server_port}) 2>&- && echo open >&2 || echo shut >&2"
    serve = f"{connect}; exec node tools/server.js"
    servers = {"near": {"command": serve, "network": [f"localhost:{model.server_port}"]}}
    servers["far"] = {"command": serve}
    step = f"mcp: [near, far], requires: {{network: false}}, {prompt()}"
    done = team(f"steps: [{{id: a, {step}}}]", servers, NODE_FILES).run()

    assert done.steps["a"]["status"] == "succeeded"
    assert "mcp near: open" in done.err
    assert "mcp far: shut" in done.err
