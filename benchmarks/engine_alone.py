"""Run a fan-out of N items in the engine, with no process or disk, and print the CPU time."""

import sys
import time
from collections import deque

from benchmarks.projects import FAN_OUT
from runner.engine import controls, history, leasing, reports
from runner.engine.events import FORMAT, RunHeader
from runner.engine.messages import DriverInfo, DriverProfile, Identity, Lease, Report
from runner.engine.states import Status
from runner.language.folder import folder_of
from runner.language.pull import pull
from runner.store.database import Store

WORKERS = 4
PROFILE = DriverProfile(Identity(kind="benchmark", machine="here", workspace="/"), {}, ())


def drive(items: int) -> int:
    """Drive the run with one transaction per report, as the real driver does. Count the reports."""
    definitions = pull(folder_of({"workflows/flow.yaml": FAN_OUT}), {}).pin("flow")
    header = RunHeader(
        format=FORMAT,
        run="r0123456789ab",
        workflow="flow",
        at=time.time(),
        files=dict(definitions.files),
        inputs={"items": list(range(items))},
        base={"ref": None, "commit": None},
        origin={},
    )
    store, reported = Store(controls.start(header, definitions), time.time), 0
    lines: list[str] = []
    store.listeners.append(lambda entry: lines.append(history.encode(entry)))
    leases: deque[Lease] = deque()
    while True:
        with store.change("drive") as run:
            if leases:
                reports.report(run, _success(leases.popleft()))
                reported += 1
            while len(leases) < WORKERS and (lease := leasing.take(run, PROFILE)):
                leases.append(lease)
        if not leases:
            return reported if store.run.root.status is Status.SUCCEEDED else 0


def _success(lease: Lease) -> Report:
    driver = DriverInfo(**PROFILE.identity, can=PROFILE.can)
    return Report(
        driver=driver, attempt=lease["attempt"], revision=lease["revision"], outcome="success"
    )


if __name__ == "__main__":
    began = time.process_time()
    print(drive(int(sys.argv[1])), time.process_time() - began)
