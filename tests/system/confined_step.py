"""Runs one confined script, as described by JSON on standard input, and prints what happened.

It is a program, so that a test can run it as another user.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

from runner.system.process import Command, shell, stream
from runner.system.sandbox.confine import confined, probe
from runner.system.sandbox.policy import Policy


async def main(script, confine, folder, endpoints=(), stop_at=None, **paths):
    refused, output = [], bytearray()
    policy = Policy(
        confine,
        Path(folder),
        os.environ,
        endpoints=endpoints,
        on_refused=refused.append,
        **{name: [Path(path) for path in each] for name, each in paths.items()},
    )
    env = {name: value for name, value in os.environ.items() if name != "ONLY_BATONS"}

    def collect(data):
        output.extend(data)
        if stop_at and output.endswith(stop_at.encode()):
            step.cancel()

    assert await probe(os.environ) is None
    async with confined(policy) as wrap:
        command = wrap(Command(shell(script, env), policy.folder, env))
        step = asyncio.create_task(stream(command, collect, collect))
        await asyncio.wait([step])
    status = None if step.cancelled() else step.result()
    print(json.dumps({"status": status, "output": output.decode(), "refused": refused}))


if __name__ == "__main__":
    asyncio.run(main(**json.load(sys.stdin)))
