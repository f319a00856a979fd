"""No input causes a traceback or a hang, and input past a limit is rejected cheaply."""

import contextlib
import copy
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from runner.errors import BatonError
from runner.language.expressions import Expression
from runner.language.inputs import read_inputs
from runner.language.pinned import load_pinned
from runner.language.templates import Template
from runner.language.types import STRING
from tests.language.samples import SCORER, FakeScope, pull_workflow, workflow

pytestmark = pytest.mark.slow

WORDS = "inputs steps.a.outputs item with . .x [ ] [0] ( ) , ! == < && || ' 'a' 1 -0.5 null any( "
WORDS += 'length( filter( always() {{ }} ${{ { } : - ? &a *a << !!str | > # " \\ % --- 字 \ud800'
PIECES = [*WORDS.split(" "), " ", ": ", "\n", "\n  ", "\t", "\0", "\u2028"]
EVERY_KEY = Path(__file__).with_name("every_key.yaml").read_text()


def test_random_text_never_crashes_a_parser():
    rng, scope, read = random.Random(1), FakeScope(inputs=[1], steps={}), 0
    for _ in range(4000):
        text = "".join(rng.choices(PIECES, k=rng.randint(1, 8)))
        with contextlib.suppress(ValueError):
            Expression(text)
            read += 1
        assert isinstance(Template("{{ inputs" + text, in_fan_out=True).render(scope), str)
        assert pull_workflow(text).workflows == {"w": "none"}
        with contextlib.suppress(BatonError):
            json.dumps(
                read_inputs({"x": STRING}, f"x: {text}", [], ""), ensure_ascii=False
            ).encode()
    assert read > 50


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


def mutated(rng, document):
    document = copy.deepcopy(document)
    for _ in range(rng.randint(1, 3)):
        (holder, key), (donor, other) = rng.sample(list(slots(document)), 2)
        value = copy.deepcopy(rng.choice([donor[other], donor[other], None, [], {}, 0, True, ""]))
        if rng.random() < 0.2:
            del holder[key]
        elif isinstance(holder, dict) and isinstance(other, str) and rng.random() < 0.5:
            holder[other] = value
        else:
            holder[key] = value
    return json.dumps(document, indent=1)


def test_mutated_workflow_either_pins_or_has_an_error():
    others = {"scorers/quality.md": SCORER}
    assert pull_workflow(EVERY_KEY, others).diagnostics == []
    rng, document, states = random.Random(2), yaml.safe_load(EVERY_KEY), set()
    for _ in range(500):
        result = pull_workflow(mutated(rng, document), others)
        states.add(state := result.workflows["w"])
        assert (state == "none") == any(each.severity == "error" for each in result.diagnostics)
        if state == "current":
            assert load_pinned("w", result.pin("w").files).workflows["w"].steps
    assert states == {"current", "none"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
PAST_A_LIMIT = {
    "aliases": (BOMB, "500,000 YAML nodes"),
    "aliased text": (f"a: &a {'x' * 2**20}\nb: [{'*a, ' * 1000}]", "16 MiB"),
    "brackets": ("[" * 2_000_000, "100 levels"),
    "dashes": ("- " * 1_000_000, "100 levels"),
    "aliased depth": (f"a: &a {'[' * 60}{']' * 60}\nb: {'[' * 60}*a{']' * 60}", "100 levels"),
    "expression": (workflow([f"id: a, command: x, if: '{'(' * 2_000_000}'"]), "100 levels"),
    "size": ("#" * (2**21 + 1), "2 MiB"),
    "steps": (workflow([""] * 10_001), "10,000 steps"),
}
CAPPED = """
import resource, sys
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (500 * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (2, 2))
from tests.language.samples import errors
print(*errors(sys.stdin.read()))
"""


@pytest.mark.parametrize(("text", "limit"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_oversized_file_is_rejected_within_two_cpu_seconds_and_500_mib(text, limit):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", CAPPED]
    done = subprocess.run(command, input=text, capture_output=True, text=True, cwd=root, check=True)
    assert limit in done.stdout
