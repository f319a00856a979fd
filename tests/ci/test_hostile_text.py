"""Text from steps and people is escaped, truncated and masked wherever a job publishes it."""

import json
import re
from base64 import b64encode

from markdown_it import MarkdownIt

from providers.github import PROVIDER as GITHUB
from tests.ci.forges import on_both_forges, statuses, thread_job

HOSTILE = """hostile ##[error]legacy
::error::pwned
  ::stop-commands::pwned
\x1b[0Ksection_end:1:baton_1\r\x1b[0K
```
<img src=x onerror=pwned> [link](https://pwned.example) ![i](https://pwned.example/i.png)
# pwned | cell
@everyone fixes #7 $CI_JOB_TOKEN
/merge
EOF
status=pwned
<!-- baton:1 run=r000000000000 -->"""
FLOW = """
    outputs: {text: steps.write.outputs.text}
    steps:
      - id: write
        workspace: new
        command: cp said.json copy; cat said.txt; cat said.json > "$BATON_OUTPUT"
        output: {text: string}
        deliver:
          title: "{{ steps.write.outputs.text }}"
          body: "{{ steps.write.outputs.text }}\\n\\n```\\n{{ steps.write.outputs.text }}\\n```"
          labels: ["{{ steps.write.outputs.text }}"]
          key: "{{ steps.write.outputs.text }}"
      - {id: fail, needs: write, command: cat said.txt; false, allow_failure: true}
      - {id: first, needs: write, approve: "{{ steps.write.outputs.text }}"}
      - {id: second, needs: first, approve: "{{ steps.first.note }}"}
"""


def run_jobs(pipeline, platform, text, note):
    """Run three jobs, of which the second answers with a note. Also return their logs."""
    files = {"said.txt": text, "said.json": json.dumps({"text": text})}
    ci = pipeline(FLOW, files, platform=platform)
    first = thread_job(ci)
    logs = [first.run("flow", "--park", as_json=False)]
    second = ci.job("answer", given=[first])
    logs.append(second.run("--respond", "first=yes", f"--note={note}", "--park", as_json=False))
    last = ci.job("last", given=[second])
    logs.append(last.run("--respond", "second=yes", as_json=False))
    assert [done.status for done in logs] == [0, 0, 0], logs
    return ci, [first, second, last], "".join(done.out + done.err for done in logs)


def live_parts(markdown: str) -> list[str]:
    """Return the HTML, links and headings in Markdown, and any text that a forge acts on."""
    tokens = MarkdownIt("commonmark").enable("table").parse(markdown)
    inner = [child for token in tokens for child in token.children or ()]
    live = [each.content for each in (*tokens, *inner) if each.type.startswith("html")]
    live += [str(each.attrs) for each in inner if each.type in ("link_open", "image")]
    live += [
        tokens[at + 1].content for at, each in enumerate(tokens) if each.type == "heading_open"
    ]
    # The workflow's own fence, which alone names no language, keeps its code exact.
    others = (each for each in (*tokens, *inner) if each.type != "fence" or each.info)
    shown = "\n".join(each.content for each in others if each.type != "inline")
    return live + [
        f"pwned: {found}" for found in re.findall(r"(?m)(?<!\w)@everyone|#7|^/merge", shown)
    ]


@on_both_forges
def test_hostile_text_is_escaped_in_logs_outputs_and_markdown(pipeline, platform):
    ci, jobs, log = run_jobs(pipeline, platform, HOSTILE, HOSTILE)
    assert "error::pwned" in log and "##[" not in log
    lines = re.split(r"[\r\n]", log)
    commands = {line.split("::")[1].split()[0] for line in lines if line.lstrip().startswith("::")}
    assert commands == ({"group", "endgroup", "warning"} if platform == "github" else set())
    assert "section_end:1:" not in log and log.count("section_end:") == log.count("section_start:")

    assert json.loads(jobs[-1].outputs["outputs"]) == {"text": HOSTILE}
    assert (jobs[-1].outputs["status"], len(jobs[-1].outputs)) == ("succeeded", 10)
    [request], [_] = ci.forge.requests, statuses(ci)
    sent = [call.body["body"] for call in ci.forge.calls if "body" in (call.body or ())]
    for markdown in (request.body, *sent[1:], *(job.summary for job in jobs)):
        markdown = re.sub(r"\A(<!-- baton:1 [^>\n]+ -->\n+){1,2}", "", markdown)
        assert not [part for part in live_parts(markdown) if "pwned" in part or "<!--" in part]
    assert not re.search(r"(?m)fixes #7|^/merge", request.body)  # These act even in code.
    assert all("hostile" in text for text in (request.body, *(job.summary for job in jobs)))
    assert not re.search(r"\n|@everyone|#7", request.title) and len(request.labels) == 1
    assert not getattr(ci.forge, "quick_actions", [])
    assert "<img src=x" not in (jobs[-1].state / "page.html").read_text()


def test_long_text_is_truncated_to_the_forges_limits(pipeline):
    text = "@漢<" * (GITHUB.body_bytes // 4)
    ci, jobs, _ = run_jobs(pipeline, "github", text, text[:20_000])
    [request], [comment] = ci.forge.requests, statuses(ci)
    assert len(request.title) == GITHUB.title_characters and request.title.endswith("…")
    assert "Cut here" in request.body and "/compare/" in request.body.rpartition("Made by")[2]
    assert max(len(request.body.encode()), len(comment.body.encode())) <= GITHUB.body_bytes
    assert jobs[-1].outputs["status"] == "succeeded"
    assert ci.job(pipeline=8).run("flow", "--park").status == 0
    assert ci.forge.requests == [request]  # its key was too long to hold, and is still known


@on_both_forges
def test_known_secret_is_masked_in_everything_published(pipeline, platform):
    body = """
        outputs: {text: steps.leak.outputs.text}
        steps:
          - id: leak
            workspace: new
            requires: {env: [SIGNING_KEY]}
            command: |
              echo > file; printf %s "$SIGNING_KEY" | base64; echo "$SIGNING_KEY"
              echo "{\\"text\\": \\"$SIGNING_KEY\\"}" > "$BATON_OUTPUT"
            output: {text: string}
            deliver:
              title: "{{ steps.leak.outputs.text }}"
              body: "{{ steps.leak.log }}"
              labels: ["{{ steps.leak.outputs.text }}"]
              key: "{{ steps.leak.outputs.text }}"
          - {id: ask, needs: leak, approve: "{{ steps.leak.outputs.text }}"}
    """
    secret, declared = "s3cr3tvalue0123456789", "secrets: [{key: SIGNING_KEY, description: Signs}]"
    ci = pipeline(body, {".baton/env/secrets.yaml": declared}, platform=platform)
    first = thread_job(ci, SIGNING_KEY=secret)
    logs = [first.run("flow", "--env", "SIGNING_KEY", "--park")]
    second = ci.job("answer", given=[first], SIGNING_KEY=secret)
    logs.append(second.run("--respond", "ask=yes", "--note", f"{secret} {ci.forge.token}"))
    published = [
        *(done.out + done.err for done in logs),
        *(job.summary for job in (first, second)),
        str(second.outputs),
        (second.state / "page.html").read_text(),
        str(ci.forge.requests),
        str(ci.forge.comments),
    ]
    assert all("REDACTED" in text for text in published)
    published.append(str([(call.path, call.query, call.body) for call in ci.forge.calls]))
    for form in (secret, b64encode(secret.encode()).decode(), ci.forge.token):
        assert not [text for text in published if form in text]
