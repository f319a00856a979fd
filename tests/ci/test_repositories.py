"""Handoffs with unusual file and branch names, and with a checkout's SSH key."""

import shlex

from tests.rigs.repos import git, write

BRANCH = "x/é'$(touch${IFS}pwned)\"#{a}"
NAMES = ["-rf", "a b", "é 字", "*", ":(top)x", "line\nbreak", 'quote"\\']
FLOW = """
    inputs: {script: string}
    steps:
      - {id: one, workspace: new, env: {SCRIPT: "{{ inputs.script }}"}, command: eval "$SCRIPT"}
      - {id: two, needs: one, workspace: new, requires: {labels: [later]}, command: touch two}
"""
# Stands in for ssh: it lets in whoever names the key, and runs git's command here.
SSH = """#!/bin/bash
    test "$1" = -i && test -f "$2" || { echo 'Permission denied (publickey).' >&2; exit 255; }
    exec bash -c "${@: -1}"
"""


def test_handoff_preserves_unusual_file_and_branch_names(pipeline):
    ci = pipeline(FLOW)
    git(ci.repo, "push", "--quiet", "origin", f"HEAD:refs/heads/{BRANCH}")
    first = ci.job(branch=BRANCH)
    first.run("flow", "--handoff", "--input", f"script=touch -- {shlex.join(NAMES)}")
    done = ci.job("next", given=[first], branch=BRANCH).run("--labels", "later")

    assert (done.status, done.data["base"]["ref"], done.data["unpushed"]) == (0, BRANCH, [])
    listed = git(
        ci.fetched(), "diff", "-z", "--name-only", "main", done.steps["two"]["changes"]["to"]
    )
    assert sorted(listed.split("\0")[:-1]) == sorted([*NAMES, "two"])
    assert not list(ci.folder.rglob("pwned"))


def test_next_job_pushes_with_its_own_ssh_key_after_the_first_is_refused(pipeline):
    ci = pipeline(FLOW)
    write(ci.folder, {"ssh": SSH})

    def job(name, files, **options):
        made = ci.job(name, RUNNER_TEMP=ci.folder / name, **options)
        write(ci.folder / name, files)
        command = f'"{ci.folder}/ssh" -i "$RUNNER_TEMP/key" -o StrictHostKeyChecking=yes'
        git(made.repo, "config", "core.sshCommand", command)
        git(made.repo, "remote", "set-url", "origin", f"git@forge.invalid:{ci.origin}")
        return made

    first = job("first", {"key": ""})
    refused = first.run(
        "flow",
        "--handoff",
        "--input",
        "script=mark one; touch one; rm " + str(ci.folder / "first/key"),
    )
    assert "publickey" in refused.data["unpushed"][0]["reason"]
    done = job("next", {"key": ""}, given=[first]).run("--labels", "later")

    assert (done.status, done.data["unpushed"], ci.marks) == (0, [], ["one"])
    pushed = {step["changes"]["to"] for step in done.steps.values()}
    assert set(ci.refs("refs/heads/baton/").values()) == pushed
