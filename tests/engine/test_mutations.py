"""The comparison with the model fails when one of the engine's rules is broken on purpose.

Each mutation names a seed that catches it. After a change to the generator, find new seeds with
`python -m tests.engine.test_mutations`.
"""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import pytest

from runner.engine import (
    advance,
    allowance,
    controls,
    delivery,
    end_turn,
    leasing,
    limits,
    lineage,
    retry,
    run,
    scope,
    transitions,
)
from runner.engine.matcher import Matcher
from runner.engine.node import Node
from runner.engine.states import Status
from runner.errors import BatonError
from runner.language import confinement
from runner.language.definition import AnswerAction
from runner.language.finally_steps import FINALLY_STEP
from tests.engine import harness
from tests.engine.compare import compare
from tests.engine.test_strict import check_seeds


def always(owner, name, result):
    return patch.object(owner, name, lambda *args, **kwargs: result)


def around(owner, name, wrapper):
    """Replace a function with `wrapper`, which gets the real one as its first argument."""
    real = getattr(owner, name)
    return patch.object(owner, name, lambda *args, **kwargs: wrapper(real, *args, **kwargs))


def without(name, node, call):
    """Call a function while one of the node's facts is unset."""
    with patch.object(node, name, None):
        return call()


def finally_decides(real, run, outcome):
    last = run.root.children["finally"]
    failed = {"status": Status.FAILED, "failure": last.failure}
    real(run, outcome | failed if last.failure else outcome)


def cancel_spares_the_run(real, run, path):
    real(run, path or ("finally" if run.root.pending_outcome else None))


def round_with_finally(real, run, node, number):
    real(run, node, number)
    if last := node.children.get("finally"):
        transitions.start_next_pass(run, last, "")


def retry_spares_finally(real, run, node):
    if not node.is_finally:
        real(run, node)


def reopen_keeps_limit(real, run, node):
    without("ending", node, lambda: real(run, node))


def no_time_after_limit(real, node):
    return real(node) and (1 if node.ending and node.workflow else real(node))


def file_always_opens(real, step, outer, child):
    return real(step, None if child and child.opens_branch else outer, child)


def defaults_win(real, header, definitions):
    header["inputs"] = header["inputs"] | definitions.workflows["main"].input_defaults
    return real(header, definitions)


def own_leases_only(real, run, profile, stopping):
    has_room = len(leasing.leases_of(run, profile.identity)) < (profile.max_leases or 0)
    return real(run, profile._replace(max_leases=None) if has_room else profile, stopping)


def outputs_without_finally(node):
    return None if node.is_finally else node.outputs


def failure_of_any_stop(node):
    return node.failure


MUTATIONS = {
    "finally starts at once": always(advance, "waits_for_the_rest", False),
    "finally is cut with the rest": always(transitions, "waits_for_the_rest", False),
    "finally awaits no report": around(
        advance, "_awaits_final_report", lambda real, run, n: not n.is_finally and real(run, n)
    ),
    "finally is in each round": around(advance, "next_round", round_with_finally),
    "finally has the run's timeout": around(
        limits, "timeout_of", lambda real, n: without("pending_outcome", n, partial(real, n))
    ),
    "finally has the run's budget": around(
        limits, "budget_of", lambda real, r, n: without("pending_outcome", n, partial(real, r, n))
    ),
    "finally has an hour": patch.dict(FINALLY_STEP, timeout=3600),
    "finally leaves the checkout": patch.dict(FINALLY_STEP, workspace="read-only"),
    "finally decides the outcome": around(transitions, "finish_run", finally_decides),
    "finally gives no outputs": patch.dict(scope._FIELDS, outputs=outputs_without_finally),
    "a cancel spares the run": around(controls, "cancel", cancel_spares_the_run),
    "a retry need not wait": always(retry, "is_tearing_down", False),
    "finally runs only once": around(retry, "_start_over", retry_spares_finally),
    "its retry succeeds the run": always(
        retry, "outcome_of", {"status": Status.SUCCEEDED, "failure": None, "timed_out": False}
    ),
    "a shared limit fails": always(allowance, "use_up", False),
    "it ends no turn": around(
        end_turn, "begin", lambda real, run, n, limit: n.step.ends_turn and real(run, n, limit)
    ),
    "it skips nothing": always(transitions, "skip_unbegun", None),
    "it skips a running command": around(
        allowance, "_has_begun", lambda real, r, n: n.step.action.kind != "command" and real(r, n)
    ),
    "it skips an approval": always(allowance, "skips_approval", False),
    "it needs no end_turn": always(allowance, "_cannot_finish", False),
    "loops go on after it": patch.object(Node, "is_past_allowance", False),
    "no time is left after it": around(limits, "timeout_of", no_time_after_limit),
    "it lifts a prompt's limits": always(end_turn, "unwanted_limit", None),
    "it hides inner timeouts": always(limits, "_has_allowance_left", False),
    "a retry keeps it": around(retry, "_reopen", reopen_keeps_limit),
    "defaults override a start": around(controls, "start", defaults_win),
    "defaults override a call": around(
        scope.NodeScope, "inputs_for_call", lambda real, s: real(s) | s._node.flow.input_defaults
    ),
    "max_parallel reads no input": around(
        advance, "_max_parallel", lambda real, run, node: node.step.for_each.max_parallel
    ),
    "a cancel is a failure": patch.dict(scope._FIELDS, failure=failure_of_any_stop),
    "pr is always null": patch.dict(scope._FIELDS, pr=lambda node: None),
    "max_leases is per driver": around(leasing, "take", own_leases_only),
    "the run's branch is misnamed": patch.object(run, "RUN_BRANCH", "run"),
    "a called file opens nothing": around(
        run, "step_mode", lambda real, step, outer, child: real(step, outer, None)
    ),
    "a called file always opens": around(run, "step_mode", file_always_opens),
    "an inner step delivers nothing": always(transitions, "mark_delivery", None),
    "it delivers the latest tip": around(
        leasing, "delivery_of", lambda real, run, n: real(run, n) | {"commit": n.branch_node.tip}
    ),
    "deliveries take no turns": always(leasing, "shares_branch", False),
    "each delivery opens a request": around(
        delivery, "kind_for", lambda real, run, n: delivery.delivery_kind(run, n.step)
    ),
    "an overtaken one delivers": always(leasing, "overtaken_by", None),
    "a later request ignores it": around(
        delivery,
        "ancestors",
        lambda real, run, n: (a for a in real(run, n) if a.branch_node in (a, n.branch_node)),
    ),
    "an answer writes": patch.object(AnswerAction, "writes_by_default", True),
    "an answer merges work": always(lineage, "sees_incoming_work", True),
    "an answer takes turns": around(
        leasing,
        "_branch_to_wait_for",
        lambda real, n: n.parent.branch_node if n.step.reads_base else real(n),
    ),
}
SEEDS = {
    "finally starts at once": 1,
    "finally is cut with the rest": 14,
    "finally awaits no report": 57,
    "finally is in each round": 11,
    "finally has the run's timeout": 57,
    "finally has the run's budget": 14,
    "finally has an hour": 221,
    "finally leaves the checkout": 1,
    "finally decides the outcome": 1,
    "finally gives no outputs": 1,
    "a cancel spares the run": 54,
    "a retry need not wait": 34,
    "finally runs only once": 7,
    "its retry succeeds the run": 179,
    "a shared limit fails": 9,
    "it ends no turn": 8,
    "it skips nothing": 9,
    "it skips a running command": 9,
    "it skips an approval": 29,
    "it needs no end_turn": 377,
    "loops go on after it": 64,
    "no time is left after it": 249,
    "it lifts a prompt's limits": 141,
    "it hides inner timeouts": 112,
    "a retry keeps it": 12,
    "defaults override a start": 5,
    "defaults override a call": 64,
    "max_parallel reads no input": 16,
    "a cancel is a failure": 359,
    "pr is always null": 442,
    "max_leases is per driver": 75,
    "the run's branch is misnamed": 4,
    "a called file opens nothing": 29,
    "a called file always opens": 41,
    "an inner step delivers nothing": 41,
    "it delivers the latest tip": 140,
    "deliveries take no turns": 49,
    "each delivery opens a request": 164,
    "an overtaken one delivers": 641,
    "a later request ignores it": 140,
    "an answer writes": 197,
    "an answer merges work": 37,
    "an answer takes turns": 1024,
}
OF_REQUIRES = {
    "network is loosened": around(confinement, "_within", lambda real, wanted, limit: wanted),
    "isolation is loosened": around(
        confinement.Confined,
        "inside",
        lambda real, outer, level: real(outer._replace(strict_isolation="none"), level),
    ),
    "best effort waives it": always(Matcher, "strict_gaps", ()),
    "any driver is a host": around(
        Matcher, "placement_gaps", lambda real, m: (gap for gap in real(m) if gap[0] != "host")
    ),
}


@contextmanager
def broken(mutation):
    harness._compiled.cache_clear()  # some mutations change how a file is compiled
    try:
        with mutation:
            yield
    finally:
        harness._compiled.cache_clear()


def is_caught(name, seed):
    try:
        with broken(MUTATIONS[name]):
            compare(1, seed, extras=True)
    except (AssertionError, BatonError):
        return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("name", MUTATIONS)
def test_the_comparison_detects_a_broken_rule(name):
    compare(1, SEEDS[name], extras=True)
    assert is_caught(name, SEEDS[name])


@pytest.mark.parametrize("name", OF_REQUIRES)
def test_the_property_detects_a_broken_requirement(name):
    with broken(OF_REQUIRES[name]), pytest.raises(AssertionError):
        check_seeds(range(150))


if __name__ == "__main__":
    for name in MUTATIONS:
        seed = next((seed for seed in range(3000) if is_caught(name, seed)), None)
        print(f'    "{name}": {seed},', flush=True)
