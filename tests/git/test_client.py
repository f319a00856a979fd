"""The door to git, and origin."""

import os
from http.server import BaseHTTPRequestHandler

import pytest

from runner.errors import BatonError
from runner.git.client import Git
from runner.git.config import pin
from runner.git.remote import Origin
from tests.rigs.loopback import LoopbackServer
from tests.rigs.repos import commit, git, write
from tests.workspace.rig import in_loop, project

MAIN = "refs/heads/main"


async def origin_of(checkout, **options):
    return Origin(await pin(checkout, os.environ, checkout.parent / "scratch"), **options)


@in_loop
async def test_calls_ignore_another_repositorys_variables_and_fail_in_gits_words(tmp_path):
    door = Git(project(tmp_path), {**os.environ, "GIT_INDEX_FILE": "/nowhere"})
    assert await door.items("ls-files", "-z") == [".gitignore", "a.txt", "src/b.txt"]
    blob = await door.text("hash-object", "-w", "--stdin", stdin=b"\xff\n")
    assert await door.run("cat-file", "blob", blob) == b"\xff\n"
    assert (await door.attempt("cat-file", "-e", "1" * 40)).returncode
    with pytest.raises(BatonError, match=r"git show failed .* unknown revision"):
        await door.run("show", "nothing")


@in_loop
async def test_pinned_settings_keep_their_values_whatever_is_written_later(tmp_path):
    checkout, odd = project(tmp_path), 'a "b" \\ ; # \n\tc '
    for key in ('filter.o"d.d.clean', "user.name"):
        git(checkout, "config", key, odd)
    pinned = await pin(checkout, os.environ, tmp_path / "scratch")
    for key in ('filter.o"d.d.clean', "user.name"):
        git(checkout, "config", key, "later")
        assert await pinned.git.text("config", key) == odd


@in_loop
async def test_each_ref_has_its_own_result_in_the_remotes_words(tmp_path):
    checkout = project(tmp_path)
    hook = '#!/bin/sh\ncase $1 in */shut) echo "Ask the owner." >&2; exit 1; esac\n'
    write(tmp_path / "origin.git/hooks", {"update": hook})
    old, new = git(checkout, "rev-parse", "HEAD"), commit(checkout, {})
    origin = await origin_of(checkout)
    results = await origin.push({MAIN: new, "refs/heads/shut": new})
    assert results[MAIN].ok and "remote: Ask the owner." in results["refs/heads/shut"].reason
    assert git(checkout, "rev-parse", "origin/main") == old
    assert (await origin.push({MAIN: old}))[MAIN].stale
    assert (await origin.push({MAIN: old}, leases={MAIN: new}))[MAIN].ok
    assert await origin.ls_remote("refs/heads/*") == {MAIN: old}


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (429, 3), (403, 1), (404, 1)])
@in_loop
async def test_only_a_passing_fault_is_tried_again(tmp_path, status, tries):
    seen = []

    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            if "receive-pack" in self.path:
                seen.append(self.path)
            self.send_error(status)

    checkout = project(tmp_path)
    with LoopbackServer(Refusing) as server:
        git(checkout, "remote", "set-url", "origin", f"{server.url}/r")
        origin = await origin_of(checkout, pauses=(0, 0))
        result = await origin.push({MAIN: git(checkout, "rev-parse", "HEAD")})
    assert not result[MAIN].ok and len(seen) == tries


@in_loop
async def test_a_push_that_shows_progress_has_no_time_limit_and_its_meter_is_not_quoted(tmp_path):
    checkout = project(tmp_path)
    meter = r"for n in $(seq 25); do printf 'Resolving deltas: %s%%\r' $n; sleep 0.1; done"
    write(tmp_path / "origin.git/hooks", {"update": f"#!/bin/sh\n{meter}\necho No.; exit 1\n"})
    origin = await origin_of(checkout, time_limit=2, pauses=())
    result = (await origin.push({MAIN: commit(checkout, {"new": "file"})}))[MAIN]
    assert result.reason.split("\n")[:2] == ["[remote rejected] (hook declined)", "remote: No."]


@in_loop
async def test_a_push_that_hangs_is_stopped(tmp_path):
    checkout = project(tmp_path)
    write(tmp_path / "origin.git/hooks", {"pre-receive": "#!/bin/sh\nsleep 60\n"})
    origin = await origin_of(checkout, time_limit=0.3, pauses=())
    assert "timed out" in (await origin.push({MAIN: commit(checkout, {})}))[MAIN].reason
