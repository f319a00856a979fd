"""The test rigs provide the isolation and behaviour that other tests rely on."""

import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.rigs import environment, repos, tools


def test_isolated_test_shares_a_private_network_with_its_threads_and_children(network):
    def namespace():
        return Path("/proc/thread-self/ns/net").stat().st_ino

    outside = namespace()
    with network.entered(), ThreadPoolExecutor() as pool:
        assert pool.submit(namespace).result() == namespace() != outside
        assert subprocess.check_output([tools.need("ip"), "route"]) == b""
        with socket.create_server(("127.0.0.1", 0)) as server:
            connect = f"import socket; socket.create_connection({server.getsockname()})"
            subprocess.run([sys.executable, "-c", connect], check=True)
    assert namespace() == outside


@pytest.mark.parametrize(
    ("in_ci", "outcome"), [(True, pytest.fail.Exception), (False, pytest.skip.Exception)]
)
def test_missing_tool_fails_in_ci_and_skips_elsewhere_even_if_on_the_machines_path(
    in_ci, outcome, tmp_path, monkeypatch
):
    repos.write(tmp_path, {"claude": "#!/bin/sh\n"})
    monkeypatch.setattr(tools, "MACHINE_PATH", str(tmp_path))
    monkeypatch.setattr(tools, "TOOLS", tmp_path / "empty")
    monkeypatch.setattr(tools, "IN_CI", in_ci)
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception)) as raised:
        tools.need("claude")
    assert raised.type is outcome


def test_test_path_hides_only_the_agent_clis(tmp_path, monkeypatch):
    repos.write(tmp_path / "bin", {"codex": "#!/bin/sh\n", "other": "#!/bin/sh\n"})
    monkeypatch.setattr(environment, "MACHINE_PATH", str(tmp_path / "bin"))
    path = environment.search_path(tmp_path / "scratch")
    assert shutil.which("other", path=path)
    assert not shutil.which("codex", path=path)


def test_gitea_takes_a_push_with_a_token_until_it_is_revoked(gitea, tmp_path):
    token = gitea.new_token()
    origin = gitea.with_token(gitea.new_repo(), token)
    repo = repos.seeded_repo(tmp_path / "repo", origin=origin)
    head = repos.commit(repo, {"a.txt": "a"})
    repos.git(repo, "push")
    clone = repos.shallow_clone(origin, tmp_path / "clone")
    assert repos.git(clone, "rev-list", "HEAD") == head

    gitea.revoke(token)
    with pytest.raises(AssertionError, match="Authentication failed"):
        repos.git(repo, "push", "origin", "HEAD:refs/heads/late")
