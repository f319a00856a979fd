"""A run's commits that are on none of its branches: finding them, and saying where they are."""

from runner.driver.bench import Bench
from runner.workspace.kept import kept_refs


async def kept_work(bench: Bench) -> dict[str, str]:
    """Ref -> commit."""
    return await kept_refs(bench.repository, bench.run.id)
