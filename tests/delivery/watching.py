"""A run in generated pipelines that opens or follows a pull request, with a scripted agent."""

from providers.markers import read_marker
from tests.ci.generated import Generated, Pipeline
from tests.rigs.repos import commit, git

# The agent runs the shell script that the test gave it, and answers with what that prints.
FILES = {
    ".baton/config.yaml": "tools: {default: sh}\ncustom_tools: {sh: {command: sh tool.sh}}\n",
    "tool.sh": 'export PROMPT="$(cat)"; out=$(sh -ec "$SCRIPT") || exit\n'
    'echo "{\\"outputs\\": {\\"replies\\": [$out]}}" > "$BATON_RESULT"\n',
    "a.py": "one\n",
    "AGENTS.md": "1\n2\n3\n4\n5\n",
}
REPLY_TO_ALL = """echo "$PROMPT" | grep -o '"id": *"[^"]*"' |
    sed 's/"id"/{"body": "So.", "thread"/; s/$/}/' | paste -sd,"""
FLOW = """
    on: {comment: "*"}
    max_posts: 2
    loop:
      max_iterations: 9
      while: >-
        steps.news.outputs.reason == 'feedback' || steps.news.outputs.reason == 'conflict'
        || steps.news.outputs.reason == 'checks_failed'
    steps:
      - id: change
        workspace: new
        deliver: {push_to_pr: true}
        workflow:
          outputs: {replies: steps.edit.outputs.replies}
          steps:
            - {id: before, workspace: read-only, command: "true"}
            - id: edit
              needs: before
              prompt: "Edit. {{ steps.news.outputs.threads }}"
              output: {replies: [{thread: string, body: string}]}
      - id: reply
        needs: change
        post:
          to: "{{ steps.news.outputs.number }}"
          comment: Done.
          replies: "{{ steps.change.outputs.replies }}"
      - {id: news, needs: [change, reply], wait: {for: [checks_failed, feedback, conflict]}}
      - {id: other, needs: [change, reply], if: event.pr.fork, wait: {for: checks_passed}}
"""


UNCONFINED = FLOW + "    defaults: {requires: {isolation: none}}\n"  # its agent can write to git


class Watching(Generated):
    def __init__(self, pipeline, flow=FLOW, **options):
        super().__init__(pipeline(flow, FILES, **options))
        self.run = self.last = None

    @property
    def pr(self):
        return self.forge.requests[-1]

    @property
    def head(self):
        return self.ci.refs()[f"heads/{self.pr.branch}"]

    def begin(self, thread, script="echo ours > a.py"):
        first = self.pipeline(self.comment(thread, "/baton go"))
        assert (started := first.play("start")).status == 0, started
        self.run, self.last = first.run, first
        self.work(script)
        return self.publish()

    def wake(self):
        """Start the run's next pipeline, whose first job looks at the thread."""
        self.last = self.next_pipeline() or Pipeline(self, "flow", run=self.run)
        started = self.last.play("start")
        assert started.status == 0, started
        return started

    def work(self, script):
        return self.last.play("work", "--best-effort", SCRIPT=script)

    def publish(self):
        return self.last.publish()

    def round(self, script, meanwhile=lambda: None):
        self.wake()
        worked = self.work(script)
        meanwhile()
        done = self.publish()
        assert (done.status, done.data["status"]) == (0, "waiting"), worked.err + done.err
        return done

    def ask(self, text="/baton more"):
        self.forge.add_comment(self.pr.number, "writer", text, "request")

    def rewrite(self, start, files):
        """Force-push one commit on `start` to the pull request."""
        repo = self.ci.fetched()
        git(repo, "switch", "--quiet", "--detach", start)
        made = commit(repo, files)
        git(repo, "push", "--quiet", "--force", "origin", f"HEAD:refs/heads/{self.pr.branch}")
        return made

    def git(self, *arguments):
        return git(self.ci.origin, *arguments)

    def changed(self):
        return self.git("diff", "--name-only", f"main...{self.pr.branch}").split()

    def texts(self, thread):
        own = (c for c in self.forge.comments if (c.kind, c.number) == (thread.kind, thread.number))
        return [each.body.rpartition("\n")[2] for each in own if read_marker("post", each.body)]
