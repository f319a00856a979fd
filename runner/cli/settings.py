"""Build a driver's settings from the command-line options and the machine's config."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from runner.driver.capabilities import DriverSettings
from runner.engine.messages import Identity
from runner.errors import BatonError, Code
from runner.language.config import MachineConfig


def driver_settings(
    options: Namespace,
    identity: Identity,
    machine: MachineConfig | None,
    *,
    hitl: bool = False,
    secret_hint: str | None = None,
    excluded: Sequence[Path] = (),
) -> DriverSettings:
    """Return the settings. `machine` is None for a simulated job, whose `--assets` are ignored."""
    assets = Path(options.assets).resolve() if options.assets and machine else None
    if assets and not assets.is_dir():
        raise BatonError(Code.INVALID_USAGE, f"--assets {options.assets} is not a folder.")
    machine = machine or MachineConfig()
    return DriverSettings(
        identity,
        workers=options.max_parallel or machine.max_parallel,
        tools=options.tools,
        labels=options.labels,
        only=options.only,
        auto_approve=options.auto_approve or machine.auto_approve,
        strict=options.strict,
        best_effort=options.best_effort or machine.best_effort,
        assets=assets,
        hitl=hitl,
        secret_hint=secret_hint,
        excluded=excluded,
        # Only `baton ci` has these options.
        env=options.env if "env" in options else True,
        setup=getattr(options, "setup", True),
        scatter=getattr(options, "scatter", False),
        is_shard=getattr(options, "shard", None) is not None,
    )
