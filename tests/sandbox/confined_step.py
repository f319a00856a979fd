"""Runs one confined script, described by JSON on stdin, and prints the result as JSON.

It is a separate program so that a test can run it as another user.
"""

import asyncio
import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

from runner.process.shell import shell
from runner.process.supervise import Command, stream
from runner.sandbox.backends import confined, probe
from runner.sandbox.policy import Policy


def private_of(variables=(), files=(), shell=None, direct=()):
    """Return what `Private` holds, without the imports of its module."""
    paths = {"files": [*map(Path, files)], "shell": shell and Path(shell)}
    return SimpleNamespace(variables=variables, direct=direct, **paths)


async def main(
    script,
    confine,
    folder,
    endpoints=(),
    stop_at=None,
    abi=None,
    home=None,
    read_only=False,
    variables=(),
    private=None,
    **paths,
):
    refused, output = [], bytearray()
    policy = Policy(
        confine,
        Path(folder),
        os.environ,
        endpoints=endpoints,
        home=home and Path(home),
        read_only=read_only,
        private=private and private_of(**private),
        on_refused=refused.append,
        **{name: [Path(path) for path in each] for name, each in paths.items()},
    )
    env = {name: value for name, value in os.environ.items() if name != "ONLY_BATONS"}
    env.update(variables, BATONS_PID=str(os.getpid()))
    signal.signal(signal.SIGUSR1, lambda *_: None)

    def collect(data):
        output.extend(data)
        if stop_at and output.endswith(stop_at.encode()):
            step.cancel()

    support = await probe(os.environ)
    async with confined(policy, support._replace(abi=abi or support.abi)) as wrap:
        command = wrap(Command(shell(script, env), policy.folder, env))
        step = asyncio.create_task(stream(command, collect, collect))
        await asyncio.wait([step])
    status = None if step.cancelled() else step.result()
    found = {"status": status, "output": output.decode(), "refused": refused}
    print(json.dumps(found | {"back_end": support.back_end, "abi": abi or support.abi}))


if __name__ == "__main__":
    asyncio.run(main(**json.load(sys.stdin)))
