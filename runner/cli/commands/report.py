"""`baton report`: record an outside driver's result for a lease."""

from argparse import Namespace
from typing import Any, cast

from runner.agents.reported_usage import add_cost
from runner.cli.common import open_named_run
from runner.cli.console import Console
from runner.cli.payload import read_payload, total_tokens
from runner.engine.messages import Report
from runner.engine.reports import report
from runner.engine.scope import log_tail
from runner.errors import Code
from runner.project.runs import Purpose
from runner.secrets.control_chars import without_terminal_codes
from runner.store.logs import StepLog


async def main(options: Namespace, console: Console) -> None:
    result, ignored = read_payload(options.payload, Report, _add_defaults)
    async with open_named_run(options, console, Purpose.CHANGE) as found:
        if printed := result.get("log"):  # masked before too: a code may end inside a secret
            result["log"] = without_terminal_codes(console.masker.for_logs.text(printed))
        add_cost(result, found.run.definitions.config.prices)
        masked = cast(Report, console.masker.report(result))
        with found.change("report") as run:
            receipt = report(run, masked)
            if text := masked.get("log"):
                node = run.attempts[masked["attempt"]]
                with StepLog(found.folder.logs, node.path, node.number) as log:
                    log.write(log_tail(text).encode())
    console.data({**receipt, "ignored": console.masker.json(ignored)})


def _add_defaults(payload: Any) -> None:
    """Fill in what may be left out, and turn the other forms of a field into Baton's own."""
    total_tokens(payload)
    match payload:
        case {"session": str(name)}:
            payload["session"] = _session(name, payload)
    match payload:
        case {"failure": {"code": Code.QUOTA} as cause}:
            cause.setdefault("message", "The agent met a usage limit.")


def _session(name: str, payload: dict[str, Any]) -> dict[str, Any] | None:
    """Expand a session that is only an id. Without `tool`, the engine takes the lease's."""
    how = "fresh"
    if isinstance(resumed := payload.pop("resumed", None), dict):
        how = "resumed" if resumed.get("id") == name else "copied"
    return {"tool": payload.pop("tool", ""), "id": name, "how": how} if name else None
