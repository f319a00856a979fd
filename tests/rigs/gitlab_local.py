"""Run GitLab pipelines under gitlab-ci-local, through the real templates/baton.yml.

    project = gitlab(origin)  # The fixture.
    pipeline = project.run(variables={"KEY": "value"})
    assert pipeline.ok, pipeline.log
    project.run(job="approve")  # Later: play a manual job, or retry one, in the same pipeline.

`component: $CI_SERVER_FQDN/GROUP/baton/baton@2` is this checkout, and so are `project: GROUP/baton`
and the variable BATON_SOURCE. `project: $CI_PROJECT_PATH` is origin.
Each job has a detached shallow clone and a HOME of its own. A new `pipeline_id` starts from
origin's newest commit, with no artifacts.
"""

import json
import re
import shutil
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path

from tests.rigs import repos
from tests.rigs.gitlab_variables import expanded
from tests.rigs.pipelines import JOBS_AT_ONCE, REPOSITORY, Job, Pipeline, Runner
from tests.rigs.tools import need

HOST = "gitlab.example.invalid"
STATE = ".gitlab-ci-local"
VARIABLES = ".gitlab-ci-local-variables.yml"
NODE = ("node", "--no-opt", "--min-semi-space-size=32")  # cheaper for a program that ends soon

# Bash reads this as a job starts. It corrects CI_PROJECT_DIR, which the runner sets to a path in a
# container if the job has an image.
JOB_START = """\
mkdir -p "$HOME"
[ -e "$HOME/.gitconfig" ] || cp "${BASH_ENV%/*}/job-gitconfig" "$HOME/.gitconfig"
trap 'if [[ $PWD == */.gitlab-ci-local/builds/* ]]; then
  export CI_PROJECT_DIR=$PWD; unset BASH_ENV; trap - DEBUG
fi' DEBUG
"""


class GitLabLocal(Runner):
    _validated: frozenset[tuple[str, str, str | None]] = frozenset()

    def run(
        self,
        file: str = ".gitlab-ci.yml",
        *,
        variables: Mapping[str, str] | None = None,
        typed: Mapping[str, str] | None = None,
        scoped: Mapping[str, Mapping[str, str]] | None = None,
        inputs: Mapping[str, str] | None = None,
        branch: str = "main",
        source: str = "push",
        actor: str = "dev",
        pipeline_id: int = 1,
        api_url: str = "http://127.0.0.1:9/api/v4",
        manual: Iterable[str] = (),
        job: str | None = None,
    ) -> Pipeline:
        """Run the pipeline with its `manual` jobs played, or one `job` on the artifacts so far.

        `variables` are the project's, including secrets, and are not expanded. `typed` are the
        pipeline's, which GitLab expands.
        `scoped` gives further variables' values by environment: {"KEY": {"signing": "value"}}.
        `inputs` are for the file's `spec`.
        """
        clone = self._clone(pipeline_id, branch)
        if not (clone / STATE / "cache").exists():  # all pipelines share it
            for folder in (self.folder / "caches", clone / STATE):
                folder.mkdir(exist_ok=True)
            (clone / STATE / "cache").symlink_to(self.folder / "caches")
        raw = dict(variables or {})
        variables = raw | {name: expanded(value, raw) for name, value in (typed or {}).items()}
        if scoped is not None:
            values = {name: {"values": scopes} for name, scopes in scoped.items()}
            repos.write(clone, {VARIABLES: json.dumps(values)})
        alias = _alias(f"https://{HOST}/GROUP/baton.git", self.baton.as_uri())
        repos.write(self.folder, {"job-start.sh": JOB_START, "job-gitconfig": alias})
        context = {
            "GITLAB_CI": "true",
            "GITLAB_USER_LOGIN": actor,
            "CI_API_V4_URL": api_url,
            "CI_COMMIT_BRANCH": branch,
            "CI_COMMIT_REF_NAME": branch,
            "CI_JOB_TOKEN": "dummy-job-token",
            "CI_PIPELINE_ID": str(pipeline_id),
            "CI_PIPELINE_SOURCE": source,
            "BATON_SOURCE": str(self.baton),
            "BASH_ENV": str(self.folder / "job-start.sh"),
            **{name: value.replace("$", "$$") for name, value in variables.items()},
            "HOME": f"{self.folder}/job-homes/$CI_JOB_ID",
            "BATON_HOME": f"{self.folder}/job-homes/$CI_JOB_ID/baton",
        }
        # Checking the schema takes half of the runner's time, so each pipeline gets it once.
        pipeline = file, branch, (inputs or {}).get("workflow")
        is_new, self._validated = pipeline not in self._validated, self._validated | {pipeline}
        arguments = [
            *([job] if job else []),
            f"--concurrency={JOBS_AT_ONCE}",
            f"--json-schema-validation={str(is_new).lower()}",
            *(f"--manual={name}" for name in manual),
            f"--ignore-predefined-vars={','.join(context)}",
            *(f"--variable={name}={value}" for name, value in context.items()),
        ]
        ok, log = self._call(clone, _with_inputs(clone, file, inputs), arguments)
        jobs, artifacts = {}, {}
        for verdict, name in re.findall(
            r"^ (PASS|FAIL|WARN)  (.+?)(?: *| +pre_script| +after_script)$", log, re.M
        ):
            folder = clone / STATE / "artifacts" / _folder_name(name)
            output = clone / STATE / "output" / f"{_folder_name(name)}.log"
            jobs[name] = Job(verdict == "PASS", output.read_text(), _dotenv(folder, variables))
            if folder.is_dir():
                artifacts[name] = folder
        return Pipeline(ok, log, jobs, artifacts)

    def preview(
        self,
        file: str = ".gitlab-ci.yml",
        branch: str = "main",
        inputs: Mapping[str, str] | None = None,
    ) -> str:
        """Return the pipeline as one YAML document, with its includes and inputs resolved."""
        clone = self._clone(0, branch)
        ok, log = self._call(clone, _with_inputs(clone, file, inputs), ["--preview"])
        assert ok, log
        return log[log.index("---\n") :]

    def _clone(self, pipeline_id: int, branch: str) -> Path:
        clone = self.folder / f"pipeline-{pipeline_id}"
        if not clone.exists():
            repos.shallow_clone(self.origin, clone, branch)
            repos.git(clone, "checkout", "--quiet", "--detach")
            repos.git(clone, "branch", "--delete", branch)
            repos.write(clone, {".git/info/exclude": f"/{STATE}*\n/.gitlab-ci-reports/\n"})
            # The runner takes the project's and the server's names from this remote.
            repos.git(clone, "remote", "add", "gcl-origin", f"https://{HOST}/{REPOSITORY}.git")
            # Otherwise the runner fetches it for all includes at once, into the same folder.
            component = clone / STATE / "includes" / HOST / "GROUP/baton/2.0.0/templates"
            shutil.copytree(self.baton / "templates", component)
        return clone

    def _call(self, clone: Path, file: str, arguments: list[str]) -> tuple[bool, str]:
        if not (self.bin / "rsync").exists():
            (self.bin / "rsync").symlink_to(need("rsync"))
        home = self.new_folder("runner-home")
        alias = _alias(f"https://{HOST}:443/GROUP/baton.git", self.baton.as_uri())
        alias += _alias(f"https://{HOST}:443/{REPOSITORY}.git", self.origin)
        repos.write(home, {".gitconfig": alias})
        shell = ["--force-shell-executor", "--shell-isolation", "--no-artifacts-to-source"]
        command = [
            *NODE,
            need("gitlab-ci-local"),
            *arguments,
            *shell,
            "--no-color",
            f"--file={file}",
        ]
        return self.call(command, clone, {"HOME": str(home), "NO_UPDATE_NOTIFIER": "1"})


def _alias(url: str, real: str) -> str:
    return f'[url "{real}"]\ninsteadOf = {url}\n'


def _with_inputs(clone: Path, file: str, inputs: Mapping[str, str] | None) -> str:
    """Return a file that passes the inputs. The runner's `--input` would reach every include."""
    if not inputs:
        return file
    name = f"{STATE}-with-inputs.yml"
    repos.write(clone, {name: json.dumps({"include": [{"local": file, "inputs": inputs}]})})
    return name


def _folder_name(job: str) -> str:
    return re.sub(r"[^\w-]+", lambda m: urlsafe_b64encode(m[0].encode()).decode().rstrip("="), job)


def _dotenv(artifact: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Read a dotenv report as a later GitLab job gets it. This runner does not expand %NAME%."""
    reports = (path for path in artifact.glob(".gitlab-ci-reports/dotenv/**/*") if path.is_file())
    rows = (line.split("=", 1) for path in reports for line in path.read_text().splitlines())
    return {name: expanded(value, variables) for name, value in rows}
