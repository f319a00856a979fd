"""`setup.cache`: what a later worktree's setup finds, and who may add to it."""

import asyncio
import io
import json
import shutil
import time
import zipfile
from http.server import BaseHTTPRequestHandler

import pytest

from runner.workspace import cache_store
from tests.rigs.baton import workflow
from tests.rigs.jobs import Ci
from tests.rigs.loopback import LoopbackServer
from tests.rigs.npm_registry import NpmRegistry
from tests.rigs.repos import git, write
from tests.rigs.tools import need

WHEEL = "greet-1-py3-none-any.whl"


class WheelServer(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.downloads += 1
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as wheel:
            wheel.writestr("greet.py", "")
            wheel.writestr(
                "greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1"
            )
            wheel.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
            wheel.writestr("greet-1.dist-info/RECORD", "")
        self.send_response(200)
        self.send_header("Cache-Control", "max-age=3600")
        self.send_header("Content-Length", str(packed.tell()))
        self.end_headers()
        self.wfile.write(packed.getvalue())

    def log_message(self, *_):
        """Keep the tests' output quiet."""


@pytest.mark.slow
@pytest.mark.parametrize("isolation", ["sandbox", "none"])
def test_a_second_setup_finds_pips_and_npms_caches_and_nothing_of_an_agents(
    isolated, tmp_path, isolation
):
    need("bwrap")
    folders = '"${PIP_CACHE_DIR:-$HOME/.cache/pip}" "${npm_config_cache:-$HOME/.npm}"'
    agent = f'for f in {folders}; do echo x > "$f/planted"; done; echo "{{}}" > "$BATON_RESULT"'
    with LoopbackServer(WheelServer) as wheels, NpmRegistry() as npm:
        wheels.downloads = 0
        locked = {"node_modules/greet": npm.publish("greet", "1.0.0", {"index.js": ""})}
        wanted = {"dependencies": {"greet": "1.0.0"}}
        body = f"""
            defaults: {{ requires: {{ isolation: {isolation} }} }}
            setup:
              command: |
                python3 -m pip download -q --no-index --dest deps --trusted-host 127.0.0.1 \\
                  --disable-pip-version-check {wheels.url}/{WHEEL}
                npm ci --no-audit
                find {folders} -name planted > deps/planted
              cache: [~/.cache/pip, ~/.npm]
            steps:
              - {{ id: agent, workspace: new, prompt: Work. }}
              - id: second
                needs: [agent]
                workspace: new
                command: test ! -s deps/planted && test -d node_modules/greet && test -f deps/*.whl
        """
        files = {
            "package.json": json.dumps(wanted),
            "package-lock.json": json.dumps(
                {"lockfileVersion": 3, "packages": {"": wanted, **locked}}
            ),
            ".gitignore": "deps/\nnode_modules/\n",
            ".baton/config.yaml": json.dumps(
                {"tools": {"default": "toy"}, "custom_tools": {"toy": {"command": agent}}}
            ),
        }
        npm.served = _ServedOnce(npm.served)
        with Ci(tmp_path, body, files, platform="generic") as ci:
            done = ci.run(**npm.env)
    assert done.data["status"] == "succeeded", done.err
    assert wheels.downloads == 1 and "/greet/-/1.0.0.tgz" not in npm.served


class _ServedOnce(dict):
    get = lambda self, path: self.pop(path, None)  # noqa: E731


def flow(*steps, cache="[deps]", setup="mkdir -p deps; ls deps > seen; sh install.sh", more=""):
    lines = [f"setup: {{ command: {json.dumps(setup)}, cache: {cache}{more} }}", "steps:"]
    return "\n".join([*lines, *(f"  - {step}" for step in steps)])


FILES = {".gitignore": "deps\nseen\n", "install.sh": "echo > deps/base\n"}
LOOK = "{ id: look, workspace: new, command: 'mark saw $(cat seen)' }"


def marks(ci):
    return (ci.stage / "marks").read_text().splitlines()


def test_setup_on_a_steps_work_gets_the_cache_but_adds_nothing_to_it(tmp_path):
    edit = "echo 'echo > deps/from-branch' > install.sh; echo > deps/from-step"
    inner = [
        {"id": "edit", "workspace": "continue", "command": edit},
        {"id": "again", "needs": ["edit"], "command": "test -e deps/from-branch"},
    ]
    body = flow(
        json.dumps({"id": "work", "workspace": "new", "workflow": {"steps": inner}}),
        "{ id: next, needs: [work], workspace: new, command: 'mark saw $(cat seen)' }",
        more=", watch: [install.sh]",
    )
    with Ci(tmp_path, body, FILES, platform="generic") as ci:
        for _ in range(2):
            done = ci.run()
            assert done.data["status"] == "succeeded", done.err
        assert marks(ci) == ["saw base", "saw base"]


def test_a_cache_follows_the_base_and_starts_afresh_when_it_is_old(tmp_path, monkeypatch):
    with Ci(tmp_path, flow(LOOK), FILES, platform="generic") as ci:
        ci.run()
        write(ci.repo, {"install.sh": "echo > deps/newer\n"})
        git(ci.repo, "commit", "-qam", "Newer")
        ci.run()
        ci.run()
        monkeypatch.setattr(cache_store, "MAX_AGE", 0)
        ci.run()
        assert marks(ci) == ["saw", "saw base", "saw base newer", "saw"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("echo > deps/pyvenv.cfg", "it is a virtual environment"),
        ("mkdir deps/py311; echo > deps/py311/pyvenv.cfg", "it holds virtual environments"),
        ("rmdir deps; ln -s ~ deps", "setup left no such folder"),
        ("rmdir deps", "setup left no such folder"),
    ],
)
def test_what_cannot_be_kept_is_named_and_fails_nothing(tmp_path, script, reason):
    with Ci(tmp_path, flow(LOOK), FILES | {"install.sh": script}, platform="generic") as ci:
        assert ci.run().data["status"] == "succeeded"
        assert f"deps was not kept: {reason}" in ci("logs", "last").out
        assert not list(ci.home.rglob("entry.json"))


def test_no_link_in_a_cache_leads_to_what_a_step_wrote(tmp_path):
    """uv links a built wheel to its unpacked files by an absolute path."""
    install = """
        test -e deps/wheel && cat deps/wheel > seen && ls deps >> seen && exit
        echo clean > deps/archive; ln -s "$PWD/deps/archive" deps/wheel; ln -s "$PWD/own" deps/own
    """
    body = flow(
        "{ id: first, workspace: new, command: 'echo planted | tee deps/archive own; exit 1' }",
        LOOK.replace("look,", "look, needs: [first], if: always(),"),
    )
    with Ci(tmp_path, body, FILES | {"install.sh": install}, platform="generic") as ci:
        ci.run()
        assert marks(ci) == ["saw clean archive wheel"]


def test_nested_and_read_only_folders_are_kept_and_cleaned(tmp_path):
    install = "test -d deps/mod && exit; mkdir deps/mod; echo > deps/mod/a; chmod -R a-w deps"
    body = flow(LOOK, cache="[deps/mod, deps]", setup="sh install.sh; ls deps/mod > seen")
    files = FILES | {"install.sh": f"mkdir -p deps; {install}"}
    with Ci(tmp_path, body, files, platform="generic") as ci:
        ci.run(), ci.run()
        assert "Restored setup's cache: deps." in ci("logs", "last").out
        assert marks(ci) == ["saw a", "saw a"]
        # An ordinary user, and a CI's runner, can delete only what is in writable folders.
        [store] = ci.home.rglob(cache_store.FOLDER)
        assert all(each.stat().st_mode & 0o200 for each in store.rglob("*") if each.is_dir())
        for kept in (["last"], ["--older-than", "1d"]):
            assert "caches" not in ci("clean", *kept).out
        assert "2 of setup's caches" in ci("clean", "--dry-run").out
        assert "2 of setup's caches" in ci("clean").out
        assert [each.name for each in store.iterdir()] == [".lock"]


def test_a_damaged_cache_is_replaced(tmp_path):
    with Ci(tmp_path, flow(LOOK), FILES, platform="generic") as ci:
        ci.run()
        shutil.rmtree(next(ci.home.rglob("entry.json")).with_name("files"))
        ci.run(), ci.run()
        assert marks(ci) == ["saw", "saw", "saw base"]


def test_a_folder_that_a_step_could_reach_while_it_was_copied_is_not_kept(tmp_path):
    write(tmp_path, {"home/a": ""})
    store, answers = cache_store.CacheStore(tmp_path), iter([True, False])
    entry = cache_store.CacheEntry(time.time(), "base")
    assert not asyncio.run(store.save("a1", tmp_path / "home", entry, tmp_path, answers.__next__))
    assert [each.name for each in store.folder.iterdir()] == [".lock"]


def test_a_cache_that_holds_setups_secret_is_not_kept(tmp_path):
    setup = 'mkdir -p "$PIP_CACHE_DIR"; echo "$FEED_TOKEN" > "$PIP_CACHE_DIR/url"; : > seen'
    body = flow(LOOK, cache="[~/.cache/pip]", setup=setup, more=", requires: {env: [FEED_TOKEN]}")
    with Ci(tmp_path, body, FILES, platform="generic") as ci:
        ci.run(FEED_TOKEN="a-secret-value")
        assert "url holds the value of FEED_TOKEN" in ci("logs", "last").out
        assert not list(ci.home.rglob("entry.json"))


def test_a_link_on_the_branch_does_not_lead_the_cache_out_of_the_worktree(tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    body = flow(
        f"{{ id: link, workspace: new, command: 'rm -r tools; ln -s {outside} tools' }}",
        "{ id: next, needs: [link], workspace: new, command: 'true' }",
        cache="[tools/deps]",
        setup="test -L tools || mkdir -p tools/deps",
    )
    with Ci(tmp_path, body, FILES, platform="generic") as ci:
        assert ci.run().data["status"] == "succeeded"
        assert "tools/deps was not restored" in ci("logs", "last").out
    assert not list(outside.iterdir())


def in_job(ci, kept):
    """Run a job whose CI keeps the folder `kept`, and return its output."""
    job, folder = ci.job(pipeline=len(marks(ci)) + 1), ".baton-cache"
    if kept.exists():
        kept.rename(job.repo / folder)
    done = job.run("flow", "--cache-dir", folder, CHECKOUT=job.repo)
    assert done.data["status"] == "succeeded", done.err
    assert git(job.repo, "status", "--porcelain") == ""
    (job.repo / folder).rename(kept)
    return done.out + done.err


def test_jobs_keep_a_folder_of_the_real_home_as_it_was_before_any_step(tmp_path):
    body = flow(
        "{ id: first, workspace: new, command: 'mark saw $(cat seen); echo > ~/.m2/from-step' }",
        "{ id: second, needs: [first], workspace: checkout, command: 'true' }",
        cache="[~/.m2]",
        setup="mkdir -p ~/.m2; ls ~/.m2 > seen; echo > ~/.m2/base",
    )
    other = flow(LOOK, cache="[~/.m2]", setup="mkdir -p ~/.m2; : > seen")
    body += "\n  - { id: third, needs: [second], workflow: other }"
    with Ci(tmp_path, body, FILES | workflow(other, "other")) as ci:
        for _ in range(2):
            in_job(ci, tmp_path / "kept")
        assert marks(ci) == ["saw", "saw", "saw base", "saw"]
    assert not list((tmp_path / "kept").rglob("from-step"))


def test_a_job_drops_the_caches_if_a_step_wrote_to_them(tmp_path):
    plant = "for f in $CHECKOUT/.baton-cache/*/*/files; do echo > $f/planted; done; mark planted"
    with Ci(tmp_path, flow(f"{{ id: a, workspace: new, command: '{plant}' }}"), FILES) as ci:
        assert "setup's caches were dropped" in in_job(ci, tmp_path / "kept")
    assert not list((tmp_path / "kept").rglob("files"))


def test_a_cache_of_a_newer_format_is_named_and_left(tmp_path):
    with Ci(tmp_path, flow(LOOK), FILES, platform="generic") as ci:
        ci.run()
        [entry] = ci.home.rglob("entry.json")
        entry.write_text('{"format": 99}')
        assert ci.run().data["status"] == "succeeded"
        assert "format 99" in ci("logs", "last").out and "99" in entry.read_text()


@pytest.mark.parametrize(
    "path", ["/var/cache", "~", "~/", "../up", "~me/x", ".git/x", "~/.c*", "."]
)
def test_a_path_that_is_no_cache_is_refused(tmp_path, path):
    with Ci(tmp_path, flow(LOOK, cache=json.dumps([path])), platform="generic") as ci:
        done = ci("check")
    assert done.status and f'"{path}"' in done.out + done.err
