"""The driver's settings, and the capabilities that it declares to the engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from runner.agents import registry
from runner.driver.steps.actions import EXECUTORS
from runner.engine.actions import capabilities_for
from runner.engine.events import Held
from runner.engine.messages import Capabilities, DriverProfile, Identity
from runner.engine.negotiate import Hold, negotiate
from runner.engine.node import Node
from runner.engine.requirements import all_requires, all_steps, is_prompt, required_secrets
from runner.engine.run import Run
from runner.language.config import MachineConfig
from runner.language.definition import Definitions
from runner.secrets.sources import SecretSources

if TYPE_CHECKING:
    from runner.sandbox.policy import SandboxSupport

DEFAULT_WORKERS = 4


class DriverSettings(NamedTuple):
    """The built-in driver's options: all that differs between a local run, a job and a shard."""

    identity: Identity
    workers: int | None = None
    tools: Mapping[str, str] = {}
    labels: Sequence[str] = ()
    only: list[str] | None = None
    auto_approve: bool = False
    strict: bool = False
    best_effort: bool = False
    assets: Path | None = None
    cache_dir: Path | None = None  # the CI keeps it between jobs
    env: Literal[True] | list[str] = True  # the secrets that it provides
    secret_hint: str | None = None  # how to set the secret {key} here
    setup: bool = True
    hitl: bool = False
    scatter: bool = False
    is_shard: bool = False
    keeps_run_dir: bool = False  # what a killed driver's steps left there is not undone
    excluded: Sequence[
        Path
    ] = ()  # handoff folders: read-only checks skip them, sandboxes hide them


def machine_profile(
    identity: Identity,
    can: Capabilities,
    machine: MachineConfig,
    secrets: SecretSources,
    definitions: Definitions,
) -> DriverProfile:
    """Build a driver's profile from its capabilities and this machine's config and secrets."""
    return DriverProfile(
        identity,
        can,
        tuple(registry.TOOLS),
        secrets=frozenset(filter(secrets.source, required_secrets(definitions))),
        tool_names=machine.tools,
        allow_network=machine.allow_network,
        allow_env=machine.allow_env,
        max_leases=machine.max_parallel,
    )


def capabilities(
    settings: DriverSettings,
    deliveries: Sequence[Literal["pr", "push"]],
    *,
    in_git: bool,
    has_sandbox: bool,
    forge_steps: Iterable[str] = (),
) -> Capabilities:
    """Return the built-in driver's capabilities, except for its tools.

    `forge_steps` has "read" if it has a forge token, and "post" if it may also push.
    """
    can = Capabilities(
        hitl=settings.hitl,
        setup=settings.setup,
        tokens=True,
        rebuild=True,
        end_turn=True,
        mcp=True,
        host=True,
        unattended=True,
        network=has_sandbox,
        deliver=list(deliveries),
        workspace=["read-only", "new", "continue"] if in_git else ["read-only"],
        isolation="sandbox" if has_sandbox else "worktree" if in_git else "none",
        labels=list(settings.labels),
        env=settings.env,
    )
    can |= capabilities_for(kind for kind in EXECUTORS if EXECUTORS[kind].is_available(settings))
    can |= capabilities_for(forge_steps)
    if settings.only is not None:
        can["only"] = settings.only
    return can


def needs_sandbox(run: Run, machine: MachineConfig) -> bool:
    """Return whether any step may need a sandbox. If none does, the probe is skipped."""
    definitions = run.definitions
    by_default = run.is_open_to_outsiders and any(map(is_prompt, all_steps(definitions)))
    is_required = any(each.isolation == "sandbox" for each in all_requires(definitions))
    return _limits_network(definitions, machine) or (
        (by_default or is_required) and not machine.sandbox
    )


def _limits_network(definitions: Definitions, machine: MachineConfig) -> bool:
    is_required = any(each.network not in (None, True) for each in all_requires(definitions))
    return is_required or not machine.allow_network


def _with_sandbox(
    profile: DriverProfile, machine: MachineConfig, support: SandboxSupport | None
) -> DriverProfile:
    """Add the isolation that this machine can enforce to a profile that declares none."""
    can, hint = profile.can.copy(), ""
    if support and support.back_end:
        can["isolation"] = "sandbox"
        can["network"] = support.back_end == "bubblewrap" or "commands"
    if machine.sandbox:
        can["isolation"] = "sandbox"
    if support and support.limitation:
        hint = f"{support.limitation} To run the step without that limit, pass --best-effort."
    return profile._replace(can=can, confinement_hint=hint)


def unenforced_warning(run: Run, machine: MachineConfig, support: SandboxSupport) -> str:
    """Return the warning for --best-effort, where no held step would show the limitation."""
    matters = not support.back_end or _limits_network(run.definitions, machine)
    return support.limitation if matters else ""


def built_in_profile(
    settings: DriverSettings,
    machine: MachineConfig,
    secrets: SecretSources,
    definitions: Definitions,
    support: SandboxSupport | None,
    can: Capabilities,
) -> DriverProfile:
    """Add this machine's tools and sandbox to `can`. `support` is None if no step needs it."""
    if any(map(is_prompt, all_steps(definitions))):
        can["tools"], can["max_turns"] = installed_tools(secrets.environ, definitions)
        can["limit_tools"] = registry.able_to_limit_tools(definitions.config.custom_tools)
        can["limit_reads"] = registry.able_to_limit_reads(definitions.config.custom_tools)
    profile = machine_profile(settings.identity, can, machine, secrets, definitions)
    return _with_sandbox(profile, machine, support)._replace(
        tool_names={**machine.tools, **settings.tools},
        secret_hint=settings.secret_hint or profile.secret_hint,
        strict=settings.strict,
        best_effort=settings.best_effort,
        scatter=settings.scatter,
    )


async def held_on_this_machine(
    run: Run,
    nodes: Iterable[Node],
    profile: DriverProfile,
    machine: MachineConfig,
    env: Mapping[str, str],
) -> list[Held]:
    """Return the steps of a dry run that this machine's sandbox and `allow` rules would hold."""
    support = None
    if needs_sandbox(run, machine):
        from runner.sandbox.backends import probe

        support = await probe(env)
    profile = profile._replace(
        can=profile.can | Capabilities(network=False, isolation="worktree"),
        allow_network=machine.allow_network,
        allow_env=machine.allow_env,
    )
    profile = _with_sandbox(profile, machine, support)
    decisions = (negotiate(run, node, profile) for node in nodes)
    return list({d.held["step"]: d.held for d in decisions if isinstance(d, Hold)}.values())


def installed_tools(
    env: Mapping[str, str], definitions: Definitions
) -> tuple[list[str], list[str]]:
    """Return the names of the installed tools, and of the tools that can limit turns."""
    custom = definitions.config.custom_tools
    tools = {name: registry.tool_info(name, env, custom) for name in (*registry.TOOLS, *custom)}
    return (
        [name for name, each in tools.items() if each.installed],
        [name for name, each in tools.items() if each.enforces_max_turns],
    )
