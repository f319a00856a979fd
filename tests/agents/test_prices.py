"""Which price a request gets, and how an attempt's requests add up."""

import json
from decimal import Decimal

import pytest

from runner.agents.meter import cost_of
from runner.agents.prices import Counts
from runner.agents.registry import create
from runner.agents.reported_usage import reported_charge
from runner.agents.tool import PromptJob, PromptUsage
from runner.language.prices import Price
from runner.secrets.masker import Masker

COUNTS = Counts(100, 5, 30, 20)
SONNET = Decimal("0.00062775")  # at $3, $3.75, $0.30 and $15 a million
OURS = {"Claude-Sonnet-4-5": Price(1, 2, 3, 4), "local": Price(0, 0, 0, 0)}
BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
SPELLINGS = [
    "claude-sonnet-4-5",
    "claude-sonnet-4-5-20250929[1m]",
    "claude-sonnet-4-5@20250929",
    "anthropic/claude-sonnet-4-5",
    "our-gateway/claude-sonnet-4-5",
    "google-vertex-anthropic/claude-sonnet-4-5@20250929",
    "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
]
REGIONAL = [
    BEDROCK,
    f"amazon-bedrock/{BEDROCK}",
    f"arn:aws:bedrock:r:1:inference-profile/{BEDROCK}",
]


@pytest.mark.parametrize("model", [*SPELLINGS, *REGIONAL])
def test_a_model_is_found_under_each_providers_name_for_it(model):
    assert cost_of({}, COUNTS, model) == SONNET * Decimal("1.1" if model in REGIONAL else 1)
    assert cost_of(OURS, COUNTS, model) == Decimal("0.00028")


def test_the_projects_price_comes_first_and_then_the_tools_figure():
    assert cost_of(OURS, COUNTS, "local", 0.5) == 0
    assert cost_of(OURS, COUNTS, "claude-haiku-4-5", 0.5) == Decimal("0.5")
    assert cost_of({}, COUNTS, "claude-sonnet-4-5", 0) == SONNET


@pytest.mark.parametrize("model", ["mystery", "sonnet", "google/gemma-3", "a/b.c/", "", None])
def test_a_model_with_no_price_is_not_free(model):
    assert cost_of(OURS, COUNTS, model, 0) is None


def test_a_long_context_costs_more_but_a_sum_of_requests_does_not():
    long = Counts(input=10**6)
    assert cost_of({}, long, "claude-sonnet-4-5") == 6
    assert cost_of({}, long, "claude-sonnet-4-5", is_total=True) == 3


@pytest.mark.parametrize(
    ("result", "tokens", "cost"),
    [
        ({"tokens": 7, "usage": {"cost_usd": 0.25, "model": "local"}}, 7, Decimal("0.25")),
        ({"usage": {"cost_usd": 0}}, None, 0),
        ({"usage": {**COUNTS._asdict(), "model": "claude-haiku-4-5"}}, 125, SONNET / 3),
        ({"usage": {"input": 10.0**6, "output": 0, "other": []}}, 10**6, 1),
        ({"tokens": 7}, 7, None),
        ({"tokens": 7, "usage": {"cache_reads": 3}}, 7, None),
        ({"usage": None}, None, None),
    ],
)
def test_what_a_custom_tool_reports(result, tokens, cost):
    charge = reported_charge(result, OURS, "claude-sonnet-4-5")
    assert (charge.tokens, charge.cost) == (tokens, cost)


@pytest.mark.parametrize(
    "usage",
    [[], {"cost_usd": "$1"}, {"cost_usd": -1}, {"cost_usd": True}, {"input": 1.5}, {"model": 4}],
)
def test_a_malformed_usage_is_named(usage):
    with pytest.raises(ValueError, match=r"`usage(\.\w+)?` is not a"):
        reported_charge({"usage": usage}, {})


class Stream:
    """Claude Code's events, for what the scripted model cannot make it do."""

    def __init__(self, folder, model="claude-sonnet-4-5", prices=None, asked=None):
        self.spent, self.seen = PromptUsage(), []
        job = PromptJob(
            lease={"tool": "claude", "model": asked},
            env={"HOME": str(folder)},
            **dict.fromkeys(("prompt", "read_only", "run", "log", "sessions")),
            **dict.fromkeys(("cwd", "scratch"), folder),
            on_tokens=self.seen.append,
            custom_tools={},
            masker=Masker([]),
            prices=prices or {},
        )
        self.tool = create(job, self.spent, folder)
        self.id = "00000000-0000-4000-8000-000000000000"
        init = {"session_id": self.id, "model": model, "claude_code_version": "1"}
        self.tool.on_event({"type": "system", "subtype": "init", **init})

    def begin(self, name, model="claude-sonnet-4-5", subagent=None, **usage):
        message = {"id": name, "model": model, "usage": {"input_tokens": 1000, **usage}}
        self._send({"type": "message_start", "message": message}, subagent)

    def end(self, subagent=None):
        self._send({"type": "message_delta", "usage": {"output_tokens": 100}}, subagent)

    def result(self, **by_model):
        event = {"type": "result", "subtype": "success", "is_error": False, "result": "Done."}
        self.tool.on_event({**event, "model_usage_since_last_result": by_model})

    @property
    def totals(self):
        return self.spent.tokens, self.spent.usage.get("cost_usd")

    def _send(self, event, subagent):
        self.tool.on_event({"type": "stream_event", "event": event, "parent_tool_use_id": subagent})


def total(inputs, outputs, cost):
    cache = {"cacheCreationInputTokens": 0, "cacheReadInputTokens": 0}
    return {"inputTokens": inputs, "outputTokens": outputs, "costUSD": cost, **cache}


def test_claudes_cache_writes_for_an_hour_cost_more(tmp_path):
    stream = Stream(tmp_path)
    hour = {"ephemeral_1h_input_tokens": 400}
    stream.begin("a", cache_creation_input_tokens=1000, cache_creation=hour)
    stream.end()
    assert stream.totals == (2100, (1000 * 3 + 600 * 3.75 + 400 * 6 + 100 * 15) / 10**6)


def test_claudes_total_replaces_the_estimate_but_not_that_of_a_subagent_at_work(tmp_path):
    stream = Stream(tmp_path)
    stream.begin("a")
    stream.end()
    stream.begin("b", "claude-haiku-4-5", "sub")
    stream.result(main=total(1000, 100, 0.5))
    assert stream.totals == (2100, 0.501)
    stream.end("sub")
    stream.result(haiku=total(1000, 100, 0.25), main=total(2000, 100, 1))  # with a compaction
    assert stream.totals == (4300, 1.75)
    assert stream.seen == sorted(stream.seen)


def test_a_stopped_claudes_last_request_is_added_to_the_total_in_its_session(tmp_path):
    stream = Stream(tmp_path)
    stream.begin("a")
    stream.end()
    stream.begin("b")
    state = {"type": "cost-state", "modelUsage": {"claude-sonnet-4-5": total(1000, 100, 0.5)}}
    (tmp_path / f"{stream.id}.jsonl").write_text(json.dumps(state))
    stream.tool.after_exit()
    assert stream.totals == (2100, 0.503)


@pytest.mark.parametrize(
    ("model", "asked", "cost"),
    [(BEDROCK, None, 0.0033), ("deployment", None, 0.007), ("claude-sonnet-4-5", "sonnet", 0.009)],
)
def test_claude_is_priced_by_the_name_that_was_asked_for(tmp_path, model, asked, cost):
    prices = {"deployment": Price(7, 7, 7, 7), "sonnet": Price(9, 9, 9, 9)}
    stream = Stream(tmp_path, model, prices, asked)
    stream.begin("a", "claude-sonnet-4-5-20250929")
    assert stream.totals == (1000, cost)
