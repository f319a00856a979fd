"""Spawning real processes: all output arrives, and no process outlives its step."""

import asyncio
import os
import pty
import resource
import signal
import subprocess
import sys
import termios
import threading
import time
import tracemalloc

import psutil
import pytest

from runner.errors import BatonError, Code
from runner.git.crash_cleanup import stop_orphans
from runner.process import scan, supervise
from runner.process.shell import shell
from runner.process.supervise import Command, capture, stream
from tests.rigs.tools import ROOT

ENV = {"PATH": os.environ["PATH"]}
LONG = 600  # a test that waited for this many seconds would time out


@pytest.fixture(params=["native", "portable"])
def platform(request, monkeypatch):
    """Run the test a second time as on a system without /proc or pidfd, such as macOS."""
    if request.param == "portable":
        monkeypatch.setattr(scan, "local_scanner", scan.PortableScanner)
        monkeypatch.delattr(os, "pidfd_open", raising=False)
        monkeypatch.delattr(os, "waitid", raising=False)


@pytest.fixture
def script(tmp_path):
    def command(text, env=ENV, **more):
        return Command(shell(text, env), tmp_path, env, **more)

    return command


def alive(pids):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in map(int, pids) if is_alive(pid)]


def sleeper(before="pass"):
    """Return a command that runs `before`, prints its pid and sleeps."""
    code = f"import os, time; {before}; os.write(1, b'%d\\n' % os.getpid()); time.sleep({LONG})"
    return f'{sys.executable} -Sc "{code}"'


async def started(command, lines, **more):
    """Start a step, and return its task and output once it has printed `lines` lines."""
    output = bytearray()
    task = asyncio.create_task(stream(command, output.extend, output.extend, **more))
    while output.count(b"\n") < lines and not task.done():
        await asyncio.sleep(0.005)
    return task, output


async def until_written(path):
    while not (path.exists() and path.read_text()):
        await asyncio.sleep(0.005)


async def cancelled(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def run(command, **more):
    output = bytearray()
    return asyncio.run(stream(command, output.extend, output.extend, **more)), bytes(output)


def test_capture_passes_stdin_and_returns_output_and_status(platform, script):
    data = os.urandom(3_000_000)
    done = asyncio.run(capture(script("cat; echo oops >&2; exit 3", stdin=data)))
    assert done == (3, data, b"oops\n")


def test_stdin_is_empty_by_default(script):
    assert run(script("cat; kill -9 $$")) == (-signal.SIGKILL, b"")


def test_step_may_close_stdin_without_reading_it(script):
    assert run(script("exec <&-; echo ok", stdin=bytes(3_000_000))) == (0, b"ok\n")


def test_script_stops_at_its_first_failing_command(script):
    assert run(script("[[ a ]]; false; echo on")) == (1, b"")


def test_cancel_stops_orphans_and_descendants_in_other_groups_and_sessions(platform, script):
    text = f"""
        {sleeper()} &
        {sleeper("os.setpgid(0, 0)")} &
        env -i {sleeper("os.setsid()")} &
        (env -i {sleeper("os.setpgid(0, 0)")} &)
        ({sleeper("os.setsid()")} &)
        echo $$; wait
    """

    async def scenario():
        task, output = await started(script(text), 6)
        assert len(alive(output.split())) == 6
        await cancelled(task)
        return output.split()

    assert alive(asyncio.run(scenario())) == []


def test_portable_scanner_lists_a_process_that_is_exiting(monkeypatch):
    def environ(self):
        raise psutil.NoSuchProcess(self.pid)

    monkeypatch.setattr(psutil.Process, "environ", environ)
    assert os.getpid() in [process.pid for process in scan.PortableScanner().scan(1, None)]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the mark is in the environment")
@pytest.mark.parametrize("brief", [scan.SHORT_STEP_SECONDS, 0], ids=["brief", "long"])
def test_daemon_without_parent_session_or_environment_is_stopped(script, monkeypatch, brief):
    monkeypatch.setattr(scan, "SHORT_STEP_SECONDS", brief)
    status, output = run(script(f"env -i setsid sleep {LONG} &>/dev/null & echo $!"))
    assert (status, alive([output])) == (0, [])


def test_cancel_waits_only_until_the_step_has_cleaned_up(platform, script, monkeypatch):
    monkeypatch.setattr(supervise, "STOP_GRACE", LONG)

    async def scenario():
        text = f"trap 'sleep 0.1 && echo cleaned; exit' TERM; {sleeper()} & wait"
        task, output = await started(script(text), 1)
        os.kill(int(output), signal.SIGSTOP)
        await cancelled(task)
        return output

    assert asyncio.run(scenario()).endswith(b"\ncleaned\n")


@pytest.mark.parametrize("terminal", [False, True], ids=["headless", "with the terminal"])
@pytest.mark.parametrize("move", ["os.setsid()", "os.setpgid(0, 0)", "pass"])
def test_parent_is_stopped_before_it_can_react_to_its_childs_death(
    platform, script, tmp_path, monkeypatch, terminal, move
):
    def slowly(send):  # as on a busy machine, where each process runs before the next is signalled
        def signal_and_pause(pid, number):
            send(pid, number)
            time.sleep(0.03 if number == signal.SIGTERM else 0)

        return signal_and_pause

    monkeypatch.setattr(os, "kill", slowly(os.kill))
    monkeypatch.setattr(os, "killpg", slowly(os.killpg))

    async def scenario():
        command = script(f"{sleeper(move)} > pid || : > went-on", terminal=terminal)
        task, _ = await started(command, 0)
        await until_written(tmp_path / "pid")
        await cancelled(task)

    asyncio.run(scenario())
    assert not (tmp_path / "went-on").exists()


@pytest.mark.parametrize("again", [False, True], ids=["after its grace", "on a further cancel"])
def test_step_that_ignores_sigterm_is_killed(script, monkeypatch, again):
    monkeypatch.setattr(supervise, "STOP_GRACE", LONG if again else 0.3)

    async def scenario():
        task, output = await started(script(f"trap '' TERM; {sleeper()} & echo $$; wait"), 2)
        began = time.monotonic()
        while task.cancel():
            await asyncio.wait([task], timeout=0.01 if again else None)
        assert task.cancelled()
        assert again or time.monotonic() - began >= 0.3
        return output.split()

    assert alive(asyncio.run(scenario())) == []


def test_cancelling_capture_stops_the_process_tree(script, tmp_path):
    async def scenario():
        task = asyncio.create_task(capture(script(f"{sleeper('os.setsid()')} > pid & wait")))
        await until_written(tmp_path / "pid")
        await cancelled(task)

    asyncio.run(scenario())
    assert alive([(tmp_path / "pid").read_text()]) == []


def test_leftover_process_that_holds_the_pipes_and_ignores_sigterm_is_killed(platform, script):
    status, output = run(script(f"trap '' TERM; sleep {LONG} & echo $!; exit 4"))
    assert (status, alive([output])) == (4, [])


def test_output_filter_can_flush_after_the_step_exits(script, monkeypatch):
    monkeypatch.setattr(supervise, "FLUSH_GRACE", LONG)
    assert run(script("exec > >(sleep 0.05; cat); echo last")) == (0, b"last\n")


def test_capture_returns_and_leaves_a_daemon_running(script):
    pid = int(asyncio.run(capture(script(f"sleep {LONG} & echo $!"))).stdout)
    assert alive([pid])
    os.kill(pid, signal.SIGKILL)


def test_stopping_one_step_leaves_another_running(platform, script):
    async def scenario():
        text = f"({sleeper('os.setsid()')} &); sleep {LONG}"
        (first, one), (second, two) = [await started(script(text), 1) for _ in range(2)]
        await cancelled(first)
        assert alive([one, two]) == [int(two)]
        await cancelled(second)

    asyncio.run(scenario())


def test_sink_error_stops_the_step_and_is_raised(script):
    pids = []

    def sink(data):
        pids.append(data)
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        asyncio.run(stream(script(sleeper()), sink, sink))
    assert alive(pids) == []


def test_heavy_output_uses_constant_memory_and_does_not_block_the_event_loop(script):
    sizes = []

    async def scenario():
        command = script("head -c 100000000 /dev/zero")
        task = asyncio.create_task(stream(command, lambda data: sizes.append(len(data)), print))
        while not task.done():
            before = len(sizes)
            await asyncio.sleep(0)
            assert len(sizes) - before <= 2

    tracemalloc.start()
    asyncio.run(scenario())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(sizes) == 100_000_000
    assert peak < 5_000_000


def test_steps_leak_no_thread_descriptor_zombie_or_registry_entry(script, tmp_path):
    def resources():
        me = psutil.Process()
        return threading.active_count(), me.num_fds(), me.children()

    async def scenario():
        before = resources()
        task, _ = await started(
            script(sleeper(), stdin=bytes(10**6)), 1, pid_registry=tmp_path / "l"
        )
        assert resources()[0] == before[0]
        await cancelled(task)
        with pytest.raises(BatonError):
            await stream(Command(["/gone"], tmp_path, {}), print, print, tmp_path / "l")
        assert resources() == before

    asyncio.run(scenario())
    assert list((tmp_path / "l").iterdir()) == []


@pytest.mark.parametrize("value", ["x" * 3_000_000, "a\0b", "\ud800"], ids=["big", "nul", "half"])
def test_spawn_error_names_the_variable_that_cannot_be_passed(script, value):
    with pytest.raises(BatonError, match="The variable ODD ") as raised:
        run(script("true", env={**ENV, "ODD": value}))
    assert raised.value.code == Code.ENV_TOO_LARGE


def test_spawn_error_names_the_missing_program_or_folder(tmp_path):
    with pytest.raises(BatonError, match="no-such-program"):
        run(Command(["no-such-program"], tmp_path, ENV))
    with pytest.raises(BatonError, match="no-such-folder"):
        run(Command(["true"], tmp_path / "no-such-folder", ENV))


def driver_argv(text, arguments):
    """Return the argv of a separate process that runs one step."""
    code = f"""if True:
        import asyncio, os, pathlib
        from runner.process import scan
        from runner.process.supervise import *
        from runner.process.shell import shell
        scan.local_scanner = scan.{scan.local_scanner.__name__}
        command = Command(shell({text!r}, os.environ), pathlib.Path(), os.environ)
        out = lambda data: os.write(1, data)
        asyncio.run(stream({arguments}))
    """
    return [sys.executable, "-c", code]


def test_clear_leftovers_stops_the_processes_of_a_killed_driver(platform, tmp_path):
    pid_registry = tmp_path / "pids"
    text = f"({sleeper('os.setsid()')} &); exec env -i {sleeper()}"
    argv = driver_argv(text, f"command, out, out, pathlib.Path({str(pid_registry)!r})")
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=ROOT) as killed:
        pids = [killed.stdout.readline() for _ in range(2)]
        killed.kill()
    assert len(alive(pids)) == 2
    asyncio.run(stop_orphans(pid_registry))
    assert (alive(pids), list(pid_registry.iterdir())) == ([], [])


def test_clear_leftovers_spares_an_unrelated_process_with_a_recorded_pid(platform, tmp_path):
    with subprocess.Popen(["sleep", str(LONG)], start_new_session=True) as unrelated:
        (tmp_path / f"1-{2**60}").write_text(f"{unrelated.pid} 1.5")
        asyncio.run(stop_orphans(tmp_path))
        spared = unrelated.poll() is None
        unrelated.kill()
    assert spared


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux marks a process with a limit")
def test_clear_leftovers_spares_a_process_whose_other_rlimit_equals_the_mark(tmp_path):
    mark = 2**60 + 1
    with subprocess.Popen(["sleep", str(LONG)], start_new_session=True) as unrelated:
        resource.prlimit(unrelated.pid, resource.RLIMIT_FSIZE, (mark, mark))
        (tmp_path / f"1-{mark}").touch()
        asyncio.run(stop_orphans(tmp_path))
        spared = unrelated.poll() is None
        unrelated.kill()
    assert spared


def test_clear_leftovers_accepts_a_missing_pid_registry(tmp_path):
    asyncio.run(stop_orphans(tmp_path / "none"))
    assert not (tmp_path / "none").exists()


def test_clear_leftovers_rejects_and_keeps_an_entry_of_a_newer_format(tmp_path):
    (tmp_path / "2-7").touch()
    with pytest.raises(BatonError, match="format 2"):
        asyncio.run(stop_orphans(tmp_path))
    assert (tmp_path / "2-7").exists()


def test_interactive_step_gets_the_terminal_and_its_modes_are_restored():
    controller, terminal = pty.openpty()
    modes = termios.tcgetattr(terminal)
    text = 'test -t 1; read line; stty raw -echo; echo "got $line"'
    argv = driver_argv(text, "command._replace(terminal=True), None, None")
    os.write(controller, b"hello\n")
    done = subprocess.run(argv, stdin=terminal, stdout=subprocess.PIPE, stderr=terminal, cwd=ROOT)
    shown = b""
    while b"got hello" not in shown:
        shown += os.read(controller, 1000)
    assert (done.returncode, done.stdout, termios.tcgetattr(terminal)) == (0, b"", modes)
    os.close(controller)
    os.close(terminal)
