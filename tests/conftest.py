"""Fixtures for every test: a clean environment always, and isolation and Gitea on request."""

import gc
import os
import signal
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pytest
from hypothesis import HealthCheck, settings

from tests.rigs import environment, warm_jobs
from tests.rigs.act import Act
from tests.rigs.gitlab_local import GitLabLocal
from tests.rigs.isolation import Network
from tests.rigs.pipelines import install_variables, snapshot

settings.register_profile(
    "baton",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("baton")


def pytest_configure():
    """Reset signals that `&` or nohup ignore, so that programs under test do not inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_collection():
    """Collect garbage less often. Each full pass visits every module and every collected test."""
    gc.set_threshold(20_000)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run tests/thorough.txt")


def pytest_collection_modifyitems(config, items):
    lines = Path(__file__).with_name("thorough.txt").read_text().splitlines()
    costly = set() if config.getoption("thorough") else {f"tests/{line}" for line in lines}
    config.hook.pytest_deselected(items=[each for each in items if each.nodeid in costly])
    items[:] = [each for each in items if each.nodeid not in costly]


def pytest_collection_finish():
    gc.freeze()


def pytest_xdist_auto_num_workers():
    """Use one worker more than there are cores, since tests often wait for a process or timer."""
    return min(os.cpu_count() + 1, 12)


@pytest.fixture(scope="session", autouse=True)
def _clean_session(tmp_path_factory):
    """Give fixtures with a wider scope than one test a clean environment too."""
    path = environment.search_path(tmp_path_factory.mktemp("path"))
    with environment.only(environment.clean_environment(tmp_path_factory.mktemp("home"), path)):
        yield


@pytest.fixture(autouse=True)
def _clean_test(_clean_session, tmp_path_factory):
    # Not mktemp, which lists the whole folder for each test.
    home = Path(mkdtemp(prefix="home-", dir=tmp_path_factory.getbasetemp()))
    with environment.only(environment.clean_environment(home, os.environ["PATH"])):
        yield


@pytest.fixture(scope="session")
def network():
    """This worker's loopback-only network. A wider fixture uses `with network.entered():`."""
    with closing(Network()) as made:
        yield made


@pytest.fixture
def isolated(network):
    """Run the test, and the threads and processes that it starts, with only loopback."""
    with network.entered():
        yield


@pytest.fixture(scope="session")
def _gitea_server(network, tmp_path_factory):
    from tests.rigs.gitea import serve

    with ExitStack() as stack:
        with network.entered():
            server = stack.enter_context(serve(tmp_path_factory.mktemp("gitea")))
        yield server


@pytest.fixture
def gitea(isolated, _gitea_server):
    """A Gitea that this worker's tests share. The test is isolated with it."""
    return _gitea_server


@pytest.fixture(scope="session")
def baton_snapshot(tmp_path_factory):
    """The Baton that pipelines install: a repository with what ships from this checkout."""
    return snapshot(tmp_path_factory.mktemp("baton"))


@pytest.fixture
def act(isolated, baton_snapshot, tmp_path):
    """`act(origin).run(...)`: see rigs/act.py."""
    return partial(Act, baton=baton_snapshot, folder=tmp_path)


@pytest.fixture
def gitlab(isolated, baton_snapshot, tmp_path):
    """`gitlab(origin).run(...)`: see rigs/gitlab_local.py."""
    return partial(GitLabLocal, baton=baton_snapshot, folder=tmp_path)


@pytest.fixture(scope="session")
def _warm_server(network, baton_snapshot, tmp_path_factory):
    with ExitStack() as stack:
        server = warm_jobs.serving(
            baton_snapshot, install_variables(), tmp_path_factory.mktemp("warm")
        )
        with network.entered():
            address = stack.enter_context(server)
        yield address


@pytest.fixture
def warm(request, _warm_server, monkeypatch):
    """Fork the Baton of each job, unless the test is marked `cold`: see rigs/warm_jobs.py."""
    if not request.node.get_closest_marker("cold"):
        monkeypatch.setenv(warm_jobs.VARIABLE, _warm_server)


@pytest.fixture(params=["github", "gitlab"])
def team(request, act, gitlab, warm, tmp_path):
    """A team on each forge: see rigs/team.py. For one forge, parametrize it with `indirect`."""
    from tests.rigs.team import open_team

    runner = act if request.param == "github" else gitlab
    with open_team(request.param, runner, tmp_path) as made:
        yield made
