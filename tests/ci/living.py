"""A generated project whose run follows the pull request that it opened."""

from tests.ci.generated import Generated

FOLLOW = """
    on: {comment: "*"}
    steps:
      - {id: change, workspace: new, command: 'mark change; echo 1 >> a', deliver: pr}
      - {id: news, needs: change, wait: {for: [checks_failed, feedback]}}
      - id: address
        needs: news
        if: steps.news.outputs.reason == 'checks_failed' || steps.news.outputs.reason == 'feedback'
        workspace: new
        env: {WHY: "{{ steps.news.outputs.reason }}"}
        command: mark $WHY; echo 1 >> a
        deliver: push
        loop: {back_to: news, max_iterations: 5}
"""


def started(pipeline, body=FOLLOW, platform="github", files=None):
    """Return a project, and the pipeline of a comment on an issue. No job of it has run."""
    project = Generated(pipeline(body, files, platform=platform))
    project.uploads = True
    return project, project.pipeline(project.comment(project.forge.add_issue(), "/baton do it"))


def following(pipeline, body=FOLLOW, platform="github"):
    """Return a project, its run's id and the pull request at which that has parked."""
    project, first = started(pipeline, body, platform)
    done = first.play_all()
    assert (done.status, done.data["status"]) == (0, "waiting"), done
    return project, first.run, project.forge.requests[0]


def listed(ci) -> list[str]:
    return sorted(ci.refs("refs/baton/parked/v1-"))
