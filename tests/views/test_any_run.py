"""Every view renders any state that generated workflows reach, and its suggested retries work."""

import shlex

from providers.gitlab import PROVIDER as GITLAB
from providers.job import Job
from runner.engine.retry import retry
from runner.engine.summary import summarise
from runner.errors import BatonError
from runner.views.markdown import summary_markdown
from runner.views.next_steps import next_commands
from runner.views.priority import causes, passes_inside
from runner.views.summary_text import summary_text
from runner.views.tree import LiveTree
from tests.engine.compare import Trial
from tests.engine.harness import load
from tests.views.scenes import MASKER


class Watched(Trial):
    def check(self):
        run, self.model = self.harness.run, None  # the engine's tests check the model
        assert len(LiveTree(lambda: run, 0).lines(79, 12, run.now)) > 1
        assert sorted(node.key for node in passes_inside(run.root)) == sorted(run.nodes)[1:]
        if not run.root.settled and len(self.log) % 5:
            return
        summary = summarise(run)
        text = summary_text(summary)
        assert "```mermaid" in summary_markdown(run, MASKER, Job(GITLAB, "job", "job"))
        is_done = summary["status"] == "succeeded" and "# asks again" not in text
        assert ("\nNext:\n" in text) != (is_done and "baton apply" not in text)
        assert "# asks again" not in text or any(s["skip"] == "refused" for s in summary["steps"])
        assert causes(run) or summary["status"] != "failed"
        for command, _ in next_commands(summary):
            words = shlex.split(command.partition(" && ")[0])
            if words[1] == "retry":
                try:
                    retry(load(self.harness.lines), words[3] if words[3:] else None)
                except BatonError as refusal:  # a `once` step must be named, as the error says
                    assert f"`baton retry {run.id} '" in refusal.message


def watch(seeds):
    for seed in seeds:
        try:
            trial = Watched(seed)
        except BatonError:
            continue  # the workflow is invalid
        trial.play()
        yield trial.harness.run


def test_every_view_renders_generated_runs_and_the_suggested_retry_is_accepted():
    assert {"succeeded", "failed"} <= {run.root.status for run in watch([*range(30), 553])}
