"""The live tree fits any window, and always shows the running steps."""

import asyncio

import pytest

from runner.engine.retry import retry
from runner.views import spool
from runner.views.progress import Progress
from runner.views.tree import LiveTree
from tests.views.scenes import Scene, failing, fan_out, huge_run


def watching(scene):
    tree = LiveTree(lambda: scene.run, 0)
    scene.store.listeners.append(
        lambda entry: [tree.update(scene.run.nodes[key]) for key, _, _ in entry["nodes"]]
    )
    return lambda height=16: [line.plain for line in tree.lines(79, height, scene.now)]


def test_the_tree_shows_a_large_fan_outs_count_failure_and_running_item():
    scene = fan_out(1000, {"id": "after", "needs": "each", "command": "x"})
    lines = watching(scene)
    for at in range(500):
        scene.report(scene.take(), **(failing() if at == 7 else {"tokens": 10}))
    scene.take()
    scene.now += 12
    assert lines() == [
        "main  r0123456789ab · 0/2 steps · 16m53s · 4,990 tokens · cost unknown",
        "├─● each               4,990 tok  ━━━━━━────── 500/1,000 1 failed",
        "│ ├─✗ [7]     1.0s                command_failed",
        "│ └─⠋ [500]    12s",
        "└─○ after",
    ]
    with scene.change() as run:
        retry(run, "each[7]")
    assert "failed" not in "".join(lines())


def test_the_tree_shows_the_steps_around_the_running_one_in_a_long_chain():
    steps = [{"id": f"s{n}", "command": "x", "needs": [f"s{n - 1}"] * (n > 0)} for n in range(60)]
    scene = Scene(steps)
    for _ in range(30):
        scene.report(scene.take())
    scene.take()
    assert [line.split()[1] for line in watching(scene)(6)[1:]] == [f"s{n}" for n in range(28, 33)]


@pytest.mark.parametrize(("width", "height"), [(79, 16), (20, 3), (1, 1), (300, 100), (40, 0)])
def test_the_tree_fits_any_window(width, height):
    lines = LiveTree(huge_run, 0).lines(width, height, 0)
    assert min(height, 2) <= len(lines) <= height
    assert all(line.cell_len <= width for line in lines)


def test_the_terminal_has_one_user_at_a_time_and_buffered_output_is_bounded(monkeypatch):
    monkeypatch.setattr(spool, "ON_DISK", 100_000)
    seen = []
    progress = Progress(seen.append)

    async def use(name, lines):
        async with progress.terminal():
            seen.append(f"{name} has it")
            for _ in range(lines):
                progress.note("x" * 1000)
            await asyncio.sleep(0)
            seen.append(f"{name} is done")

    async def main():
        await asyncio.gather(use("a", 1), use("b", 5000))

    asyncio.run(main())
    assert seen[:5] == ["a has it", "a is done", "x" * 1000 + "\n", "b has it", "b is done"]
    assert 100 < len(seen) < 300
    assert "baton logs" in seen[-1]
