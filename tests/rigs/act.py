"""Run GitHub workflows under act, through the real action.yml.

    github = act(origin)  # The fixture. `uses: OWNER/baton@v2` is this checkout.
    pipeline = github.run(".github/workflows/ship.yml", secrets={"KEY": "value"})
    assert pipeline.ok, pipeline.log

Each job gets a fresh shallow clone and its own HOME. Artifacts are kept between calls, by run id:
the same `run_id` with a higher `attempt` is a re-run.
"""

import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tests.rigs import repos
from tests.rigs.pipelines import JOBS_AT_ONCE, REPOSITORY, Job, Pipeline, Runner
from tests.rigs.tools import need

STANDINS = Path(__file__).with_name("standins")
LABELS = ("ubuntu-latest", "ubuntu-24.04", "self-hosted")
Variables = Mapping[str, str]


class Act(Runner):
    def run(
        self,
        workflow: str = ".github/workflows",
        *,
        event: str = "push",
        payload: Mapping[str, Any] | None = None,
        inputs: Variables | None = None,
        secrets: Variables | None = None,
        variables: Variables | None = None,
        env: Variables | None = None,
        branch: str = "main",
        actor: str = "dev",
        run_id: int = 1,
        attempt: int = 1,
        api_url: str = "http://127.0.0.1:9",
        job: str | None = None,
    ) -> Pipeline:
        """Run a file, or a folder of them, as it is on origin's `branch`.

        `inputs` are a dispatch's, `variables` are `vars.*`, and `env` reaches every step. `job`
        runs only that job and those that it needs. `github.token` is the secret GITHUB_TOKEN.
        """
        clone = repos.shallow_clone(self._origin_with(secrets), self.new_folder("clone"), branch)
        event_file = self.new_folder("event") / "event.json"
        default = {"repository": {"full_name": REPOSITORY, "default_branch": "main"}}
        sender = {"sender": {"login": actor, "type": "User"}, "inputs": dict(inputs or {})}
        event_file.write_text(json.dumps({**default, **sender, **(payload or {})}))
        context = {
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": str(run_id),
            "GITHUB_RUN_ATTEMPT": str(attempt),
            "GITHUB_API_URL": api_url,
            "GITHUB_REF": f"refs/heads/{branch}",
            "SHA_REF": repos.git(clone, "rev-parse", "HEAD"),
            "RIG_ORIGIN": self.origin,
            "RIG_ARTIFACTS": str(self.folder / "artifacts"),
            "RIG_STANDINS": str(STANDINS),
            "RIG_PYTHON": sys.executable,
        }
        command = [
            *(need("act"), event, "--json", "--workflows", workflow, "--eventpath", event_file),
            *("--actor", actor, "--no-skip-checkout", "--container-daemon-socket", "-"),
            *("--no-cache-server", "--cache-server-addr", "127.0.0.1"),
            *("--artifact-server-addr", "127.0.0.1", f"--concurrent-jobs={JOBS_AT_ONCE}"),
            *(["--job", job] if job else []),
            *_options("--platform", dict.fromkeys(LABELS, "-self-hosted")),
            *_options("--local-repository", self._actions(clone)),
            *_options("--secret", {"GITHUB_TOKEN": "dummy-job-token", **(secrets or {})}),
            *_options("--var", variables or {}),
            *_options("--env", {**context, **(env or {})}),
        ]
        ok, output = self.call(command, clone, {"ACT_DISABLE_VERSION_CHECK": "1"})
        uploads = sorted((self.folder / "artifacts" / str(run_id)).glob("*"))
        return Pipeline(ok, *_read_log(output), {path.name: path for path in uploads})

    def _origin_with(self, secrets: Variables | None) -> str:
        """Return origin's URL, with the job's token added if it is HTTP, as Gitea's is."""
        token = (secrets or {}).get("GITHUB_TOKEN")
        return self.origin.replace("http://", f"http://x:{token}@") if token else self.origin

    def _actions(self, clone: Path) -> dict[str, str]:
        """Map each action that is used, at any version, to a local folder."""
        files = [self.baton / "action.yml", *clone.glob(".github/**/*.y*ml")]
        text = "\n".join(file.read_text() for file in files)
        used = re.findall(r"uses\"?:\s*['\"]?([\w-]+/([\w-]+))[\w/]*(@[\w.-]+)", text)
        folders = {
            repository + ref: self.baton if name == "baton" else STANDINS / name
            for repository, name, ref in used
        }
        missing = [uses for uses, folder in folders.items() if not folder.is_dir()]
        assert not missing, f"no stand-in for {missing}"
        return {uses: str(folder) for uses, folder in folders.items()}


def _options(flag: str, pairs: Variables) -> Iterator[str]:
    return (f"{flag}={name}={value}" for name, value in pairs.items())


def _read_log(output: str) -> tuple[str, dict[str, Job]]:
    lines, records = [], defaultdict(list)
    for line in output.splitlines():
        record = json.loads(line) if line.startswith("{") else {"msg": line}
        name = record.get("job", "").rpartition("/")[2].strip()
        lines.append(f"[{name}] {record['msg'].rstrip()}")
        if name:
            records[name].append(record)
    jobs = {name: _job(own) for name, own in records.items() if any("step" in r for r in own)}
    return "\n".join(lines), jobs


def _job(records: list[dict[str, Any]]) -> Job:
    return Job(
        ok=any(record.get("jobResult") == "success" for record in records),
        log="\n".join(record["msg"].rstrip("\n") for record in records),
        outputs={r["name"]: r["arg"] for r in records if r.get("command") == "set-output"},
        summary="".join(r["content"] for r in records if r.get("command") == "summary"),
    )
