"""The table of job inputs. Keep its imports cheap, because `--help` loads it.

It defines the options of `baton ci`, the BATON_INPUT_* variables, each forge's wrapper, the
reference page and what the pipeline linter accepts. To add an input, add a row and run
`make generate`. Its value is then an attribute of `JobConfig`.
"""

from argparse import SUPPRESS
from pathlib import Path
from typing import Any

from runner.agents.registry import TOOLS
from runner.ci import input_types as types
from runner.ci.input_types import JobInput

_TOOLS = list(TOOLS)
_MASKED = {"gitlab": "Name a masked variable, as $NAME."}
_GITLAB_RULE = '$CI_COMMIT_REF_NAME !~ /^baton\\// && $CI_PIPELINE_SOURCE != "merge_request_event"'


def _wrapper_only(forge: str, description: str, default: object, **more: Any) -> JobInput[None]:
    """Define an input that only one forge's wrapper uses, and that is not an option."""
    more = {"exported": False} | more
    return JobInput(description, default=default, group=None, forges=(forge,), **more)


# fmt: off
class JobInputs:
    """Each attribute is a row of the table. On an instance, it is that input's value."""

    workflow = JobInput[str | None](
        "The workflow to start, or to resume if this pipeline has its run. Empty only resumes.",
        group=None, assumed="this workflow",
    )
    role = JobInput[str | None](
        "This job's part in a generated pipeline: start, work, publish, commands or events.",
        "`baton sync` sets it, and it decides `push`, `comment`, `handoff` and `park`. See "
        "[triggers](triggers.md#roles).",
        metavar="ROLE", parse=types.role, assumed="none",
    )
    wake = JobInput[bool](
        "Go on with the parked runs that can: those of the event's thread, or else all.",
        "It starts no run. See [waking](triggers.md#waking).", default=False, assumed="false",
    )
    inputs = JobInput[str | None](
        "The workflow's inputs, as YAML or JSON.", "`@FILE` reads them from a file.",
        group="starting", metavar="JSON|@FILE", expand="optional", assumed="unknown values",
    )
    input = JobInput[list[str]](
        "More inputs, one NAME=VALUE a line, each read by its declared type.",
        group="starting", metavar="NAME=VALUE", repeatable=True, help="one input",
        expand="optional", assumed="unknown values",
    )
    last_valid = JobInput[bool](
        "Start from the last valid version of a workflow whose file is invalid.",
        default=False, group="starting",
    )
    env = JobInput[list[str]](
        "The names of the secrets that this job provides, with commas between them.",
        "One that is named but empty fails the step with `missing_env`.",
        default="", metavar="A,B", parse=types.words, assumed="every key",
    )
    labels = JobInput[list[str]](
        "The labels of this job or machine, with commas between them.",
        default="", group="driving", metavar="A,B", parse=types.words, assumed="every label",
    )
    install = JobInput[list[str]](
        f"Agent CLIs to install at their tested versions, such as {_TOOLS[0]},{_TOOLS[1]}.",
        f"Any of `{'`, `'.join(_TOOLS[:-1])}` and `{_TOOLS[-1]}`, for Baton's steps only. "
        + " ".join(spec.install_note for spec in TOOLS.values() if spec.install_note),
        default="", metavar="TOOLS", parse=types.words, assumed="every tool",
    )
    tools = JobInput[dict[str, str]](
        f"Which agent tool each name stands for, such as default={_TOOLS[0]},review={_TOOLS[1]}.",
        default="", group="driving", metavar="NAME=TOOL,…", parse=types.tool_names,
        assumed="every tool",
    )
    only = JobInput[list[str] | None](
        "Take only the steps whose paths match these globs.",
        "The job still pushes and delivers, and runs `finally`. A glob that matches nothing, such "
        "as `none`, makes a job that runs no step.",
        group="driving", metavar="GLOBS", parse=types.words, assumed="every step",
    )
    assets = JobInput[str | None](
        "A folder of team assets for agents, copied into every worktree.",
        group="driving", metavar="DIR",
    )
    cache_dir = JobInput[Path | None](
        "A folder for the caches of `setup.cache`, which your pipeline keeps between jobs.",
        "See [caches](caches.md#between-ci-jobs).",
        metavar="DIR", parse=types.optional_path,
    )
    respond = JobInput[tuple[str, str] | None](
        "Answer a gate first, as STEP=CHOICE.",
        metavar="STEP=CHOICE", parse=types.gate_answer, expand="optional",
        assumed="an answer, if one is due",
    )
    note = JobInput[str | None](
        "A note to record with the answer.", metavar="TEXT", expand="optional",
    )
    run = JobInput[str | None](
        "The id of a run to resume, from an earlier pipeline.",
        metavar="ID", expand="optional", assumed="this run",
    )
    key = JobInput[str](
        "Which run, where a pipeline has several.",
        default="", metavar="NAME", expand="optional", assumed="one run for each way it is written",
    )
    shard = JobInput[tuple[int, int] | None](
        "This job's share of the scattered items, as I/N.",
        metavar="I/N", parse=types.shard_number, expand="always", assumed="one shard for all",
    )
    shards = JobInput[int](
        "With scatter, the most shards that the shards output lists.",
        default=16, metavar="N", parse=types.positive,
    )
    setup = JobInput[bool](
        "Run setup. If false, the steps that need it are held.", default=True, assumed="true",
    )
    push = JobInput[bool](
        "Let this job push and deliver.",
        "If false, it does not write the run ref either, and its commits go in the handoff.",
        default=True, group="driving", help="push step branches to origin", assumed="true",
    )
    checkpoint = JobInput[bool](
        "Write the run ref on origin.", "If false, the job reads it but does not claim it.",
        default=True, assumed="true",
    )
    comment = JobInput[bool](
        "Keep a status comment on the issue or pull request.",
        "If false, the job also replies to no comment.", default=True,
    )
    handoff = JobInput[bool](
        "A later job continues, so an unfinished run does not fail this one.",
        default=False, assumed="true",
    )
    park = JobInput[bool](
        "A run that waits only at a gate, a `wait` or a usage limit does not fail this job.",
        default=False, assumed="true",
    )
    scatter = JobInput[bool](
        "Run up to the fan-outs, and leave their items to shards.", default=False, assumed="true",
    )
    strict = JobInput[bool](
        "Hold a step if any of its limits cannot be enforced.",
        default=False, group="driving", assumed="false",
    )
    best_effort = JobInput[bool](
        "Run a step without a sandbox or network limit that cannot be enforced here.",
        "Otherwise such a step is held.", default=False, group="driving", assumed="false",
    )
    auto_approve = JobInput[bool](
        "Approve the gates that are not required, and take each choice's default.",
        default=False, group="driving", assumed="false",
    )
    max_parallel = JobInput[int | None](
        "The most steps that run at once, by default 4.",
        group="driving", metavar="N", parse=types.positive,
        forge_defaults={"gitlab": 4},  # a GitLab number input cannot be empty
    )
    max_duration = JobInput[float | None](
        "Stop the steps and hand off after this long, such as 50m.",
        metavar="TIME", parse=types.duration,
        forge_defaults={"gitlab": "50m"},  # a GitLab job that times out uploads nothing
    )
    retry_failed = JobInput[bool](
        "Retry what failed the run. A job that is run again does so anyway.", default=False,
    )
    takeover = JobInput[bool](
        "Take a run that another job has claimed, without waiting.", default=False,
    )
    allow_any_actor = JobInput[bool]("Let someone without write access start a run.", default=False)
    dir = JobInput[str | None](
        "Baton's folder in the checkout, if not .baton.", group="general", metavar="DIR",
    )
    verbose = JobInput[bool](
        "Trace git calls, API calls and claims on standard error, with secrets masked.",
        "The forge's own debug switch also turns it on.", default=False, group="general",
    )
    token = JobInput[str | None](
        "The token for pushes, pull requests and comments.", group=None, expand="always",
        forge_notes=_MASKED | {
            "github": "Without it, pushes use the checkout's credentials, and the rest GH_TOKEN "
            "or the job's own token."
        },
    )

    # Options that the wrappers set themselves.
    state = JobInput[Path | None](
        "The handoff that this job reads and writes. It may be inside the checkout.",
        metavar="DIR", parse=types.optional_path, forges=(),
    )
    searched = JobInput[list[Path]](
        "Also search this folder, and all beneath it, for handoffs.",
        name="from", metavar="DIR", parse=types.absolute_path, repeatable=True, forges=(),
    )
    min_format = JobInput[int](
        "Refuse a handoff that has this pipeline's run in an older format.",
        "The Action and the GitLab job give `2`.",
        default=1, metavar="N", parse=types.positive, forges=(),
    )
    artifact = JobInput[str](
        "The name that the handoff is uploaded under.", default="", help=SUPPRESS, forges=(),
    )
    dotenv = JobInput[Path | None](
        "The file to write the outputs to.", parse=types.optional_path, help=SUPPRESS, forges=(),
    )

    # Inputs that the wrappers and their scripts use.
    state_key = JobInput[None](
        "A secret that encrypts the handoff and the run ref. One that turns out empty is an error.",
        default="none", group=None, expand="always", forge_notes=_MASKED,
    )
    retention_days = JobInput[None](
        "How many days the handoff is kept.", group=None, forge_defaults={"gitlab": 30},
        forge_notes={"github": "By default, the repository's setting."},
    )
    working_directory = JobInput[None]("The checkout to work in.", default=".", group=None)

    sandbox = _wrapper_only(
        "github",
        "Whether to make bubblewrap work on a GitHub-hosted runner, which takes sudo. With auto, "
        "only if a file in Baton's folder has a prompt, asks for a sandbox or limits the network.",
        "auto",
    )
    variant = _wrapper_only(
        "github",
        "What tells this job from others of the same name. Set it only where a pipeline calls one "
        "reusable workflow twice.",
        "${{ toJSON(matrix) }}",
    )

    job = _wrapper_only("gitlab", "The job's name. Two includes need two names.", "baton")
    stage = _wrapper_only("gitlab", "The job's stage.", "test")
    image = _wrapper_only(
        "gitlab", "An image with Python and git. For install, also with npm or apt-get.",
        "python:3.13",
    )
    tags = _wrapper_only("gitlab", "The runner's tags. Empty keeps the pipeline's default.", [])
    needs = _wrapper_only(
        "gitlab", "The jobs whose handoffs this one takes. Empty waits for all earlier stages.", [],
    )
    when = _wrapper_only(
        "gitlab", "When the job runs.", "on_success",
        choices=("on_success", "on_failure", "always", "manual"),
    )
    rules = _wrapper_only(
        "gitlab",
        "The job's rules. The default leaves out Baton's own branches, and merge request "
        "pipelines, which would repeat the branch's.",
        [{"if": _GITLAB_RULE}],
    )
    parallel = _wrapper_only("gitlab", "Above 1, that many jobs, each of which runs one shard.", 1)
    timeout = _wrapper_only(
        "gitlab", "The job's time limit. A job that reaches it uploads nothing.", "60m",
    )
    script_timeout = _wrapper_only(
        "gitlab", "When the runner stops Baton. Keep it between max-duration and timeout.", "55m",
    )
    source = _wrapper_only(
        "gitlab",
        "Where Baton is installed from: a git URL, with #REF for a tag, branch or commit, or the "
        "path of a wheel or of a checkout. Variables are expanded.",
        "$BATON_SOURCE", exported=True, expand="always",
    )
    expand_variables = _wrapper_only(
        "gitlab",
        # The generator fills in `expandable_inputs()`.
        "Whether $NAME in {expandable} stands for that CI/CD variable. Baton does not quote its "
        "value, so use input, not inputs, for free text. Unless the variable is raw, GitLab has "
        "expanded $5 and $name in it by then: write $$ for a dollar sign.",
        False, exported=True,
    )
# fmt: on


def all_inputs() -> dict[str, JobInput[Any]]:
    """Return every input, keyed by its attribute in `JobInputs`."""
    return {name: row for name, row in vars(JobInputs).items() if isinstance(row, JobInput)}


def inputs_of(forge: str) -> dict[str, JobInput[Any]]:
    """Return the inputs of a forge's wrapper, keyed by name."""
    return {row.name: row for row in all_inputs().values() if row.is_on(forge)}


def expandable_inputs() -> list[str]:
    """Return the names of the inputs that `expand-variables` applies to."""
    return [row.name for row in all_inputs().values() if row.expand == "optional"]
