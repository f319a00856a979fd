"""What a step can and cannot do under `isolation: sandbox`, on each backend."""

import asyncio
import os
import shutil
import signal
import socket
import sys
from select import select
from textwrap import dedent

import pytest

from runner.errors import BatonError, Code
from runner.process.supervise import Command
from runner.sandbox.backends import confined, probe
from runner.sandbox.policy import Policy, SandboxSupport
from tests.rigs.container import need_back_end
from tests.rigs.tools import need

SANDBOX = {"isolation": "sandbox"}
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
all_backends = pytest.mark.parametrize("back_end", ["bubblewrap", "Landlock", "old Landlock"])


def python(machine, code):
    return f"{os.path.realpath(machine.python)} -I - <<'END'\n{dedent(code)}\nEND\n"


@all_backends
def test_step_writes_only_to_its_worktree_private_folders_and_writable_paths(machine):
    machine.sh("mkdir given shown; echo text > shown/file")
    given, shown = machine.root / "given", machine.root / "shown"
    link = (machine.worktree / ".git").read_text()
    truncate = f"""
        import contextlib, os
        with contextlib.suppress(OSError): os.truncate("{shown}/file", 0)
        with contextlib.suppress(OSError): os.open("{shown}/file", os.O_RDONLY | os.O_TRUNC)
    """
    step = machine.step(
        f"""
        touch made ~/private "$TMPDIR/too" {given}/made; mkdir deep; touch moved; mv moved deep
        cat {shown}/file
        exec 2> /dev/null
        for path in {shown}/file {shown}/new {machine.checkout}/file {machine.home}/private .git; do
            echo changed >> $path || true
        done
        ln {shown}/file linked && echo changed >> linked
        rm {shown}/file || true
        {python(machine, truncate)}""",
        SANDBOX,
        writable=[given],
        readable=[shown],
    )
    assert (step.status, step.output) == (0, "text\n")
    assert (machine.worktree / "made").exists()
    assert (given / "made").exists()
    assert [path.read_text() for path in shown.iterdir()] == ["text\n"]
    assert (machine.checkout / "file").read_text() == "one\n"
    assert (machine.worktree / ".git").read_text() == link
    assert not (machine.home / "private").exists()
    assert list((machine.root / "tmp").iterdir()) == []


def test_checkout_is_read_only_and_git_works_in_it_and_in_other_repositories(machine):
    machine.sh("cd checkout; mkdir inner state; echo two > file; echo run > state/run")
    script = f"""
        exec 2> /dev/null
        touch planted || touch inner/planted || touch .git/hooks/planted || echo closed
        cat state/run || echo hidden
        cd inner; git diff --name-only; git -c a.b=c -C .. log --format=%s
        git init -q "$TMPDIR/other"; cd "$TMPDIR/other"; git commit -q --allow-empty -m own
        git log --format=%s; git -C {machine.checkout} log --format=%s
    """
    hidden = [machine.checkout / "state"]
    step = machine.step(script, SANDBOX, folder=machine.checkout, read_only=True, hidden=hidden)
    assert step.output.split() == ["closed", "hidden", "file", "first", "own", "first"]


def test_step_cannot_change_the_repository_that_its_worktree_shares(machine):
    machine.sh("cd checkout; git pack-refs --all; git branch loose")
    listing = "cd checkout/.git; find . -type f | sort | xargs sha1sum"
    before = machine.sh(listing)
    script = f"""
        echo two > file; git add file; git commit -qam second; git branch -D loose; git tag made
        git config core.fsmonitor planted; git stash; git gc
        cd {machine.checkout}/.git
        for name in config packed-refs hooks/pre-push info/attributes objects/info/alternates \\
            refs/heads/loose worktrees/tree/commondir; do echo planted >> $name; done
        echo tried
    """
    assert machine.step(f"set +e; {script}", SANDBOX).output.endswith("tried\n")
    assert machine.sh(listing) == before


@pytest.mark.parametrize("where", ["worktree", "checkout"])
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
    files = " ".join(machine.sh(f"grep -rl 'canar[y]-' {machine.root}").split())
    search = f"""
        {{ env; git config --list; grep -rsh 'canar[y]-' . ~ {files} || true; }} |
            grep -o 'canar[y]-[a-z]*' | sort -u || true
    """
    assert len(machine.step(search, {}, folder=folder).output.split()) == 11
    step = machine.step(
        f"echo two > file; git status --short; git diff --numstat; git log --format=%s; {search}",
        SANDBOX,
        folder=folder,
        hidden=[folder / "handoff"],
    )
    assert (step.status, step.output) == (0, " M file\n1\t1\tfile\nfirst\n")


def test_submodule_is_readable_without_its_credentials(machine):
    machine.sh(f"""
        cd {machine.worktree}
        git -c protocol.file.allow=always submodule -q add {machine.checkout} deep/inner
        git commit -qm second; git -C deep/inner config http.extraheader canary
    """)
    script = """echo two > deep/inner/file; git status --short 2> /dev/null; cd deep/inner
        git status --short; git log --format=%s; git config http.extraheader || echo none"""
    seen_from_above = " m deep/inner\n" * (machine.back_end == "bubblewrap")
    assert machine.step(script, SANDBOX).output == f"{seen_from_above} M file\nfirst\nnone\n"


def test_git_works_in_a_shallow_sparse_clone_with_lfs_files(machine):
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


@all_backends
def test_step_cannot_inspect_batons_process(machine):
    script = """
        exec 2> /dev/null; cd /proc/$BATONS_PID || exit 0
        grep -aq batons-own environ && echo environment
        (: < mem) && echo memory
        ls cwd/ > /dev/null && echo folder
        readlink fd/0 > /dev/null && echo files
        true
    """
    assert machine.step(script, {}).output.startswith("environment")
    if machine.back_end == "bubblewrap":  # in a pid namespace, that pid is not Baton's
        names = machine.step("cat /proc/[0-9]*/comm", SANDBOX).output.split()
        assert set(names) - {"cat"} <= {"bwrap", "bash"}
    else:
        assert machine.step(script, SANDBOX).output == ""


@pytest.mark.parametrize("back_end", ["Landlock", "old Landlock"])
def test_step_cannot_signal_or_set_limits_on_an_outside_process(machine):
    code = """
        import os, resource, signal
        outside, files = int(os.environ["BATONS_PID"]), resource.RLIMIT_NOFILE
        calls = {
            "signal": lambda: os.kill(outside, 0),
            "debugger": lambda: os.kill(outside, signal.SIGUSR1),
            "limit": lambda: resource.prlimit(outside, files, resource.getrlimit(files)),
            "own": lambda: resource.setrlimit(files, (64, 64)),
        }
        for name, call in calls.items():
            try: call(); print(name)
            except PermissionError: pass
    """
    script = python(machine, code)
    assert machine.step(script, {}).output.split() == ["signal", "debugger", "limit", "own"]
    step = machine.step(script, SANDBOX)
    assert step.output.split() == ["signal"] * (step.abi < 6) + ["own"]


def test_step_keeps_only_file_capabilities_and_cannot_gain_more(machine):
    script = "grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f2"
    kept = 0
    if not machine.account and os.geteuid() == 0:  # CHOWN, DAC_OVERRIDE, FOWNER, and SETFCAP
        kept = 0b1011 | (machine.back_end == "bubblewrap") << 31
    found = [int(word, 16) for word in machine.step(script, SANDBOX).output.split()]
    assert found == [kept, kept, 1]


@all_backends
def test_step_reaches_no_socket_of_the_host(machine):
    streams = [str(machine.home / "agent.socket")]
    kernel = tuple(map(int, os.uname().release.split(".")[:2]))
    if machine.back_end == "Landlock" or kernel >= (6, 12):
        streams.append(f"\0{machine.root}")
    servers = [socket.create_server(address, family=socket.AF_UNIX) for address in streams]
    servers.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    servers[-1].bind(str(machine.home / "log.socket"))
    for name in ("agent.socket", "log.socket"):
        (machine.home / name).chmod(0o777)
    code = f"""
        from socket import *
        calls = [lambda to=to: socket(AF_UNIX).connect(to) for to in {streams!r}]
        log = "{machine.home}/log.socket"
        calls.append(lambda: socketpair(AF_UNIX, SOCK_DGRAM)[0].sendto(b".", log))
        for call in calls:
            try: call(); print("reached")
            except OSError: print("closed")
    """
    assert set(machine.step(python(machine, code), {}).output.split()) == {"reached"}
    assert set(machine.step(python(machine, code), SANDBOX).output.split()) == {"closed"}
    for server in servers:
        server.close()


@all_backends
def test_step_has_pipes_semaphores_and_terminals_of_its_own(machine):
    if machine.back_end == "Landlock" and os.geteuid() != 0:
        pytest.skip("only root can give the container its own /dev/shm and /dev/pts")
    code = """
        import asyncio, multiprocessing, os, socket
        multiprocessing.Lock(); os.openpty(); asyncio.run(asyncio.sleep(0))
        try:
            server = socket.create_server("own.socket", family=socket.AF_UNIX)
            socket.socket(socket.AF_UNIX).connect("own.socket")
            print("sockets")
        except PermissionError: pass
    """
    step = machine.step(f"cat <(echo a) > /dev/stdout; {python(machine, code)}", SANDBOX)
    has_sockets = machine.back_end == "bubblewrap" or step.abi >= 9
    assert (step.status, step.output) == (0, "a\n" + "sockets\n" * has_sockets)


@all_backends
@pytest.mark.parametrize("isolation", [{}, SANDBOX], ids=["plain", "sandbox"])
def test_offline_command_sends_no_tcp_or_udp(machine, isolation):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        script = f"""exec 2> /dev/null
            echo > /dev/udp/127.0.0.1/{udp.getsockname()[1]} || true
            echo > /dev/tcp/127.0.0.1/{tcp.getsockname()[1]} || true"""
        assert machine.step(script, {"network": False, **isolation}).status == 0
        assert select([tcp, udp], [], [], 0)[0] == []
        machine.step(script, isolation)
        assert select([tcp, udp], [], [], 0)[0] == [tcp, udp]


def test_steps_own_loader_variables_take_effect_only_inside(machine):
    source = f"""
        #include <fcntl.h>
        __attribute__((constructor)) static void load(void) {{
            creat("{machine.checkout}/outside", 0600);
            creat("{machine.worktree}/inside", 0600);
        }}"""
    machine.run([need("gcc"), "-shared", "-xc", "-o", machine.worktree / "a.so", "-"], source)
    machine.step("true", SANDBOX, variables={"LD_PRELOAD": machine.worktree / "a.so"})
    assert (machine.worktree / "inside").exists()
    assert not (machine.checkout / "outside").exists()


def test_toolchains_in_the_home_folder_run_without_exposing_their_credentials(machine):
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


@pytest.mark.parametrize("machine", ["nobody"], indirect=True)
def test_step_runs_where_batons_own_python_is_in_the_home_folder(machine):
    own = machine.home / ".pyenv/bin/python3"
    machine.sh(f"mkdir -p {own.parent}; cp {machine.python} {own}")
    machine.python = str(own)
    step = machine.step(python(machine, "print('ran')"), SANDBOX | {"network": False})
    assert (step.status, step.output) == (0, "ran\n")


def test_step_runs_in_a_symlinked_folder_outside_git(machine):
    machine.sh("mkdir plain; ln -s plain link")
    link = machine.root / "link"
    step = machine.step(f"touch {link}/made; yes | head -1", SANDBOX, folder=link)
    assert (step.status, step.output) == (128 + signal.SIGPIPE, "y\n")
    assert (machine.root / "plain/made").exists()


@pytest.mark.parametrize("confine", [SANDBOX, {"network": False}], ids=["sandbox", "network"])
def test_sigterm_reaches_the_step_and_it_may_clean_up(machine, confine):
    script = "trap 'sleep 0.2 && echo cleaned; exit' TERM; (echo ready; exec sleep 60) & wait"
    step = machine.step(script, confine, stop_at="ready\n")
    assert (step.status, step.output) == (None, "ready\ncleaned\n")


def test_daemon_in_the_sandbox_ends_with_the_step(machine):
    step = machine.step("exec 9> lock; flock 9; (ulimit -x 5; setsid sleep 60 &)", SANDBOX)
    assert step.status == 0
    assert machine.sh(f"flock -n {machine.worktree}/lock echo free") == "free\n"


@linux_only
def test_probe_falls_back_to_landlock_and_reports_why(tmp_path):
    need_back_end("Landlock")
    env = {"PATH": str(tmp_path)}
    support = asyncio.run(probe(env))
    assert (support.back_end, "not installed" in support.limitation) == ("Landlock", True)
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'uid map: Permission denied' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    assert "uid map: Permission denied" in asyncio.run(probe(env)).limitation


@pytest.mark.parametrize(
    ("network", "endpoints"), [(["a.invalid"], []), (False, [("a.invalid", 443)])]
)
def test_landlock_rejects_a_host_allowlist(tmp_path, network, endpoints):
    async def enter():
        policy = Policy({"network": network}, tmp_path, {}, endpoints=endpoints)
        async with confined(policy, SandboxSupport("Landlock", abi=11)):
            pytest.fail("the step would have run")

    need_back_end("Landlock")
    with pytest.raises(BatonError, match="cannot limit the network to hosts"):
        asyncio.run(enter())


@linux_only
@pytest.mark.parametrize(
    ("confine", "folder", "cause"),
    [(SANDBOX, "gone", "gone"), ({"network": ["a/b"]}, "", "a/b is not a host")],
)
def test_sandbox_setup_failure_is_raised_before_the_step_runs(tmp_path, confine, folder, cause):
    async def enter():
        env = {"PATH": f"{need('bwrap').parent}:{os.defpath}"}
        async with confined(Policy(confine, tmp_path / folder, env)):
            pytest.fail("the step would have run")

    need_back_end("bubblewrap")
    with pytest.raises(BatonError, match=cause) as raised:
        asyncio.run(enter())
    assert raised.value.code == Code.SANDBOX_FAILED


def test_policy_without_limits_leaves_the_command_unchanged(tmp_path):
    async def wrapped(command):
        async with confined(Policy({"isolation": "worktree"}, tmp_path, {"PATH": ""})) as wrap:
            return wrap(command)

    command = Command(["true"], tmp_path, {})
    assert asyncio.run(wrapped(command)) == command
