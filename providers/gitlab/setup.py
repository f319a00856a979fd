"""`baton sync --webhook` on GitLab: the protected branch, the trigger, the webhook and schedules.

Each part compares the project with the plan, and changes the difference. So it can be run again,
which is also how a call with a lost reply is retried.
"""

from functools import partial

from providers.errors import ProviderError
from providers.forge import Forge
from providers.gitlab import setup_state as state
from providers.gitlab.events import EVENTS_BRANCH as BRANCH
from providers.gitlab.pipeline import BRANCH_FILE, ENTRY
from providers.gitlab.setup_state import Project
from providers.plan import GENERATED, ProjectPlan

_RULE = f"protected_branches/{BRANCH}"


def set_up(plan: ProjectPlan, forge: Forge) -> list[str]:
    project, changes = Project(forge), list[str]()
    project.hooks()  # Only a Maintainer may list them, so anyone else changes nothing.
    parts = (_branch, _protection) if plan.workflows else ()
    for part in (*parts, _webhook, _schedules):
        forge.retrying(partial(part, project, plan, changes))
    default = project.details["default_branch"]
    if changes and plan.workflows and project.file(ENTRY, default) is None:
        changes.append(f"Events will fail until {ENTRY} is on {default}, so push it now.")
    return changes


def _branch(project: Project, plan: ProjectPlan, changes: list[str]) -> None:
    path, default = project.pipeline_file, project.details["default_branch"]
    if path is None:
        raise ProviderError(state.EXTERNAL_FILE, state.EXTERNAL_FILE_HINT)
    exists = project.find(f"repository/branches/{BRANCH}") is not None
    current = project.file(path, BRANCH if exists else default)
    if exists and current == BRANCH_FILE:
        return
    # After a change of the pipeline file's path, the earlier file shows whose branch it is.
    ours = (current, project.file(".gitlab-ci.yml", BRANCH)) if exists else ()
    if exists and not any((text or "").startswith(GENERATED) for text in ours):
        raise ProviderError(
            f"The branch {BRANCH} exists, but Baton did not write its {path}",
            "Rename or delete that branch, and run this again.",
        )
    rule = project.find(_RULE)
    if rule and state.MAINTAINER not in (e["access_level"] for e in rule["push_access_levels"]):
        project.write("DELETE", _RULE)
        rule = None
    if rule is None:  # First, so that nobody else can create the branch or push to it.
        _protect(project)
        changes.append(f"Protected the branch {BRANCH}.")
    action = "create" if current is None else "update"
    commit = {
        "branch": BRANCH,
        "commit_message": "Run only Baton's pipelines on this branch\n\n[skip ci]",
        "actions": [{"action": action, "file_path": path, "content": BRANCH_FILE}],
    }
    # The API cannot make a branch without a parent.
    start = {} if exists else {"start_branch": default}
    project.write("POST", "repository/commits", commit | start)
    changes.append(f"Wrote {path} on the branch {BRANCH}.")


def _protection(project: Project, plan: ProjectPlan, changes: list[str]) -> None:
    if project.is_protected():
        return
    if project.find(_RULE):
        project.write("DELETE", _RULE)  # Without Premium, a rule's roles cannot be edited.
    _protect(project)
    changes.append(f"Protected the branch {BRANCH}.")


def _protect(project: Project) -> None:
    levels = {"push_access_level": state.MAINTAINER, "merge_access_level": project.merge_level()}
    project.write("POST", "protected_branches", {"name": BRANCH, **levels})


def _webhook(project: Project, plan: ProjectPlan, changes: list[str]) -> None:
    events = state.hook_events(plan, project.details["default_branch"])
    hooks, triggers = project.hooks(), project.triggers()
    usable = (
        hook
        for hook in hooks
        if hook["url"] == project.hook_url
        and state.trigger_of(hook, triggers)
        and not state.is_disabled(hook)
    )
    kept = next(usable, None) if events else None
    for hook in hooks:
        if hook is not kept:
            project.write("DELETE", f"hooks/{hook['id']}")
            changes.append(f"Removed Baton's webhook {hook['id']}.")
    for trigger in triggers:
        if not (kept and state.trigger_of(kept, [trigger])):
            project.write("DELETE", f"triggers/{trigger['id']}")
            changes.append(f"Removed Baton's trigger {trigger['id']}.")
    if not events or (kept and state.sends(kept, events)):
        return
    fields = {"url": project.hook_url, **events}
    kinds = (name.removesuffix("_events") for name, value in events.items() if value is True)
    sent = ", ".join(kinds).replace("_", " ").replace("note", "comments").replace("push", "pushes")
    sent = sent.replace("deployment", "deployments")
    if kept:
        project.write("PUT", f"hooks/{kept['id']}", fields)
        changes.append(f"Changed the webhook to send {sent}.")
        return
    trigger = project.write("POST", "triggers", {"description": state.DESCRIPTION})
    fields |= {
        "name": "Baton",
        "description": state.hook_description(trigger),
        "url_variables": [{"key": "trigger", "value": trigger["token"]}],
    }
    try:
        project.write("POST", "hooks", fields)
    except ProviderError as error:
        if trigger["token"] not in error.reason:
            raise
        reason = error.reason.replace(trigger["token"], "***")
        raise ProviderError(reason, error.hint, error.status) from None
    changes.append(f"Created a trigger, and a webhook that sends {sent} to it.")


def _schedules(project: Project, plan: ProjectPlan, changes: list[str]) -> None:
    missing = state.wanted_schedules(plan)
    for schedule in project.schedules():
        key = next((each for each in missing if state.is_schedule(schedule, each)), None)
        if key and schedule["active"]:
            missing.remove(key)
        else:  # Only its owner may edit a schedule, but any Maintainer may delete it.
            project.write("DELETE", f"pipeline_schedules/{schedule['id']}")
            name, cron = schedule["description"], schedule["cron"]
            changes.append(f'Removed the schedule "{name}" ({cron}).')
    for description, cron in missing:
        fields = {"description": description, "cron": cron, "cron_timezone": "UTC"}
        try:
            project.write("POST", "pipeline_schedules", {**fields, "ref": f"refs/heads/{BRANCH}"})
        except ProviderError as error:
            if error.status != 400:
                raise
            hint = (
                f'Check the schedule "{description}" ({cron}). If the project has as many '
                "schedules as its plan allows, delete one in Build > Pipeline schedules."
            )
            raise ProviderError(error.reason, hint, error.status) from None
        changes.append(f'Created the schedule "{description}" ({cron}, UTC).')
