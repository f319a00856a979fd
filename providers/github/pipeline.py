"""Write the workflow files: one for each of Baton's workflows, one for commands and one to wake."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from providers.errors import ProviderError
from providers.github import pipeline_cache, pipeline_wake
from providers.github import pipeline_events as events
from providers.github.pipeline_settings import (
    action_of,
    check_settings,
    is_secret_name,
    without_saving_caches,
)
from providers.github.pipeline_text import block, flow_list, indented, literal, scalar, value
from providers.plan import CACHE_DIR, GENERATED, ProjectPlan, WorkflowPlan, WorkJob

CHECKOUT = "actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1"
APP_TOKEN = "actions/create-github-app-token@bcd2ba49218906704ab6c1aa796996da409d3eb1 # v3.2.0"
MAX_MINUTES = 360  # A hosted runner's limit.
SHORT_MINUTES = 20  # For a job that runs no agent or command.

_WRITES = dict.fromkeys(("actions", "contents", "issues", "pull-requests"), "write")
_READ_CHECKS = {"checks": "read", "statuses": "read"}
# A job that is run again may have to download the handoffs through the API.
_READ_ONLY = {"actions": "read", "contents": "read"}
_JOB_TOKEN = "${{ github.token }}"
_RUN = "${{ needs.start.outputs.run }}"
_HAS_RUN = "needs.start.outputs.run"
# Under act, a skipped job's output is its unevaluated expression.
_HAS_STARTED = f"needs.start.result != 'skipped' && {_HAS_RUN}"

Permissions = Mapping[str, str]


def generate(plan: ProjectPlan, root: Path) -> dict[str, str]:
    check_settings(plan.settings)
    files = {f"baton-{flow.name}.yml": _workflow(flow, plan, root) for flow in plan.workflows}
    files["baton_commands.yml"] = _commands(plan)
    if plan.may_park:
        files["baton_wake.yml"] = _wake(plan, root)
    return {f".github/workflows/{name}": "\n".join([*files[name], ""]) for name in files}


def all_permissions(plan: ProjectPlan) -> dict[str, str]:
    """Return what the job that serves every workflow needs, and so an App too."""
    looks_at_checks = any(flow.waits_for_checks for flow in plan.workflows)
    return dict(sorted((_WRITES | (_READ_CHECKS if looks_at_checks else {})).items()))


def write_permissions(flow: WorkflowPlan) -> dict[str, str]:
    """Return what the first and last jobs need. Both keep the run in a ref, and may post."""
    on, uses = flow.events, flow.uses
    on_either = bool(on.comments or on.labels or "to" in uses)
    needs_issues = on_either or on.issue or "issue" in uses
    needs_pulls = on_either or on.pull_request or on.checks_failed or "pr" in uses
    # `actions` is to start the next pipeline. Any run may need one, after a job is lost or re-run.
    permissions = {"actions": "write", "contents": "write", **_read_permissions(flow)}
    if needs_issues:
        permissions["issues"] = "write"
    if needs_pulls:
        permissions["pull-requests"] = "write"
    elif "push" in uses:  # A delivered branch is removed, unless a pull request uses it.
        permissions["pull-requests"] = "read"
    if flow.waits_for_checks:
        permissions |= _READ_CHECKS
    return dict(sorted(permissions.items()))


def _read_permissions(flow: WorkflowPlan) -> dict[str, str]:
    scopes = {"read_issues": "issues", "read_pulls": "pull-requests"}
    return {scope: "read" for use, scope in scopes.items() if use in flow.uses}


def _workflow(flow: WorkflowPlan, plan: ProjectPlan, root: Path) -> list[str]:
    lines = [
        f"{GENERATED}. To change it, edit the workflow or `ci` in config.yaml, and sync again.",
        f"name: {scalar(f'Baton {flow.name}')}",
        *events.triggers(flow, root),
        "permissions: {}",
        *events.concurrency(flow),
    ]
    lines += ["jobs:", *indented(_start(flow, plan))]
    earlier = ["start"]
    for job in flow.jobs:
        lines += indented(_work(job, flow, plan, earlier))
        earlier = ["start", job.name]
    return lines + indented(_publish(flow, plan, earlier))


def _start(flow: WorkflowPlan, plan: ProjectPlan) -> list[str]:
    inputs = ["role: start", f"workflow: {value(flow.name)}"]
    inputs += [f"run: ${{{{ inputs.{events.RUN_INPUT} }}}}", *_manual_inputs(flow)]
    permissions = write_permissions(flow)
    # It may have to cancel an older pipeline, or start one for an event that came as it parked.
    if not (flow.events.pull_request or flow.may_park):
        permissions["actions"] = "read"
    body = [
        *events.start_condition(flow, plan),
        'outputs: { run: "${{ steps.baton.outputs.run }}" }',
        *_writing_job(flow, plan, permissions, inputs),
        "    id: baton",
    ]
    return ["start: # Checks the event and pins the run. No agent runs here.", *indented(body)]


def _manual_inputs(flow: WorkflowPlan) -> Iterator[str]:
    """Pass text as JSON, which keeps its line breaks, and the rest to be read by its type.

    An empty field that has a default gives nothing, or `NAME=`, which a job reads as nothing.
    """
    is_new = f"github.event_name == 'workflow_dispatch' && !inputs.{events.RUN_INPUT}"
    lines: dict[str, list[str]] = {}
    for name, kind in flow.inputs.items():
        if kind == "string":
            key, entry = "inputs", f"""format('"{name}": {{0}}', toJSON(inputs.{name} || ''))"""
            entry = f"inputs.{name} && {entry}" if name in flow.defaults else entry
        else:
            key, entry = "input", f"format('{name}={{0}}', inputs.{name})"
        lines.setdefault(key, []).append(f"  ${{{{ {is_new} && {entry} || '' }}}}")
    for key, entries in lines.items():
        yield from (f"{key}: |-", *entries)


def _work(job: WorkJob, flow: WorkflowPlan, plan: ProjectPlan, needs: list[str]) -> list[str]:
    minutes, settings, on = min(flow.minutes, MAX_MINUTES), plan.settings, flow.events
    inputs = ["role: work", f"workflow: {value(flow.name)}", f"run: {_RUN}", f"token: {_JOB_TOKEN}"]
    lists = {"install": job.install, "env": job.secrets, "labels": job.labels, "only": job.only}
    inputs += [f"{key}: {value(','.join(words))}" for key, words in lists.items() if words]
    inputs.append(f"max-duration: {minutes - 5}m")
    login = settings.get("login", []) if job.has_prompts else []
    own_steps = [*settings.get("steps", []), *login]
    if on.comments or on.labels or on.pull_request or on.checks_failed:
        own_steps = list(map(without_saving_caches, own_steps))
    steps = [*_checkout(flow), *(block(own_steps) if own_steps else ())]
    if job.cache_key:
        steps += pipeline_cache.restore_step(job)
        inputs.append(f"cache-dir: {CACHE_DIR}")
    steps += _baton(plan, inputs)
    if secrets := sorted({*job.secrets, *job.agent_secrets}):
        if (key := settings.get("app", {}).get("key", "")).upper() in map(str.upper, secrets):
            raise ProviderError(
                f'"{flow.name}" requires {key}, which is the App\'s key and can make write tokens',
                "Use `post` or `deliver` to write, or give the step a secret of its own.",
            )
        steps += ["  env:", *(f"    {scalar(name)}: {_secret(name)}" for name in secrets)]
    if job.cache_key:
        steps += pipeline_cache.save_step(job)
    permissions = _READ_ONLY | _read_permissions(flow) | ({"id-token": "write"} if login else {})
    containers = {key: settings[key] for key in ("container", "services") if settings.get(key)}
    body = [
        f"needs: {flow_list(needs)}",
        f"if: {_HAS_RUN}" if len(needs) == 1 else f"if: ${{{{ !cancelled() && {_HAS_STARTED} }}}}",
        *_limits(plan, minutes, permissions, job.labels),
        *(block(containers) if containers else ()),
        "steps:",
        *indented(steps),
    ]
    return [f"{job.name}: # Runs steps. Its token can only read.", *indented(body)]


def _publish(flow: WorkflowPlan, plan: ProjectPlan, needs: list[str]) -> list[str]:
    inputs = ["role: publish", f"workflow: {value(flow.name)}", f"run: {_RUN}"]
    body = [
        f"needs: {flow_list(needs)}",
        f"if: always() && {_HAS_STARTED}",
        *_writing_job(flow, plan, write_permissions(flow), inputs),
    ]
    return ["publish: # Posts, pushes and reports. No agent runs here.", *indented(body)]


def _commands(plan: ProjectPlan) -> list[str]:
    in_reviews = "feedback" in plan.waits or any(flow.events.comments for flow in plan.workflows)
    job = _writing_job(None, plan, all_permissions(plan), ["role: commands"])
    body = [*events.commands_condition(plan), *job]
    return [
        f"{GENERATED}. It takes `/baton approve` and the other commands, for every workflow.",
        "name: Baton commands",
        "on:",
        *indented(events.comment_triggers(in_reviews=in_reviews)),
        "permissions: {}",
        "jobs:",
        "  commands:",
        *indented(body, 2),
    ]


def _wake(plan: ProjectPlan, root: Path) -> list[str]:
    permissions: dict[str, str] = {}
    for flow in plan.workflows:
        for scope, level in write_permissions(flow).items() if flow.may_park else ():
            permissions[scope] = "write" if permissions.get(scope) == "write" else level
    triggers, condition = pipeline_wake.triggers_and_condition(plan, root)
    inputs = ["role: commands", "wake: true"]
    job = _writing_job(None, plan, dict(sorted(permissions.items())), inputs)
    return [
        f"{GENERATED}. It starts a pipeline for each parked run that can go on.",
        "name: Baton wake",
        *triggers,
        "permissions: {}",
        "jobs:",
        "  wake: # No agent runs here.",
        *indented([*condition, *job], 2),
    ]


def _writing_job(
    flow: WorkflowPlan | None, plan: ProjectPlan, permissions: Permissions, inputs: list[str]
) -> list[str]:
    """All such jobs use the App, if there is one, or they could not recognise what it did."""
    steps, token = _checkout(flow), _JOB_TOKEN
    if app := plan.settings.get("app"):
        wanted = [f"app-id: {_secret(app['id'])}", f"private-key: {_secret(app['key'])}"]
        wanted += [f"permission-{scope}: {level}" for scope, level in permissions.items()]
        steps += [f"- uses: {APP_TOKEN}", "  id: app", "  with:", *indented(wanted, 2)]
        permissions = _READ_ONLY
        token = "${{ steps.app.outputs.token }}"
    steps += _baton(plan, [*inputs, f"token: {token}"])
    return [*_limits(plan, SHORT_MINUTES, permissions), "steps:", *indented(steps)]


def _limits(
    plan: ProjectPlan, minutes: int, permissions: Permissions, labels: tuple[str, ...] = ()
) -> list[str]:
    runner = plan.settings.get("runs-on", "ubuntu-latest")
    if labels:  # They choose the runner, within the project's group if it has one.
        runner = {**runner, "labels": list(labels)} if isinstance(runner, dict) else list(labels)
        if unusable := [label for label in labels if "${{" in label]:
            raise ProviderError(
                f"GitHub would evaluate the label {literal(unusable[0])}", "Rename it."
            )
    granted = ", ".join(f"{scope}: {level}" for scope, level in permissions.items())
    return [
        *(
            [f"runs-on: {flow_list(runner)}"]
            if isinstance(runner, list)
            else block({"runs-on": runner})
        ),
        f"timeout-minutes: {minutes}",
        f"permissions: {{ {granted} }}",
    ]


def _checkout(flow: WorkflowPlan | None) -> list[str]:
    """Check out the default branch, or the pushed commit. Baton fetches a pull request itself."""
    ref = "github.event.repository.default_branch"
    if flow and flow.events.push:
        ref = f"github.event_name != 'push' && {ref} || ''"
    return [
        f"- uses: {CHECKOUT}",
        f'  with: {{ ref: "${{{{ {ref} }}}}", persist-credentials: false }}',
    ]


def _baton(plan: ProjectPlan, inputs: list[str]) -> list[str]:
    folder = [f"dir: {value(plan.folder)}"] if plan.folder else []
    return [f"- uses: {scalar(action_of(plan))}", "  with:", *indented([*inputs, *folder], 2)]


def _secret(name: str) -> str:
    if name != "GITHUB_TOKEN" and not is_secret_name(name):
        raise ProviderError(
            f"GitHub cannot have a secret named {name}", "Rename it, without GITHUB_."
        )
    return f"${{{{ secrets.{name} }}}}"
