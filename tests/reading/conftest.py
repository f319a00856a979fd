"""A loopback forge of each kind, with its origin and a clone."""

import asyncio
import os

import pytest

from providers.triggers import ForgeEvent
from runner.project.forge_client import ForgeClient
from runner.project.project import Project
from runner.reading.event import EVERYTHING, read_event
from runner.reading.step import read
from runner.secrets.masker import Masker
from tests.ci.conftest import _no_api_pauses  # noqa: F401
from tests.rigs.baton import workflow
from tests.rigs.forge_github import FakeGitHub
from tests.rigs.forge_gitlab import FakeGitLab
from tests.rigs.forked import Forked
from tests.rigs.repos import bare_origin, commit, git, seeded_repo, shallow_clone, write

SECRET = "s3cr3t-value-0123456789"


class Site:
    def __init__(self, forge, folder):
        self.forge, self.is_gitlab = forge, isinstance(forge, FakeGitLab)
        forge.origin = bare_origin(folder / "origin")
        self.author = seeded_repo(folder / "author", {"a.py": "old\n"}, forge.origin)
        self.clone = shallow_clone(forge.origin, folder / "clone")
        address = f"{forge.url}/{forge.path}"
        git(self.clone, "remote", "set-url", "origin", address)
        git(self.clone, "config", f"url.{forge.origin.as_uri()}.insteadOf", address)
        prefix = "GITLAB" if self.is_gitlab else "GH"
        self.token_variable = f"{prefix}_TOKEN"
        self.env = {f"{prefix}_HOST": forge.url, self.token_variable: forge.token}

    def pull_request(self, fork=False, **fields):
        head = commit(self.author, {"a.py": "new\n"})
        git(self.author, "push", "-q", "origin", f"HEAD:refs/{'forks' if fork else 'heads'}/topic")
        request = self.forge.add_request("topic", fork=fork, commit=head, **fields)
        if fork:
            self.forge.git("update-ref", "-d", "refs/forks/topic")
        return request

    def baton(self, body):
        """The command, in a checkout that has this workflow as an uncommitted edit."""
        write(self.clone, workflow(body))
        return Forked(self.clone, **self.env)

    def event(self, kind="comment", paths=EVERYTHING, **fields):
        event = ForgeEvent(kind, **fields)
        return self._call(lambda *given: read_event(*given, event, event.text, paths)).value

    def read(self, **spec):
        return self._call(lambda *given: read(*given, spec))

    def _call(self, work):
        async def call():
            project = await Project.open(self.clone, os.environ | self.env, None)
            forge = ForgeClient(project, project.secrets())
            return await work(forge, project, Masker([("KEY", SECRET)]))

        return asyncio.run(call())


@pytest.fixture(params=[FakeGitHub, FakeGitLab])
def site(request, tmp_path):
    with request.param() as forge:
        yield Site(forge, tmp_path)
