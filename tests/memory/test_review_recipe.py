"""What the `review` recipe reads and posts as a pull request goes on."""

import json

from runner.recipes.built_in import recipe_for

# It answers with the file `answer` of the head, where $OWN and $OTHER stand for threads' ids.
REVIEWER = r"""
prompt=$(cat)
id_of() { echo "$prompt" | grep -o '"id":"[^{]*"own":'$1 | cut -d'"' -f4; }
answer=$(sed "s|\$OWN|$(id_of true)|; s|\$OTHER|$(id_of false)|" answer)
echo "{\"outputs\": $answer, \"tokens\": 10}" > "$BATON_RESULT"
"""
FINDING = {"path": "a.py", "line": 1, "end_line": 1, "body": "It is wrong.", "suggestion": ""}


def answer(summary, findings=(), fixed=()):
    fixed = [{"id": each, "how": "Fixed now."} for each in fixed]
    return {"answer": json.dumps({"summary": summary, "findings": findings, "fixed": fixed})}


def test_it_is_quiet_without_news_and_resolves_only_its_own_threads(project, tmp_path):
    tool = {"command": REVIEWER, "tokens": True}
    files = {
        ".baton/config.yaml": json.dumps({"tools": {"default": "t"}, "custom_tools": {"t": tool}}),
        ".baton/workflows/review.yaml": recipe_for("review", tmp_path).text,
    }
    team = project(None, files=files)
    forge, request = team.forge, team.pull_request({"a.py": "1\n", **answer("First.", [FINDING])})

    def pipeline(files=None):
        if files is not None:
            team.push("topic", files)
            forge.sync_heads()
        action = "opened" if files is None else "updated"
        return team.pipeline(forge.event_for("pull_request", request, action=action), "review")

    def summaries():
        return [each.body.rpartition("\n")[2] for each in forge.request_reviews]

    assert pipeline().play_all().status == 0
    [own] = forge.review_threads
    copied = forge.add_review_thread(request.number, "writer", own.comments[0].body)

    done = pipeline(answer("Second.", [FINDING], ["$OWN", "$OTHER"])).play_all()
    assert done.data["status"] == "succeeded", done
    assert (own.resolved, len(own.comments)) == (True, 2)
    assert (copied.resolved, len(copied.comments)) == (False, 1)

    done = pipeline({}).play("start")
    assert (done.data["status"], done.steps["look"]["status"]) == ("succeeded", "skipped")
    assert summaries() == ["First."]

    assert team.pipeline(team.comment(request, "/baton review"), "review").play_all().status == 0
    assert summaries() == ["First.", "Second."]
