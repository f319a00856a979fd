"""A project whose agent numbers its answers, and whose jobs upload their handoffs."""

import json

import pytest

from tests.ci.conftest import _no_api_pauses, pipeline  # noqa: F401
from tests.ci.generated import Generated

AGENT = r"""
prompt=$(cat)
echo >> "$BATON_SESSION_DIR/turns"
turn=$(grep -c '' "$BATON_SESSION_DIR/turns")
[ -n "$BATON_READ_ONLY" ] || echo more >> work
echo "{\"outputs\": {\"text\": \"answer $turn\"}, \"tokens\": 10}" > "$BATON_RESULT"
[ "${prompt##*: }" != fail ]
"""
_TOOLS = {"mine": {"command": AGENT, "tokens": True}}
CONFIG = {".baton/config.yaml": json.dumps({"tools": {"default": "mine"}, "custom_tools": _TOOLS})}


def prompts(home, step):
    """Return the prompts in the session that a step left in this $BATON_HOME."""
    file = max(
        home.rglob(f"{step['session']['handle']}.json"), key=lambda each: each.stat().st_mtime
    )
    records = json.loads(file.read_text())["records"]
    return [each["text"] for each in records if each.get("speaker") == "user"]


class Remembering(Generated):
    def __init__(self, ci):
        super().__init__(ci)
        self.uploads, self.env = True, {}

    def job(self, name, *arguments, **env):
        job = super().job(name, *arguments, **env | self.env)
        job.env["BATON_INPUT_DOTENV"] = job.state / "baton.env"
        if name == "work":
            job.env |= {"GITHUB_TOKEN": "", "GITLAB_TOKEN": ""}
        return job

    def ask(self, thread, text, author="writer"):
        return self.finish(self.start(thread, text, author))

    def ask_one_job(self, thread, text, author="writer", workflow="flow", word="fix"):
        """Do the same in a hand-written pipeline of one job, which is cheaper."""
        comment = self.forge.add_comment(
            thread.number, author, f"/baton {word} {text}", thread.kind
        )
        record = self.running(comment.id)
        if self.on_gitlab:
            job = self.ci.job("all", pipeline=record.id, event="trigger")
            job.env["TRIGGER_PAYLOAD"] = job.folder / "hook.json"
            job.env["TRIGGER_PAYLOAD"].write_text(
                json.dumps(self.forge.event_for("comment", comment)[1])
            )
        else:
            job = self.job("all", record.id, self.forge.event_for("comment", comment))
        self.last = job.run(workflow, "--artifact", "state", "--best-effort"), job
        job.upload("state")
        record.status = "success"
        return self.last[0]

    def start(self, thread, text, author="writer"):
        line = self.pipeline(self.comment(thread, f"/baton fix {text}", author))
        started = line.play("start")
        assert started.status == 0, started
        return line

    def finish(self, line):
        self.last = line.finish(), line.jobs[-1]
        return self.last[0]

    def prompts(self, step="edit"):
        """Return the conversation that the last job has passed on."""
        done, job = self.last
        return prompts(job.home, done.steps[step])

    def requests(self, step="edit"):
        return [each.partition("\n")[0] for each in self.prompts(step)]

    def expire(self):
        for artifact in self.forge.artifacts:
            artifact.expired = True


@pytest.fixture
def project(pipeline):  # noqa: F811
    def make(body, platform="github", files=None):
        return Remembering(pipeline(body, CONFIG | (files or {}), platform=platform))

    return make
