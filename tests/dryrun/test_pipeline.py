"""`run --dry-run --pipeline` shows which job takes which step, and finds what would fail in CI."""

import json
import shutil
from textwrap import dedent

import pytest
import yaml

from runner.cli.pipeline_inputs import declare
from runner.dryrun.pipeline import github as on_github
from runner.dryrun.pipeline import gitlab as on_gitlab
from runner.dryrun.pipeline.rounds import check_run_lookup, first_round
from runner.dryrun.pipeline.yaml_file import read_documents
from runner.errors import BatonError
from tests.packaging.pipeline_files import (
    ACTION,
    EXAMPLE_PIPELINES,
    EXAMPLE_WORKFLOWS,
    TEMPLATE_INPUTS,
)
from tests.rigs import repos
from tests.rigs.baton import workflow
from tests.rigs.forked import Forked
from tests.rigs.tools import ROOT

COMPONENT = "$CI_SERVER_FQDN/GROUP/baton/baton@2"
SHIP = """
    steps:
      - { id: build, workspace: new, command: x }
      - { id: sign, needs: build, workspace: checkout, command: x, requires: { env: [KEY] } }
"""
GATED = """
    steps:
      - { id: plan, command: x }
      - { id: go, needs: plan, approve: { message: Go, required: true } }
      - { id: ship, needs: go, command: x }
"""
FAN = """
    inputs: { names: [string] }
    steps:
      - { id: each, for_each: inputs.names, workspace: new, deliver: pr, command: x }
      - { id: sum, needs: each, workspace: checkout, command: x }
"""
START = {"workflow": "flow", "handoff": True}


def github(on="push", **jobs):
    """Return a GitHub workflow. Each job is a dict of its inputs and keywords such as `needs`."""
    written = {}
    for name, inputs in jobs.items():
        inputs = dict(inputs)
        keywords = ("needs", "if", "strategy", "permissions", "environment")
        own = {k: inputs.pop(k) for k in keywords if k in inputs}
        passed = dict.fromkeys(("ANTHROPIC_API_KEY", "KEY"), "${{ secrets.X }}")
        step = {"uses": "OWNER/baton@v2", "with": inputs, "env": inputs.pop("ENV", passed)}
        written[name] = {"runs-on": "ubuntu-latest", **own, "steps": [step]}
    return yaml.safe_dump({"on": on, "jobs": written}, sort_keys=False)


def gitlab(**jobs):
    includes = [{"component": COMPONENT, "inputs": {"job": n, **i}} for n, i in jobs.items()]
    return yaml.safe_dump({"include": includes}, sort_keys=False)


class Plan:
    def __init__(self, done):
        self.status, self.data = done.status, done.data
        self.took = [(job["name"], job["took"]) for job in self.data["jobs"]]
        self.findings = [(each["code"], each["field"]) for each in self.data["diagnostics"]]
        self.codes = [code for code, _ in self.findings]
        self.messages = "\n".join(each["message"] for each in self.data["diagnostics"])
        errors = [each for each in self.data["diagnostics"] if each["severity"] == "error"]
        assert self.status == (1 if errors else 0)


@pytest.fixture
def plan(baton):
    def play(body, pipeline, *arguments, files=None):
        repos.write(baton.repo, workflow(body) | {"ci.yml": dedent(pipeline)} | (files or {}))
        return Plan(baton.run("--dry-run", "--pipeline", "ci.yml", *arguments))

    return play


AWAITS_A_PERSON = {github: {"environment": "release"}, gitlab: {"when": "manual"}}
both = pytest.mark.parametrize("forge", [github, gitlab])


@pytest.mark.parametrize(
    "file", EXAMPLE_WORKFLOWS + EXAMPLE_PIPELINES, ids=lambda file: str(file.relative_to(ROOT))
)
def test_every_example_fits_its_pipeline(file, tmp_path):
    example = ROOT.joinpath(*file.relative_to(ROOT).parts[:2])
    baton = Forked(shutil.copytree(example, tmp_path / "repo"))
    plans = [
        Plan(baton("run", name.stem, "--json", "--dry-run", "--pipeline", file))
        for name in example.glob(".baton/workflows/*")
    ]
    started = [each for each in plans if each.codes != ["not_started"]]
    assert started
    for each in started:
        assert (each.findings, each.data["status"]) == ([], "succeeded"), each.messages
        assert any(took for _, took in each.took)


@both
def test_each_step_goes_to_the_first_job_that_declares_what_it_needs(plan, forge):
    played = plan(SHIP, forge(two={"needs": ["one"], "env": "KEY"}, one=START))
    assert played.took == [("one", ["build"]), ("two", ["sign"])]
    assert [step["job"] for step in played.data["steps"]] == ["one", "two"]
    assert played.findings == []


@pytest.mark.parametrize(
    ("step", "inputs", "hint"),
    [
        ("command: x, requires: {env: [KEY]}", {}, "add KEY to its `env`"),
        ("command: x, requires: {labels: [gpu]}", {"labels": "cpu"}, "add gpu to its `labels`"),
        ("command: x, workspace: new", {"setup": False}, "drop its `setup: false`"),
        ("command: x, workspace: new, deliver: pr", {"push": False}, "drop its `push: false`"),
        ("prompt: x, workspace: new", {}, "add claude to its `install`"),
        ("prompt: x, workspace: new, agent: codex", {"install": "claude"}, "add codex to"),
        ("command: x", {"only": "a"}, "widen its `only`"),
    ],
)
@pytest.mark.parametrize("when", ["always()", "steps.a.outcome == 'failed'"])
def test_a_missing_capability_is_reported_even_for_a_skipped_step(plan, step, inputs, hint, when):
    body = f"""
        setup: {{ command: x }}
        steps: [{{id: a, command: x}}, {{id: b, needs: a, if: "{when}", {step}}}]
    """
    played = plan(body, github(one=START | inputs))
    assert played.findings == [("no_job", "jobs.one")]
    assert hint in played.messages


def test_a_missing_secret_is_reported_inside_a_workflow_that_is_never_expanded(plan):
    body = """
        steps:
          - { id: a, command: x }
          - id: mend
            needs: a
            if: steps.a.outcome == 'failed'
            workflow: { steps: [{ id: b, command: x, requires: { env: [KEY] } }] }
    """
    assert "env.KEY, which no job declares" in plan(body, gitlab(one=START)).messages


def test_a_job_that_could_take_a_step_but_comes_too_early_is_named(plan):
    played = plan(SHIP, github(one=START | {"env": "KEY", "only": "sign"}, two={"needs": "one"}))
    assert played.findings == [("no_job", "jobs.one"), ("unfinished_job", "jobs.two")]
    assert "ends before that is ready" in played.messages


@both
def test_a_job_that_stops_at_a_held_step_needs_handoff_even_with_park(plan, forge):
    later = {"needs": ["one"], "env": "KEY"}
    played = plan(SHIP, forge(one={"workflow": "flow", "park": True}, two=later))
    assert played.codes == ["unfinished_job"]
    assert "Missing: env.KEY. Set `handoff`" in played.messages


@both
def test_a_job_that_stops_at_a_gate_needs_park(plan, forge):
    assert "an answer at go. Set `park`" in plan(GATED, forge(one={"workflow": "flow"})).messages
    parked = plan(GATED, forge(one={"workflow": "flow", "park": True}))
    assert (parked.findings, parked.data["steps"][-1]["job"]) == ([], "(a later pipeline)")


def test_a_secret_that_a_github_job_names_must_also_be_passed_to_it(plan):
    pipeline = github(one={"workflow": "flow", "env": "KEY", "ENV": {}})
    assert plan(SHIP, pipeline).findings == [("key_not_passed", "jobs.one.steps[0].with.env")]
    assert plan(SHIP, pipeline + "env: {KEY: '${{ secrets.KEY }}'}").findings == []
    variables = {".baton/env/env.yaml": "variables: [{key: KEY, value: public}]"}
    assert plan(SHIP, pipeline, files=variables).findings == []


def test_a_missing_permission_or_agent_secret_is_a_warning(plan):
    body = "steps: [{id: a, workspace: new, deliver: pr, prompt: x}]"
    job = START | {"install": "claude", "ENV": {}, "permissions": {"contents": "write"}}
    played = plan(body, github(one=job))
    assert (played.status, played.codes) == (
        0,
        ["no_agent_key", "no_permission", "agent_can_write"],
    )
    assert "`pull-requests: write`" in played.messages
    assert (
        "no_permission" not in plan(body, github(one=job | {"token": "${{ secrets.PAT }}"})).codes
    )


def test_a_last_job_that_does_not_push_is_a_warning(plan):
    assert plan(SHIP, gitlab(one=START | {"env": "KEY", "push": False})).codes == ["never_pushed"]


@both
def test_a_job_answers_a_gate_and_an_invalid_answer_is_refused(plan, forge):
    answer = {"needs": ["one"], "respond": "go=yes"} | AWAITS_A_PERSON[forge]
    played = plan(GATED, forge(one=START, two=answer))
    assert played.findings == []
    assert played.took == [("one", ["plan"]), ("two", ["the answer at go", "ship"])]
    for wrong in ("og=yes", "go=maybe", "plan=yes"):
        jobs = forge(one=START, two=answer | {"respond": wrong, "park": True})
        assert plan(GATED, jobs).codes == ["order_refused"]


@both
def test_a_required_answer_from_a_job_that_cannot_push_must_be_confirmed(plan, forge):
    answer = {"needs": ["one"], "respond": "go=yes"} | AWAITS_A_PERSON[forge]
    unrecorded = {"one": START, "two": answer | {"push": False}}
    assert plan(GATED, forge(**unrecorded, last={"needs": ["two"]})).codes == ["unconfirmed_answer"]
    assert plan(GATED, forge(**unrecorded, last=answer | {"needs": ["two"]})).findings == []


@both
def test_a_required_gate_takes_no_answer_from_a_job_that_awaits_nobody(plan, forge):
    jobs = forge(one=START, two={"needs": ["one"], "respond": "go=yes"})
    played = plan(GATED, jobs)
    assert played.codes == ["order_refused"] and "starting it is no answer" in played.messages
    assert plan(GATED.replace("required: true", "required: false"), jobs).findings == []


def test_a_github_job_that_answers_needs_to_read_actions(plan):
    answer = {"needs": "one", "respond": "go=yes", "environment": "release"}
    played = plan(GATED, github(one=START, two=answer | {"permissions": {"contents": "write"}}))
    assert played.codes == ["no_permission"] and "`actions: read`" in played.messages


def test_a_gate_is_answered_in_a_later_pipeline_of_this_file_or_another(plan):
    start = {"workflow": "flow", "park": True}
    commented = github(
        ["issues", "issue_comment"],
        answer={"if": "github.event_name == 'issue_comment'"},
        one=start | {"if": "${{ github.event_name != 'issue_comment' && (a || b) }}"},
    )
    expected = [("one", ["plan"]), ("answer", ["the answer at go", "ship"])]
    assert plan(GATED, commented).took == expected
    dispatched = github(answer={"run": "${{ inputs.run }}", "respond": "go=${{ inputs.choice }}"})
    played = plan(GATED, github(one=start), "--pipeline=b.yml", files={"b.yml": dispatched})
    assert (played.took, [job["pipeline"] for job in played.data["jobs"]]) == (expected, [1, 2])
    alone = plan(GATED, dispatched)
    assert (alone.took, alone.data["steps"][0]["job"]) == (expected[1:], "(an earlier pipeline)")
    by_id = {"stage": "deploy", "run": "$RUN", "respond": "$ANSWER", "expand-variables": True}
    assert plan(GATED, gitlab(one=start, answer=by_id)).took == expected


def test_a_later_pipeline_resumes_a_held_step_only_if_it_can_take_it(plan):
    later = {"run": "${{ inputs.run }}"}
    played = plan(SHIP, github(one=START, two=later | {"env": "KEY"}))
    assert (played.took[-1], played.findings) == (("two", ["sign"]), [])
    assert plan(SHIP, github(one=START, two=later)).findings == [("no_job", "jobs.one")]


def test_shards_split_the_items_and_the_next_job_takes_the_rest(plan):
    start = {"workflow": "flow", "inputs": "names: [a, b, c]", "scatter": True}
    shard, last = {"needs": ["one"], "push": False}, {"needs": ["part"]}
    deliveries = [f"the delivery of each[{index}]" for index in range(3)]
    assert plan(FAN, gitlab(one=start, part=shard | {"parallel": 2}, last=last)).took == [
        ("one", []),
        ("part 1/2", ["each[0]", "each[2]"]),
        ("part 2/2", ["each[1]"]),
        ("last", [*deliveries, "sum"]),
    ]
    matrix = {"matrix": {"n": [1, 2], "exclude": [{"n": 2}], "include": [{"n": 3}]}}
    part = {"needs": "one", "strategy": matrix, "shard": "${{ matrix.n }}/3"}
    took = dict(plan(FAN, github(one=start, part=part, last=last)).took)
    assert took["part (3)"] == ["each[2]", deliveries[2]]
    assert took["last"] == ["each[1]", deliveries[1], "sum"]
    assert "no job is left to take each[1]" in plan(FAN, github(one=start, part=part)).messages
    unscattered = github(one=start | {"scatter": False, "handoff": True, "only": "x"}, part=part)
    assert "order_refused" in plan(FAN, unscattered).codes


def test_an_input_that_is_not_literal_is_named_with_what_is_assumed(plan):
    played = plan(SHIP, github(one={"workflow": "flow", "env": "${{ vars.KEYS }}"}))
    assert played.took == [("one", ["build", "sign"])]
    unsure = {"input": "env", "written": "${{ vars.KEYS }}", "assumed": "every key"}
    assert played.data["jobs"][0]["not_literal"] == [unsure]


def test_a_gitlab_variable_in_an_input_without_expand_variables_is_a_warning(plan):
    assert plan(FAN, gitlab(one=START | {"input": "names=[$NAME]"})).codes == ["not_expanded"]


@pytest.mark.parametrize(
    ("inputs", "code", "words"),
    [
        ({"handof": True}, "unknown_input", 'did you mean "handoff"'),
        ({"push": "no"}, "invalid_input", "true or false"),
        ({"max-duration": "soon"}, "invalid_input", "soon"),
        ({"install": "cloude"}, "invalid_input", 'did you mean "claude"'),
        ({"inputs": ""}, "invalid_input", '"names" is missing'),
        ({"inputs": "name: ${{ a.b }}"}, "invalid_input", '"name" is not an input'),
        ({"inputs": {"names": []}}, "invalid_input", "only text"),
        ({"workflow": "other"}, "not_started", "its jobs start other"),
    ],
)
def test_a_mistake_in_a_jobs_inputs_is_found(plan, inputs, code, words):
    played = plan(FAN, github(one={"workflow": "flow", "inputs": "${{ vars.ALL }}"} | inputs))
    assert played.codes == [code]
    assert words in played.messages


def input_errors(text, folder):
    found = []
    _, top = read_documents(text, "ci.yml", found)
    for job in (on_gitlab if "include:" in text else on_github).read_jobs(top, folder):
        declare(job)
    return [each.message for each in found if each.code == "unknown_input"]


@pytest.mark.parametrize(
    ("forge", "names"), [(github, ACTION["inputs"]), (gitlab, TEMPLATE_INPUTS)]
)
def test_each_input_of_a_wrapper_is_known_and_is_suggested_for_a_typo(forge, names, tmp_path):
    for name in names:
        assert input_errors(forge(one={name: "test"}), tmp_path) == []
        typo = name.replace("-", "_") if "-" in name else f"{name}_"
        [message] = input_errors(forge(one={typo: "test"}), tmp_path)
        assert f'did you mean "{name}"' in message


@pytest.mark.parametrize(
    ("forge", "name", "words"),
    [
        (github, "timeout", "on gitlab, but not on github"),
        (github, "expand-variables", "on gitlab, but not on github"),
        (gitlab, "sandbox", "on github, but not on gitlab"),
        (gitlab, "variant", "on github, but not on gitlab"),
        (github, "state", "the job sets itself"),
        (gitlab, "min-format", "the job sets itself"),
        (github, "imagee", "remove it"),
        (gitlab, "sandboxx", "remove it"),
    ],
)
def test_an_input_that_this_forges_wrapper_lacks_is_unknown(forge, name, words, tmp_path):
    [message] = input_errors(forge(one={name: "1"}), tmp_path)
    assert words in message


def test_a_gitlab_variable_may_set_any_option_but_no_job_keyword(tmp_path):
    variables = "{BATON_INPUT_MIN_FORMAT: '1', BATON_INPUT_TOKEN: $T, BATON_INPUT_TIMEOUT: 5m}"
    errors = input_errors(gitlab(one={}) + f"one: {{variables: {variables}}}", tmp_path)
    assert errors == ["is not read from a variable; give it as the input `timeout`"]


@both
def test_a_job_follows_only_the_run_with_its_key(plan, forge):
    own = START | {"env": "KEY", "key": "a"}
    other = {"needs": ["one"], "workflow": "other"}
    assert plan(SHIP, forge(one=own, two=other | {"key": "b"})).data["not_played"] == ["two"]
    assert "its own `key`" in plan(SHIP, forge(one=own, two=other | {"key": "a"})).messages
    assert plan(SHIP, forge(one=own, two={"needs": ["one"]})).codes == ["no_run"]
    astray = forge(one=own, two={"key": "a", "needs": ["ome"]})
    assert sorted(plan(SHIP, astray).codes) == ["no_run", "unknown_job"]


def test_github_jobs_are_followed_through_other_jobs_and_within_one(plan):
    pipeline = """
        on: push
        env: { KEY: "${{ secrets.KEY }}", FLOW: flow }
        jobs:
          one: { steps: [{ uses: ./, with: { workflow: "${{ env.FLOW }}", handoff: True } }] }
          between: { needs: one, uses: ./.github/workflows/other.yml }
          two:
            needs: [between]
            steps: [{ uses: a/baton@v2, with: { handoff: true } }, { uses: ./, with: { env: KEY } }]
    """
    played = plan(SHIP, pipeline)
    assert played.took == [("one", ["build"]), ("two, step 1", []), ("two, step 2", ["sign"])]
    assert played.findings == [("not_followed", "jobs.between.uses")]


def test_gitlab_jobs_come_from_every_kind_of_include_and_run_by_stage(plan):
    pipeline = """
        spec:
          inputs: { keys: { default: KEY } }
        ---
        stages: [first, second, third, fourth]
        include:
          - remote: https://example.invalid/baton/v1/templates/baton.yml
            inputs: { job: last, stage: fourth }
          - { local: /ci/*.yml, inputs: { name: signer, keys: "$[[ inputs.keys ]]" } }
          - project: tools/baton
            file: [/templates/baton.yml]
            inputs: { job: one, stage: first, workflow: flow, handoff: true }
          - template: Security/SAST.gitlab-ci.yml
        .late: { stage: third }
        signer: { extends: .late, before_script: [!reference [.late, stage]] }
        again: { extends: last, stage: second, variables: { BATON_INPUT_HANDOFF: "true" } }
    """
    inner = """
        spec: { inputs: { name: {}, keys: {} } }
        ---
        include:
          local: vendor/copy.yml
          inputs: { job: "$[[ inputs.name ]]", env: "$[[ inputs.keys ]]" }
    """
    template = (ROOT / "templates/baton.yml").read_text()
    played = plan(SHIP, pipeline, files={"ci/a.yml": dedent(inner), "vendor/copy.yml": template})
    assert played.took == [("one", ["build"]), ("again", []), ("signer", ["sign"]), ("last", [])]
    assert played.findings == []


@pytest.mark.parametrize(
    ("pipeline", "words"),
    [
        (None, "There is no pipeline file ci.yml"),
        ("jobs:\n\tone: {}", "ci.yml:2: this line is indented with a tab"),
        ("- a list", "no GitHub workflow or GitLab pipeline"),
        ("include: ci.yml", "includes, or a circle"),
        ("include: gone.yml", "There is no pipeline file gone.yml"),
        ("a: {extends: a}", "a circle"),
        (github(a={"needs": "b"}, b={"needs": "a"}), "wait for each other"),
        (gitlab(one=START) + "stages: [build]", "stage test, which `stages` lacks"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused_with_the_cause(baton, pipeline, words):
    repos.write(baton.repo, workflow(SHIP) | ({"ci.yml": pipeline} if pipeline else {}))
    assert words in baton.run("--dry-run", "--pipeline=ci.yml").error["message"]


def test_the_plan_names_jobs_and_line_numbers_in_a_file_with_a_bom_and_crlf(baton):
    pipeline = "# 流水线\n" + github(one=START, two={"needs": "one", "only": "${{ vars.ONLY }}"})
    repos.write(baton.repo, workflow(SHIP) | {"ci.yml": "\ufeff" + pipeline.replace("\n", "\r\n")})
    done = baton("run", "flow", "--dry-run", "--pipeline", "ci.yml")
    line = pipeline.splitlines().index("  two:") + 5
    assert done.status == 1
    assert "build\n  job:       one\n" in done.out
    assert "  one: build; hands off\n  two: no step; FAILS" in done.out
    assert "only is not literal (`${{ vars.ONLY }}`); assumed: every step" in done.out
    assert f"ci.yml:{line}: jobs.two: no job can take sign." in done.out


def test_pipeline_values_of_the_wrong_type_give_no_traceback(baton):
    """Replace each value of a pipeline in turn with values of other types."""

    def variants(value):
        yield from (None, "x", [], [[{}]], {"a": [None]}, [{"a": []}])
        for key, each in enumerate(value) if isinstance(value, list) else _items(value):
            for changed in variants(each):
                copy = value.copy()
                copy[key] = changed
                yield copy

    matrix = {"matrix": {"n": [{"a": 1}], "include": [{"n": 2}], "exclude": [{"n": 3}]}}
    samples = {
        on_github: github(a=START, b={"needs": ["a"], "strategy": matrix, "ENV": {}}),
        on_gitlab: gitlab(a=START | {"parallel": 2})
        + "stages: [test]\nb: {extends: [a], needs: [{job: a}], variables: {BATON_INPUT_KEY: k}}",
    }
    read = 0
    for reader, sample in samples.items():
        for variant in variants(yaml.safe_load(sample)):
            try:
                _, top = read_documents(json.dumps(variant), "ci.yml", [])
                jobs = reader.read_jobs(top, baton.repo)
            except BatonError:
                continue
            files = [[declare(job._replace(inputs={}))._replace(job=job) for job in jobs]]
            check_run_lookup(files)
            read += bool(first_round(files, "flow"))
    assert read > 100


def _items(value):
    return value.items() if isinstance(value, dict) else ()
