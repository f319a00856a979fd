"""Check that a pull request in a run's history is the run's own. A handoff could name any."""

from providers.markers import read_marker, shorten_value
from providers.records import PullRequest
from runner.engine.delivery import pull_request_keys
from runner.engine.run import Run
from runner.secrets.masker import Masker
from runner.workspace.repository import is_run_branch


def is_own_pull_request(run: Run, pr: PullRequest, masker: Masker) -> bool:
    if "event" not in run.header or is_run_branch(pr.branch, run.id):
        return True
    key = read_marker("key", pr.body)
    keys = (shorten_value(masker.text(each)) for each in pull_request_keys(run))
    return bool(key and key in keys)
