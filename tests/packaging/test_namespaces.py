"""scripts/with-namespaces.sh, which wraps `make test`, `make trials` and `make bench`."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from tests.rigs import repos
from tests.rigs.docker_stop import in_container
from tests.rigs.tools import ROOT, need, unavailable

SCRIPT = (ROOT / "scripts/with-namespaces.sh").read_text()
WRAPPER = ["sh", "-c", SCRIPT, "with-namespaces.sh"]  # as text: another user may not read the file


@pytest.fixture(params=["root", "user", "nested"])
def start(request):
    in_container()  # skips the test if PID namespaces are unavailable
    argv = WRAPPER * (2 if request.param == "nested" else 1)
    if request.param == "user":
        as_user = [need("unshare"), "--user", "--map-user=1000", "--map-group=1000"]
        if subprocess.run([*as_user, "unshare", "-rn", "true"], capture_output=True).returncode:
            unavailable("this system has no user namespaces")
        argv = as_user + argv

    def started(*command):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([*argv, *command], cwd="/", process_group=0, **pipes)

    return started


def test_command_sees_only_its_own_processes_and_orphans_are_reaped(start):
    script = """
        orphan=$(sleep 600 >/dev/null & echo $!); kill $orphan
        while [ -e /proc/$orphan ]; do sleep 0.01; done
        read line; echo "$line $$" /proc/[0-9]*
        sleep 600 & exit 7
    """
    with start("sh", "-c", script) as process:
        line, own, *seen = process.communicate("typed\n", timeout=60)[0].split()
    assert (process.returncode, line, seen) == (7, "typed", ["/proc/1", f"/proc/{own}"])


def test_ctrl_c_reaches_the_command_and_the_script_waits_for_it(start):
    code = """if True:
        import sys, time
        try:
            print(flush=True)
            time.sleep(600)
        except KeyboardInterrupt:
            time.sleep(0.1)
            sys.exit(2)
    """
    with start(sys.executable, "-Sc", code) as process:
        process.stdout.readline()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(60) == 2


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_killing_the_script_ends_every_process_in_the_namespace(start, number):
    with start("sh", "-c", "setsid sleep 600 & echo; wait") as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.communicate(timeout=60)[0] == ""  # nobody holds the pipe any more


@pytest.mark.parametrize("unshare", [None, "#!/bin/sh\nexit 1\n"], ids=["missing", "refused"])
def test_command_still_runs_without_namespaces(tmp_path, unshare):
    repos.write(tmp_path, {"unshare": unshare} if unshare else {})
    for name in ("sh", "id", "env", "setpriv"):
        if found := shutil.which(name):
            (tmp_path / name).symlink_to(found)
    argv = [*WRAPPER, "sh", "-c", "echo $PPID; exit 7"]
    done = subprocess.run(argv, env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (7, f"{os.getpid()}\n", "")
