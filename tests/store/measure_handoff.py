"""How the handoff's cost grows. Run `python -m tests.store.measure_handoff`.

Each item adds three lines of history and a log, and is followed by an update.
"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from runner.store.handoff import read_handoff
from runner.store.handoff_writer import HandoffWriter
from runner.store.logs import StepLog
from tests.store.handoffs import KEY, RUN, job


def measure(folder, items, key):
    writer = HandoffWriter(folder / "state", RUN, job(), folder / "run", key)
    writer.update(["{}"], bundle=None)
    read_handoff(folder / "state", key)
    figures = {"write": 0.0, "write_cpu": 0.0}
    for item in range(items):
        with StepLog(folder / "run/logs", f"each[{item}]", 1) as log:
            log.write(b"done\n" * 20)
        lines = [json.dumps({"item": item, "event": "x" * 150})] * 3
        wall, cpu = time.perf_counter(), time.process_time()
        writer.update(lines, bundle=None, changed=log.paths)
        figures["write"] += time.perf_counter() - wall
        figures["write_cpu"] += time.process_time() - cpu
    cpu = time.process_time()
    assert len(read_handoff(folder / "state", key).lines()) == 3 * items + 1
    figures["read_cpu"] = time.process_time() - cpu
    sizes = [path.stat().st_size for path in (folder / "state").rglob("*") if path.is_file()]
    return figures | {"files": len(sizes), "MiB": sum(sizes) / 2**20}


def main():
    for key in (None, KEY):
        rows = {}
        for items in (10_000, 100_000):
            with TemporaryDirectory() as folder:
                rows[items] = measure(Path(folder), items, key)
        for name, small in rows[10_000].items():
            large, kind = rows[100_000][name], "encrypted" if key else "plain"
            print(f"{kind:10}{name:10}{small:8.2f}{large:8.2f}{large / small:6.1f}x", flush=True)


if __name__ == "__main__":
    main()
