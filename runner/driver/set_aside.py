"""The commits of a job whose history lost to another job's."""

from collections.abc import Collection

from runner.driver.bench import Bench
from runner.driver.pushing import Pushing


async def push_set_aside(bench: Bench, pushing: Pushing, commits: Collection[str]) -> None:
    run = bench.run
    if not bench.project.has_origin:
        return
    ours = {run.base["commit"], *(n.changes["to"] for n in run.nodes.values() if n.changes)}
    tips = {f"baton/{run.id}/set-aside/{c[:12]}": c for c in commits if c not in ours}
    failed = await pushing.publish(tips)
    for name in tips:
        fate = f"could not be pushed as {name}. {failed[name]}" if name in failed else None
        bench.note(f"Work that was set aside {fate or f'is on the branch {name}.'}")
