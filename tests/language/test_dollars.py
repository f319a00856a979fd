"""Amounts of money as people write them, in `budget` and `prices`."""

import re

import pytest

from runner.agents import registry
from runner.engine.limits import budget_of
from runner.errors import BatonError
from runner.language.folder import folder_of
from runner.language.prices import Price
from runner.language.pull import pull
from runner.views.cost import budget_text
from tests.engine.harness import start_run
from tests.rigs.baton import Baton

HEAD = "schemaVersion: v1alpha1\nname: main\ndescription: A test.\nsteps: [{id: a, prompt: x}]\n"


def pin(rest, config=""):
    files = folder_of({"workflows/main.yaml": HEAD + rest, "config.yaml": config})
    return pull(files, {}, built_in_tools=registry.TOOLS).pin("main")


@pytest.mark.parametrize(
    ("text", "usd"), [("5", 5), ("$5", 5), ("'5.00'", 5), ("$ .50", 0.5), ("1e-3", 0.001)]
)
def test_an_amount_may_have_a_dollar_sign_or_quotes(text, usd):
    assert pin(f"budget: {{usd: {text}}}").workflows["main"].budget == (None, usd)


@pytest.mark.parametrize(
    ("budget", "words"),
    [
        ("\n  usd: 0,50", "no commas"),
        ("{usd: 1,50}", "a comma ends a value"),
        ("{usd: €5}", "an amount of dollars"),
        ("{usd: true}", "an amount of dollars"),
        ("{usd: 0}", "more than 0"),
        ("{}", "`tokens`, `usd` or both"),
        ("5", "keys among tokens, usd"),
    ],
)
def test_an_unclear_budget_is_refused(budget, words):
    with pytest.raises(BatonError, match=words):
        pin(f"budget: {budget}")


def test_cached_tokens_cost_as_much_as_input_unless_they_have_a_price():
    config = "prices: {a/b: {input: $2, output: 8, cache_reads: 0}}"
    assert pin("", config).config.prices == {"a/b": Price(2, 2, 0, 8)}


def test_a_dry_run_shows_a_budget_as_it_was_written():
    run = start_run("{budget: {usd: 1000.125, tokens: 5000}, steps: [{id: a, prompt: x}]}")
    assert budget_text(budget_of(run, run.root)) == "5,000 tokens and $1,000.125"


def test_check_and_the_dry_run_warn_of_each_model_that_a_dollar_budget_would_refuse(tmp_path):
    body = """
        defaults: {model: by-default-1}
        steps:
          - {id: free, needs: [], prompt: x, model: no-budget-1, budget: {tokens: 9}}
          - id: outer
            needs: []
            budget: {usd: 1}
            workflow:
              steps:
                - {id: a, needs: [], prompt: x, fallback: [{tool: codex, model: strong}]}
                - {id: listed, needs: [], prompt: x, model: claude-sonnet-4-5}
                - {id: priced, needs: [], prompt: x, model: ours-1}
                - {id: alias, needs: [], prompt: x, tool: gemini, model: flash-lite}
                - {id: catalogue, needs: [], prompt: x, tool: opencode, model: acme/large-1}
    """
    files = {
        ".baton/config.yaml": "{tools: {default: claude}, prices: {ours-1: {input: 0, output: 0}}}",
        ".baton/models/aliases.yaml": "aliases: {strong: {codex: by-alias-1}}",
    }
    baton = Baton.with_workflow(tmp_path, body, files)
    for done in baton("check"), baton("run", "flow", "--dry-run"):
        warned = re.findall(
            r'prices: (\S+) has no known price, so the step "a"', done.out + done.err
        )
        assert (done.status, sorted(warned)) == (0, ["by-alias-1", "by-default-1"]), done
        assert (done.out + done.err).count("no known price") == 2
