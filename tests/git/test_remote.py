"""Pushing to origin: results for each ref, retries and timeouts."""

import os
from http.server import BaseHTTPRequestHandler

import pytest

from runner.git.config import pin
from runner.git.remote import Origin
from tests.rigs.loopback import LoopbackServer
from tests.rigs.repos import commit, git, write
from tests.workspace.rig import in_loop, project

pytestmark = pytest.mark.slow

MAIN = "refs/heads/main"


async def origin_of(checkout, **options):
    return Origin(await pin(checkout, os.environ, checkout.parent / "scratch"), **options)


@in_loop
async def test_push_returns_a_result_for_each_ref_with_the_remotes_message(tmp_path):
    checkout = project(tmp_path)
    hook = '#!/bin/sh\ncase $1 in */shut) echo "Ask the owner." >&2; exit 1; esac\n'
    write(tmp_path / "origin.git/hooks", {"update": hook})
    old, new = git(checkout, "rev-parse", "HEAD"), commit(checkout, {})
    origin = await origin_of(checkout)
    results = await origin.push({MAIN: new, "refs/heads/shut": new})
    assert results[MAIN].ok and "remote: Ask the owner." in results["refs/heads/shut"].reason
    assert git(checkout, "rev-parse", "origin/main") == old
    assert await origin.ls_remote("refs/heads/*") == {MAIN: new}


@in_loop
async def test_push_moves_a_ref_backwards_only_with_a_lease(tmp_path):
    checkout = project(tmp_path)
    old, new = git(checkout, "rev-parse", "HEAD"), commit(checkout, {})
    origin = await origin_of(checkout)
    assert (await origin.push({MAIN: new}))[MAIN].ok
    assert (await origin.push({MAIN: old}))[MAIN].stale
    assert (await origin.push({MAIN: old}, leases={MAIN: new}))[MAIN].ok
    assert await origin.ls_remote("refs/heads/*") == {MAIN: old}


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (429, 3), (403, 1), (404, 1)])
@in_loop
async def test_push_retries_only_transient_http_errors(tmp_path, status, tries):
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
async def test_push_progress_resets_the_timeout_and_is_left_out_of_the_message(tmp_path):
    checkout = project(tmp_path)
    meter = r"for n in $(seq 25); do printf 'Resolving deltas: %s%%\r' $n; sleep 0.1; done"
    write(tmp_path / "origin.git/hooks", {"update": f"#!/bin/sh\n{meter}\necho No.; exit 1\n"})
    origin = await origin_of(checkout, time_limit=2, pauses=())
    result = (await origin.push({MAIN: commit(checkout, {"new": "file"})}))[MAIN]
    assert result.reason.split("\n")[:2] == ["[remote rejected] (hook declined)", "remote: No."]


@in_loop
async def test_silent_push_times_out(tmp_path):
    checkout = project(tmp_path)
    write(tmp_path / "origin.git/hooks", {"pre-receive": "#!/bin/sh\nsleep 60\n"})
    origin = await origin_of(checkout, time_limit=0.3, pauses=())
    assert "timed out" in (await origin.push({MAIN: commit(checkout, {})}))[MAIN].reason
