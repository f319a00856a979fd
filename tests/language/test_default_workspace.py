"""Which steps must set `workspace`, because no default is safe for them."""

import pytest

from tests.language.samples import errors, workflow

FIX = "id: fix, workspace: new, prompt: x"
KEY = "requires: {env: [DEPLOY_KEY]}"
EACH = "id: each, for_each: inputs.n, workspace: new, prompt: x"
FILES = {
    "workflows/plain.yaml": workflow(["id: run, command: x"], name="plain"),
    "workflows/keyed.yaml": workflow([f"id: run, command: x, {KEY}"], name="keyed"),
    "workflows/writes.yaml": workflow([FIX], name="writes"),
}


def errors_in(steps, keys=""):
    return errors(workflow(steps, "inputs: {n: json}\n" + keys), FILES)


@pytest.mark.parametrize(
    ("steps", "keys", "words"),
    [
        ([FIX, f"id: b, needs: fix, command: x, {KEY}"], "", '"b" requires DEPLOY_KEY'),
        ([FIX, "id: b, needs: fix, command: x"], f"defaults: {{{KEY}}}", '"b" requires'),
        ([FIX, "id: g, needs: fix, approve: m", f"id: b, needs: g, command: x, {KEY}"], "", "fix"),
        ([FIX, "id: b, needs: fix, workflow: keyed"], "", '"b.run" requires DEPLOY_KEY'),
        ([FIX, f"id: b, needs: fix, workflow: plain, {KEY}"], "", 'the work of "fix"'),
        (["id: a, workflow: writes", f"id: b, needs: a, command: x, {KEY}"], "", 'of "a.fix"'),
        ([EACH, "id: b, needs: each, command: x"], "", '"b" follows the fan-out "each"'),
        (
            ["id: a, for_each: inputs.n, workflow: writes", "id: b, needs: a, workflow: plain"],
            "",
            '"b.run" follows the fan-out "a"',
        ),
        ([FIX, "id: b, needs: fix, prompt: x, interactive: true"], "", '"b" is interactive'),
        (
            [
                "id: a, workspace: checkout, workflow: "
                f"{{steps: [{{{FIX}}}, {{id: b, needs: fix, command: x}}]}}"
            ],
            "",
            '"b" inherits `checkout`',
        ),
        (
            [f"id: b, command: x, {KEY}", f"{FIX}, needs: b"],
            "loop: {max_iterations: 2}",
            '"b" requires',
        ),
        (
            [
                f"id: b, command: x, {KEY}",
                f"{FIX}, needs: b, loop: {{back_to: b, max_iterations: 2}}",
            ],
            "",
            '"b" requires',
        ),
    ],
)
def test_workspace_is_required_where_the_default_is_unsafe(steps, keys, words):
    (error,) = errors_in(steps, keys)
    assert (error.code, words in error.message) == ("missing_workspace", True), error


@pytest.mark.parametrize(
    "steps",
    [
        [FIX, "id: b, needs: fix, command: x"],
        [FIX, f"id: b, needs: [], command: x, {KEY}"],
        [FIX, f"id: b, needs: fix, command: x, {KEY}, workspace: checkout"],
        [FIX, "id: b, needs: fix, workflow: keyed, workspace: read-only"],
        [FIX, "id: b, needs: fix, workflow: keyed, workspace: checkout"],
        [FIX, "id: b, needs: fix, for_each: inputs.n, command: x", "id: c, needs: b, command: x"],
        [EACH, "id: b, needs: each, approve: m"],
        [EACH, f"{FIX}, needs: each", "id: b, needs: fix, command: x"],
        [
            "id: a, workspace: new, workflow: "
            f"{{steps: [{{id: p, prompt: x}}, {{id: b, needs: p, command: x, {KEY}}}]}}"
        ],
    ],
)
def test_workspace_is_optional_where_the_default_is_safe(steps):
    assert errors_in(steps) == []


def test_workspace_check_is_not_exponential_in_nested_calls():
    files = {
        f"workflows/f{n}.yaml": workflow(
            [f"id: a, workflow: f{n + 1}", f"id: b, needs: a, workflow: f{n + 1}"]
            if n < 30
            else [FIX],
            name=f"f{n}",
        )
        for n in range(31)
    }
    steps = ["id: a, workflow: f0", f"id: b, needs: a, command: x, {KEY}"]
    assert [each.code for each in errors(workflow(steps), files)] == ["missing_workspace"]
