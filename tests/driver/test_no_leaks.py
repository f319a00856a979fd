"""No known secret is in anything that Baton prints, stores, hands off or pushes."""

import base64
import json
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.rigs.baton import workflow
from tests.rigs.repos import bare_origin, git, write
from tests.secrets.secret_samples import SECRETS, SPELLINGS

LEAK = f"{sys.executable} -IS {Path(__file__).with_name('leak.py')}"
DECLARED = {".baton/env/secrets.yaml": "secrets: [{key: OUTER}]"}
FILES = DECLARED | {
    ".baton/config.yaml": f"tools: {{default: mine}}\ncustom_tools: {{mine: {{command: {LEAK}}}}}",
    ".gitignore": "out/\n",
}
FLOW = f"""
    setup: {{command: {LEAK} text}}
    steps:
      - {{id: prints, command: {LEAK} print}}
      - {{id: stdout, needs: [], command: {LEAK} json}}
      - {{id: file, needs: [], command: {LEAK} json > "$BATON_OUTPUT"}}
      - {{id: bad-file, needs: [], command: {LEAK} text > "$BATON_OUTPUT", output: json}}
      - {{id: misshapen, needs: [], command: {LEAK} json, output: string}}
      - {{id: tool, needs: [], prompt: tool}}
      - {{id: failure, needs: [], prompt: failure}}
      - {{id: garbage, needs: [], prompt: garbage}}
      - {{id: loose, needs: [], workspace: new, command: {LEAK} text > left-by-a-step}}
      - id: built
        needs: []
        workspace: new
        command: mkdir -p out; {LEAK} text > out/left-by-a-step
        artifacts: [out]
      - id: committed
        needs: []
        workspace: new
        command: {LEAK} text > f; git add f; git commit -qm one; git rm -q f; git commit -qm two
      - id: message
        needs: []
        workspace: new
        command: {LEAK} text | git commit -q --allow-empty --cleanup=verbatim -F -
      - id: reads
        needs: [prints, file, tool]
        workspace: new
        command: printenv SEEN | tee seen
        env: {{SEEN: "{{{{ steps.prints.log }}}}"}}
      - {{id: passes-on, needs: file, command: mark, env: {{V: "{{{{ steps.file.outputs }}}}"}}}}
      - {{id: gate, needs: [], approve: "Go?"}}
      - {{id: outside, needs: [], command: "true", requires: {{labels: [outside]}}}}
"""
CODES = {
    **dict.fromkeys(("prints", "stdout", "file", "tool", "reads")),
    **dict.fromkeys(("bad-file", "misshapen"), "invalid_output"),
    **dict.fromkeys(("failure", "garbage"), "tool_failed"),
    **dict.fromkeys(("loose", "built", "committed", "message"), "secret_in_commit"),
    "passes-on": "masked_output",
}
EXTERNAL_DRIVER = {
    "kind": "script",
    "machine": "m",
    "workspace": "w",
    "can": {"labels": ["outside"]},
}


def git_objects(repo):
    argv = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.check_output(argv, cwd=repo)


def stored_files(*folders):
    """Yield each stored file, also base64-decoded, except what a step left in its worktree."""
    for path in (path for folder in folders for path in folder.rglob("*")):
        is_own = path.name in ("left-by-a-step", "COMMIT_EDITMSG") or "/git/logs/" in str(path)
        if path.is_file() and not is_own:
            data = path.read_bytes()
            yield str(path), bytes(path) + b"\n" + data
            for field in re.findall(rb'"data": ?"([\w+/=]+)"', data):
                with suppress(ValueError):
                    yield f"{path}, decoded", base64.b64decode(field)


def leaks(sources, forms):
    """Return the sources that contain either half of any encoded secret."""
    halves = {half for f in map(str.encode, forms) for half in (f[: len(f) // 2], f[len(f) // 2 :])}
    found = []
    for name, data in sources:
        plain = re.sub(rb"\x1b\[[\d;]*[mK]", b"", data)
        found += [(name, half) for half in halves if half in plain][:1]
    return found


def submit_externally(baton, text, forms):
    """Submit the text through a gate's note and an external driver's report."""
    note = baton("respond", "last", "gate", "yes", "--note", text)
    leased = baton("next", "last", "--json", json.dumps({"driver": EXTERNAL_DRIVER}))
    report = {key: leased.data["lease"][key] for key in ("attempt", "revision")}
    report |= {
        "driver": EXTERNAL_DRIVER,
        "outcome": "failed",
        "outputs": dict.fromkeys(forms, text),
    }
    report |= {"failure": {"code": forms[0], "message": text}, "log": text}
    report |= dict.fromkeys(forms, 1)
    refused = baton("report", "last", "--json", json.dumps(report | {"outcome": text}))
    reported = baton("report", "last", "--json", "-", stdin=json.dumps(report))
    assert (note.status, refused.status, reported.status) == (0, 2, 0)
    return [note, leased, refused, reported]


@pytest.mark.parametrize("how", ["run --push", "ci", "ci --no-push"])
@settings(max_examples=2, phases=[Phase.generate])
@given(SECRETS, st.randoms(use_true_random=False))
def test_no_encoding_of_a_secret_is_printed_stored_or_pushed(
    project, tmp_path, how, middle, random
):
    # Each half of each secret contains a word that occurs nowhere else.
    words = [f"{mark}{random.getrandbits(48):012X}{mark}" for mark in "GHJK"]
    inner = words[0] + words[1]
    outer = f'{words[2]}{middle}"é\n{inner} {words[3]}'
    forms = list(dict.fromkeys(encode(each) for each in (outer, inner) for encode in SPELLINGS))
    text = "\n".join(f"({form})" for form in forms)
    folder = Path(mkdtemp(dir=tmp_path))
    write(folder, {"forms": json.dumps(forms)})
    origin, state, home = bare_origin(folder / "origin"), folder / "state", folder / "home"
    baton = project(FLOW, FILES, origin)
    baton.env |= {"OUTER": outer, "INNER_TOKEN": inner, "ALL_SPELLINGS": folder / "forms"}
    baton.env["BATON_HOME"] = home

    command, *options = how.split()
    if command == "run":
        results = [baton(command, "flow", *options), *submit_externally(baton, text, forms)]
    else:
        options += ["--state", state, "--handoff"]
        results = [baton(command, "flow", *options)]
        results.append(baton(command, *options, "--respond", "gate=yes", "--note", text))
    status = baton("status", "last", "--json")
    assert {name: status.steps[name]["code"] for name in CODES} == CODES, results[0].err
    assert status.steps["gate"]["status"] == "succeeded"
    assert "<REDACTED:OUTER>" in status.steps["file"]["outputs"]
    for view in ("status", "logs", "logs --json", "diff", "page"):
        results.append(baton(*view.split(), "last"))
        assert results[-1].status == 0, results[-1]

    if how == "ci --no-push":
        git(origin, "bundle", "unbundle", state / "branches.bundle")
    published = git_objects(origin)
    assert b"<REDACTED:OUTER>" in published, "the branch of `reads` is there to be searched"
    sources = [(f"command {n}", (done.out + done.err).encode()) for n, done in enumerate(results)]
    sources += [("status", status.out.encode()), ("git", published), *stored_files(home, state)]
    assert leaks(sources, forms) == []
    assert leaks([("the control", text.encode())], forms)


@pytest.mark.parametrize("encode", SPELLINGS[::2])
def test_an_input_that_holds_a_secret_is_refused_and_not_stored(project, encode):
    secret = 'GHJK "é"\nLMNP/QRST'
    baton = project("inputs: {x: json}\nsteps: [{id: a, command: mark}]", DECLARED)
    done = baton.run("--inputs", json.dumps({"x": [{encode(secret): 1}]}), OUTER=secret)
    assert (done.error["code"], "OUTER" in done.error["message"]) == ("invalid_inputs", True)
    assert (
        leaks([("", (done.out + done.err).encode()), *stored_files(baton.home)], [encode(secret)])
        == []
    )


@pytest.mark.parametrize("location", ["command", "prompt_file", "child"])
def test_a_pinned_file_that_holds_a_secret_is_refused_and_makes_no_run(project, location):
    secret = "GHJKLMNP-QRSTVWXY"
    action, files = {
        "command": (f"command: echo {secret}", {}),
        "prompt_file": ("prompt_file: p.md", {".baton/prompts/p.md": secret}),
        "child": ("workflow: child", workflow(f"steps: [{{id: b, command: {secret}}}]", "child")),
    }[location]
    baton = project(f"steps: [{{id: a, {action}}}]", DECLARED | files)
    done = baton.run(OUTER=secret)
    assert (done.error["code"], "OUTER" in done.error["message"]) == ("invalid_inputs", True)
    assert (secret in done.out + done.err, list(baton.home.rglob("run.db"))) == (False, [])


@pytest.mark.parametrize("given", ["n={}", "{}", "{}=1", "level={}"])
def test_invalid_input_error_shows_no_part_of_a_secret(project, given):
    secret = "GHJKLMNP" * 20
    baton = project("inputs: {n: number, level: a | b}\nsteps: [{id: a, command: mark}]", DECLARED)
    done = baton.run("--input", given.format(secret), OUTER=secret)
    assert (done.status, "GHJKLMNP" in done.out + done.err) == (2, False), done


def test_secret_equal_to_an_identifier_does_not_corrupt_leases_paths_or_branches(project):
    words = ["repo", "gate", "success", "succeeded", "commit", "true", "null", "main", "1234"]
    declared = {f"K{number}": word for number, word in enumerate(words)}
    secrets = json.dumps({"secrets": [{"key": key} for key in declared]})
    baton = project("""
        steps:
          - {id: gate, approve: "Go?"}
          - id: build
            needs: gate
            workspace: new
            command: touch made; echo '{"ok":true,"n":1234,"no":null}'
    """)
    baton.run()  # the workflow contains these words, so declare them only after it is pinned
    baton("respond", "last", "gate", "yes")
    write(baton.repo, {".baton/env/secrets.yaml": secrets})
    done = baton.resume(**declared)
    step = done.steps["build"]
    assert (step["outcome"], step["outputs"]) == (
        "success",
        {"ok": True, "n": "<REDACTED:K8>", "no": None},
    )
    assert git(baton.repo, "rev-parse", step["changes"]["branch"]) == step["changes"]["to"]
    assert (step["driver"]["workspace"], done.data["base"]["ref"]) == (str(baton.repo), "main")
    assert done.steps["gate"]["status"] == "succeeded"
