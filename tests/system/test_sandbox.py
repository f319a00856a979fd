"""What a step can and cannot do under `isolation: sandbox`, with the real bubblewrap."""

import asyncio
import os
import shutil
import socket
import sys

import pytest

from runner.errors import BatonError, Code
from runner.system.process import Command
from runner.system.sandbox.confine import confined, probe
from runner.system.sandbox.policy import Policy
from tests.rigs.tools import need

SANDBOX = {"isolation": "sandbox"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap needs Linux")


def test_a_step_writes_only_its_copy_its_private_folders_and_what_it_is_given(machine):
    machine.sh("mkdir given shown; echo text > shown/file")
    given, shown = machine.root / "given", machine.root / "shown"
    step = machine.step(
        f"""
        touch made ~/private /tmp/private-{machine.root.name} "$TMPDIR/too" {given}/made
        cat {shown}/file
        for path in {shown}/file {machine.checkout}/file .git; do
            if (echo changed >> $path) 2>/dev/null; then echo "wrote $path"; fi
        done
        for path in / /usr /etc; do test ! -w $path; done
        """,
        SANDBOX,
        writable=[given],
        readable=[shown],
    )
    assert (step.status, step.output.splitlines()[0]) == (0, "text")
    assert (machine.copy / "made").exists()
    assert (given / "made").exists()
    assert (shown / "file").read_text() == "text\n"
    assert (machine.checkout / "file").read_text() == "one\n"
    assert "changed" not in (machine.copy / ".git").read_text()
    assert not (machine.home / "private").exists()
    assert not os.path.exists(f"/tmp/private-{machine.root.name}")  # noqa: PTH110
    assert list((machine.root / "tmp").iterdir()) == []


@pytest.mark.parametrize("where", ["copy", "checkout"])
def test_git_reads_history_but_no_credential_or_private_file_can_be_found(machine, where):
    folder = getattr(machine, where)
    machine.env |= {
        "RUNNER_TEMP": f"{machine.root}/runner",
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "http.extraheader",
        "GIT_CONFIG_VALUE_0": "canary-variable",
    }
    machine.sh(f"""
        mkdir runner ~/.ssh {folder}/handoff; cd checkout
        echo canary-ssh > ~/.ssh/id_ed25519
        echo https://x:canary-store@example.com > ~/.git-credentials
        echo canary-state > $BATON_HOME/runs.db
        echo canary-handoff > {folder}/handoff/run
        git config --global http.extraheader canary-global
        git config http.https://example.com/.extraheader 'AUTHORIZATION: basic canary-header'
        git remote add origin https://x:canary-url@example.com/repo
        git config -f ../runner/git-credentials-1.config http.extraheader canary-include
        git config includeIf.gitdir:$PWD/.git.path $RUNNER_TEMP/git-credentials-1.config
        git config -f {folder}/near.config http.extraheader canary-near
        git config includeIf.gitdir:/elsewhere/.path {folder}/near.config
        echo canary-helper > {folder}/logins
        git config credential.helper 'store --file={folder}/logins'
        printf 'handoff\nnear.config\nlogins\n' >> .git/info/exclude
    """)
    search = f"""
        {{ env; git config --list; grep -rh 'canar[y]-' {machine.root} || true; }} |
            grep -o 'canar[y]-[a-z]*' | sort -u
    """
    assert len(machine.step(search, {}, folder=folder).output.split()) == 11
    step = machine.step(
        f"echo two > file; git status --short; git diff --numstat; git log --format=%s; {search}",
        SANDBOX,
        folder=folder,
        hidden=[folder / "handoff"],
    )
    assert (step.status, step.output) == (0, " M file\n1\t1\tfile\nfirst\n")


def test_a_submodule_reads_without_its_credentials(machine):
    machine.sh(f"""
        cd {machine.copy}
        git -c protocol.file.allow=always submodule -q add {machine.checkout} deep/inner
        git commit -qm second; git -C deep/inner config http.extraheader canary
    """)
    script = """echo two > deep/inner/file; git status --short; cd deep/inner; git log --format=%s
        git config http.extraheader || echo none"""
    assert machine.step(script, SANDBOX).output == " m deep/inner\nfirst\nnone\n"


def test_a_shallow_sparse_clone_with_large_files_reads_as_it_does_outside(machine):
    machine.sh("mkdir bin")
    shutil.copy(need("git-lfs"), machine.root / "bin")
    machine.env["PATH"] += f":{machine.root}/bin"
    machine.sh("""
        cd checkout; git lfs install; git lfs track '*.big'; mkdir in out
        echo a > in/a.big; echo b > in/b.big; echo c > out/c; git add .; git commit -qm second
        git clone -q --depth 1 file://$PWD ../clone 2>&1; cd ../clone
        git worktree add -q ../sparse 2>&1; git -C ../sparse sparse-checkout set in
    """)
    script = "touch in/a.big; echo new > in/b.big; git status --short; git log --format=%s"
    step = machine.step(script, SANDBOX, folder=machine.root / "sparse")
    assert (step.status, step.output) == (0, " M in/b.big\nsecond\n")


def test_a_step_sees_neither_batons_process_nor_its_environment(machine):
    script = "cat /proc/[0-9]*/comm; env | grep -c 'batons-own' || true"
    *names, found = machine.step(script, SANDBOX).output.split()
    assert (set(names) - {"cat"}, found) == ({"bwrap", "bash"}, "0")


def test_a_step_reaches_no_socket_of_the_host(machine):
    python = os.path.realpath(machine.python)
    addresses = [str(machine.home / "agent.socket")]
    if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 12):
        addresses.append(f"\0{machine.root}")
    servers = [socket.create_server(address, family=socket.AF_UNIX) for address in addresses]
    (machine.home / "agent.socket").chmod(0o777)
    script = f"""{python} -c "import shutil
import socket
for address in {addresses!r}: print(socket.socket(socket.AF_UNIX).connect_ex(address) == 0)"
    """
    assert set(machine.step(script, {}).output.split()) == {"True"}
    assert set(machine.step(script, SANDBOX).output.split()) == {"False"}
    for server in servers:
        server.close()


def test_toolchains_under_the_home_folder_run_without_their_logins(machine):
    machine.sh("""
        cd ~; mkdir -p .cargo/bin .cargo/lib .local/bin .local/share/tools/b/{bin,lib}
        echo login > .cargo/credentials.toml; echo A > .cargo/lib/data
        echo B > .local/share/tools/b/lib/data
        echo '#!/bin/sh
        cat "$(dirname "$(realpath "$0")")/../lib/data"' > .cargo/bin/a
        chmod +x .cargo/bin/a; cp .cargo/bin/a .local/share/tools/b/bin/b
        ln -s ../share/tools/b/bin/b .local/bin/b; echo mine > diary
    """)
    home = machine.home
    machine.env["PATH"] += f":{home}/.cargo/bin:{home}/.local/bin:{home}:/gone/bin:."
    step = machine.step("a; b; test ! -e ~/.cargo/credentials.toml; test ! -e ~/diary", SANDBOX)
    assert (step.status, step.output) == (0, "A\nB\n")


def test_a_folder_outside_git_that_is_reached_by_a_link_works(machine):
    machine.sh("mkdir plain; ln -s plain link")
    link = machine.root / "link"
    step = machine.step(f"touch {link}/made; yes | head -1; exit 7", SANDBOX, folder=link)
    assert (step.status, step.output) == (7, "y\n")
    assert (machine.root / "plain/made").exists()


@pytest.mark.parametrize("confine", [SANDBOX, {"network": False}], ids=["sandbox", "network"])
def test_sigterm_reaches_the_step_and_it_may_clean_up(machine, confine):
    script = "trap 'sleep 0.2 && echo cleaned; exit' TERM; (echo ready; exec sleep 60) & wait"
    step = machine.step(script, confine, stop_at="ready\n")
    assert (step.status, step.output) == (None, "ready\ncleaned\n")


def test_a_daemon_in_the_sandbox_ends_with_the_step(machine):
    step = machine.step("exec 9> lock; flock 9; setsid sleep 60 &", SANDBOX)
    assert step.status == 0
    assert machine.sh(f"flock -n {machine.copy}/lock echo free") == "free\n"


@linux_only
def test_the_probe_says_why_bubblewrap_cannot_be_used(tmp_path):
    env = {"PATH": str(tmp_path)}
    assert "not installed" in asyncio.run(probe(env))
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'uid map: Permission denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    assert "uid map: Permission denied" in asyncio.run(probe(env))


@linux_only
@pytest.mark.parametrize(
    ("confine", "folder", "cause"),
    [(SANDBOX, "gone", "gone"), ({"network": ["a/b"]}, "", "a/b is not a host")],
)
def test_isolation_that_cannot_be_set_up_fails_before_the_step(tmp_path, confine, folder, cause):
    async def enter():
        env = {"PATH": f"{need('bwrap').parent}:{os.defpath}"}
        async with confined(Policy(confine, tmp_path / folder, env)):
            pytest.fail("the step would have run")

    with pytest.raises(BatonError, match=cause) as raised:
        asyncio.run(enter())
    assert raised.value.code == Code.SANDBOX_FAILED


def test_a_policy_that_asks_for_nothing_needs_no_bubblewrap(tmp_path):
    async def wrapped(command):
        async with confined(Policy({"isolation": "worktree"}, tmp_path, {"PATH": ""})) as wrap:
            return wrap(command)

    command = Command(["true"], tmp_path, {})
    assert asyncio.run(wrapped(command)) == command
