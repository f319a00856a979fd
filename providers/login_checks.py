"""What is left to do for the agents' logins, on any forge. No API shows whether it is done."""

from providers.plan import ProjectPlan, SetupCheck


def login_checks(plan: ProjectPlan, kind: str) -> list[SetupCheck]:
    jobs = [job for flow in plan.workflows for job in flow.jobs if job.install]
    setting = f"`ci.{kind}.login`"
    if jobs and plan.settings.get("login"):
        hint = f"Let the cloud role in {setting} trust this repository's jobs, and use the model."
        if keyed := next((job for job in jobs if job.agent_secrets), None):
            hint += (
                " If that login replaces an API key, say so in config.yaml, as in "
                f"`ci: {{ keys: {{ {keyed.install[0]}: [] }} }}`."
            )
        return [SetupCheck("The agents' cloud login", None, hint)]
    if keyless := next((job for job in jobs if not job.agent_secrets), None):
        tools = " and ".join(keyless.install)
        hint = f"No key is passed to {tools}. Set {setting}, unless the runner has its own login."
        return [SetupCheck(f"The login of {tools}", None, hint)]
    return []
