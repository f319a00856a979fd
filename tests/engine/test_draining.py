"""A run continues and finishes however late a built-in driver reports its cancelled attempts."""

import pytest

from tests.engine import compare
from tests.engine.harness import DRIVER, changes


class LateReportTrial(compare.Trial):
    """A trial with late reports. The model has no draining, so only the invariants are checked."""

    waited = 0

    def __init__(self, *given):
        super().__init__(*given)
        self.model, self.given = None, {}

    def lease(self):
        run = self.harness.run
        if run.draining and self.random.random() < 0.3:
            lease = self.given[self.random.choice(list(run.draining))]
            left = {}
            if lease["workspace"]["mode"] in ("new", "continue"):
                left["changes"] = changes(lease, commit := f"c{len(self.contents)}")
                self.contents[commit] = set()
            self.harness.report(lease, "released", tokens=2, **left)
            LateReportTrial.waited += 1
        elif lease := self.harness.next().get("lease"):
            self.given[lease["attempt"]] = lease
            self.unreported[lease["attempt"]] = lease, DRIVER
            stopping = {node.path for node in self.harness.run.draining.values()}
            assert "deliver" in lease or lease["step"] not in stopping
        else:
            run = self.harness.run
            assert run.leased or run.gates or run.draining or run.root.settled, "it is stuck"
        self.log.append("lease")
        self.acknowledge()


@pytest.mark.slow
def test_run_finishes_however_late_cancelled_attempts_are_reported(monkeypatch):
    monkeypatch.setitem(DRIVER.identity, "kind", "local")
    monkeypatch.setattr(compare, "Trial", LateReportTrial)
    compare.compare(100)
    assert LateReportTrial.waited > 10
