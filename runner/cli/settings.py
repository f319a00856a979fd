"""From the driving options to a driver's settings."""

from __future__ import annotations

from argparse import Namespace
from pathlib import Path

from runner.driver.capabilities import DriverSettings
from runner.engine.messages import Identity
from runner.errors import BatonError, Code
from runner.project.project import Project


def declared(options: Namespace, identity: Identity) -> DriverSettings:
    """What the options say, on any machine."""
    return DriverSettings(
        identity,
        workers=options.max_parallel,
        tools=options.tools,
        labels=options.labels,
        only=options.only,
        auto_approve=options.auto_approve,
        strict=options.strict,
        best_effort=options.best_effort,
    )


def declared_by_job(options: Namespace, identity: Identity) -> DriverSettings:
    return declared(options, identity)._replace(
        env=options.env,
        setup=options.setup,
        scatter=options.scatter,
        is_shard=options.shard is not None,
    )


def with_machine(settings: DriverSettings, options: Namespace, project: Project) -> DriverSettings:
    """A mistake in `--assets`, or in the machine's config, comes before any run."""
    assets = Path(options.assets).resolve() if options.assets else None
    if assets and not assets.is_dir():
        raise BatonError(Code.INVALID_USAGE, f"--assets {options.assets} is not a folder.")
    return settings._replace(
        workers=settings.workers or project.machine.max_parallel,
        auto_approve=project.machine.auto_approve or settings.auto_approve,
        best_effort=project.machine.best_effort or settings.best_effort,
        assets=assets,
    )
