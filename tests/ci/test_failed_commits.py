"""When git cannot commit or sign a step's work, a retry commits it without running the step."""

import pytest

from tests.ci.forges import push_by_hand
from tests.rigs.repos import git, write

SIGNER = r"""#!/bin/sh
cat >/dev/null
test ! -e "$0.off" || { echo "The passphrase has timed out." >&2; exit 2; }
printf '\n[GNUPG:] SIG_CREATED \n' >&2
printf -- '-----BEGIN PGP SIGNATURE-----\nx\n-----END PGP SIGNATURE-----\n'
"""
FILTER = '#!/bin/sh\ntest ! -e "$0.off" && cat\n'
STEPS = """
steps:
  - {id: left, workspace: new, command: echo >left}
  - {id: right, needs: [], workspace: new, command: echo >right}
  - id: edit
    needs: [left, right]
    workspace: new
    once: true
    command: |
      mark edit; echo >own; git add own; git commit -qm Own
      rm left; echo work >a.dat; echo '{"n": 7}' >$BATON_OUTPUT; touch %s.off
  - {id: use, needs: edit, env: {N: "{{ steps.edit.outputs.n }}"}, command: mark $N $(cat a.dat)}
"""


def refs_in(repo, prefix):
    return git(repo, "for-each-ref", "--format=%(refname)", prefix).split()


def configured(clone, program, cause):
    settings = {"gpg.program": program, "commit.gpgsign": "true"}
    if cause == "filter":
        settings = {
            "filter.f.clean": program,
            "filter.f.smudge": "cat",
            "filter.f.required": "true",
        }
    for key, value in settings.items():
        git(clone.repo, "config", key, value)
    return clone


@pytest.fixture
def broken_commit(pipeline, tmp_path):
    """A project whose step `edit` breaks the program that Baton's commit needs."""

    def make(cause):
        program = tmp_path / "program"
        write(tmp_path, {"program": FILTER if cause == "filter" else SIGNER})
        ci = pipeline(STEPS % program, {".gitattributes": "*.dat filter=f\n"})
        return ci, program, program.with_suffix(".off")

    return make


@pytest.mark.parametrize("cause", ["signature", "filter"])
def test_retry_after_a_failed_commit_does_not_rerun_the_step(broken_commit, cause):
    ci, program, broken = broken_commit(cause)
    baton = configured(ci.laptop(), program, cause)
    done = baton("run", "flow", "--json")
    assert (done.steps["edit"]["code"], "only commits" in done.err) == ("commit_failed", True)
    assert baton("retry", "last").status == 0
    assert baton("resume", "last", "--json").steps["edit"]["code"] == "commit_failed"
    broken.unlink()
    assert baton("retry", "last").status == 0
    done = baton("resume", "last", "--json")
    assert (done.status, ci.marks) == (0, ["edit", "7 work"]), done
    changes = done.steps["edit"]["changes"]
    names = git(baton.repo, "diff", "--name-status", "--no-renames", changes["from"], changes["to"])
    assert (names.split(), len(changes["commits"])) == (["A", "a.dat", "D", "left", "A", "own"], 2)
    signed = "gpgsig" in git(baton.repo, "cat-file", "commit", changes["to"])
    assert (signed, done.data["kept"]) == (cause == "signature", [])


@pytest.mark.parametrize("is_saved", [True, False])
def test_once_step_with_a_failed_commit_is_never_repeated(broken_commit, is_saved):
    ci, program, broken = broken_commit("signature")
    first = configured(ci.job(), program, "signature")
    run = first.run("flow", "--no-push", "--handoff").data["run"]
    broken.unlink()
    if not is_saved:
        git(first.repo, "update-ref", "-d", *refs_in(first.repo, "refs/baton/kept"))
        assert first("retry", run).status == 0
        done = first("resume", run, "--json")
    else:
        second = configured(ci.job(given=[first]), program, "signature")
        done = second.run("--run", run, "--retry-failed")
    assert ci.marks == ["edit", "7 work"][: 1 + is_saved], done
    assert done.steps["edit"]["code"] == (None if is_saved else "interrupted")


def test_retry_of_a_failed_commit_keeps_a_manual_push_and_the_saved_work(broken_commit):
    ci, program, broken = broken_commit("signature")
    first = configured(ci.job(), program, "signature")
    run = first.run("flow").data["run"]
    theirs = push_by_hand(ci, f"baton/{run}/right/p1", {"fix": "mine"})
    broken.unlink()
    done = ci.job(given=[first]).run("--run", run, "--retry-failed")
    assert (done.status, ci.marks) == (0, ["edit", "7 work"]), done.err
    assert ci.refs()[f"heads/baton/{run}/right/p1"] == theirs


def test_unsignable_merge_is_reported_as_a_signing_error(pipeline, tmp_path):
    write(tmp_path, {"program": SIGNER})
    command = f"touch {tmp_path}/program.off"
    lapse = f"  - {{id: lapse, needs: [left, right], workspace: checkout, command: {command}}}\n"
    body = STEPS.replace(
        "  - id: edit\n    needs: [left,", f"{lapse}  - id: edit\n    needs: [lapse, left,"
    )
    ci = pipeline(body % "x")
    done = configured(ci.laptop(), tmp_path / "program", "signature")("run", "flow", "--json")
    assert (done.steps["edit"]["code"], ci.marks) == ("commit_failed", [])
    assert "could not sign" in done.err


def test_merge_for_a_read_only_step_needs_no_signature(pipeline, tmp_path):
    write(tmp_path, {"program": SIGNER})
    ci = pipeline(f"""
        steps:
          - {{id: a, workspace: new, command: echo >a}}
          - {{id: b, needs: [], workspace: new, command: echo >b}}
          - {{id: lapse, needs: [a, b], workspace: checkout, command: touch {tmp_path}/program.off}}
          - {{id: test, needs: [a, b, lapse], command: cat a b}}
    """)
    assert configured(ci.laptop(), tmp_path / "program", "signature")("run", "flow").status == 0
