"""Let the jobs of act and gitlab-ci-local skip Baton's start-up, which is most of a short job.

A job still installs Baton and starts its Python. That process then passes its streams, folder and
environment to a fork of the same installed Baton, and exits with the fork's status. So the runner's
signals do not reach Baton: a test of those, or of a real start, is marked `cold`.

This file is also the server, which the installed Python runs.
"""

import fcntl
import gc
import marshal
import os
import runpy
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path

VARIABLE = "RIG_WARM_JOBS"  # the server's address
MAX_MESSAGE = 2**18
# These two files go into the install, which `cold` tests share.
CLIENT = {
    "warm_client.py": f"""\
import _socket, marshal, os, struct, sys
if sys.orig_argv[1:] == ["-I", "-m", "runner", "ci"]:
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(os.environ["{VARIABLE}"])
    streams = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("3i", 0, 1, 2)
    server.sendmsg([marshal.dumps((os.getcwd(), dict(os.environ)))], [streams])
    os._exit((server.recv(1) or [99])[0])
""",
    "warm_client.pth": f'import os; "{VARIABLE}" in os.environ and __import__("warm_client")\n',
}


@contextmanager
def serving(baton: Path, install_variables: dict[str, str], folder: Path):
    """Install `baton` as a job would, serve from that install, and yield the address."""
    install = ["python3", "-I", baton / "scripts/install.py"]
    printed = subprocess.check_output(install, env=os.environ | install_variables, text=True)
    environment, address = Path(printed.strip()), str(folder / "socket")
    [packages] = environment.glob("lib/*/site-packages")
    for name, text in CLIENT.items():
        draft = packages / f"{folder.parent.name}-{os.getpid()}.draft"  # other workers write too
        draft.write_text(text)
        draft.replace(packages / name)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(address)
        listener.listen()
        server = subprocess.Popen(
            [environment / "bin/python", "-I", __file__],
            stdin=listener,
            cwd=folder,
            start_new_session=True,
        )
    try:
        yield address
    finally:
        os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _serve() -> None:
    warm = runpy.run_path(str(Path(__file__).with_name("warm.py")))
    warm["warm_up"]()
    listener, running = socket.socket(fileno=os.dup(0)), {}
    with warm["caching_templates"](Path.cwd()):
        while True:
            with listener.accept()[0] as client:
                for ended in [pid for pid in running if os.waitpid(pid, os.WNOHANG)[0]]:
                    running.pop(ended).close()
                stack = ExitStack()
                record = stack.enter_context(warm["preloading"]())
                gc.freeze()
                if not (pid := os.fork()):
                    try:
                        status = _run_job(client)
                        record()
                        client.send(bytes([status]))
                    except BaseException:
                        traceback.print_exc()
                    finally:
                        os._exit(0)
                running[pid] = stack


def _run_job(client: socket.socket) -> int:
    from runner import main

    message, streams, _, _ = socket.recv_fds(client, MAX_MESSAGE, 3)
    # If the job is killed, its end of the socket closes, and SIGIO ends this process.
    fcntl.fcntl(client, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(client, fcntl.F_SETFL, os.O_ASYNC)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin, sys.stdout, sys.stderr = (
        open(number, mode, closefd=False)  # noqa: SIM115
        for number, mode in enumerate("rww")
    )
    folder, variables = marshal.loads(message)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    status = main(["ci"])
    sys.stdout.flush()
    sys.stderr.flush()
    return status


if __name__ == "__main__":
    _serve()
