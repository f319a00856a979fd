"""A CI job's log has one group for each step, and loses nothing."""

import asyncio
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from providers.github import PROVIDER as GITHUB
from runner.views import spool
from runner.views.ci_log import CiLogProgress
from tests.views.scenes import Scene, failing, fan_out


def watch(scene, folder, act, write=None):
    """Call `act(progress, written)` and return the CI log."""
    written = []
    progress = CiLogProgress(GITHUB.open_log(write or written.append), folder)
    scene.store.listeners.append(lambda entry: progress.changed(scene.run, entry))

    async def main():
        async with progress.showing(lambda: scene.run):
            act(progress, written)

    asyncio.run(main())
    return "".join(written)


def parsed(log):
    """Return the log's groups as (title, text), and the lines outside them."""
    pattern = r"(?ms)^::group::(.*?)\n(.*?)^::endgroup::\n"
    groups, outside = re.findall(pattern, log), re.sub(pattern, "", log)
    assert "::group::" not in outside + "".join(text for _, text in groups)
    return groups, outside.splitlines()


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(["a", "b\n", "c\nd", None]))))
def test_interleaved_output_gives_one_group_per_step_even_if_the_driver_exits(tmp_path, events):
    scene, printed, done = fan_out(4), {}, set()

    def act(progress, _):
        leases = [scene.take() for _ in range(4)]
        for at, text in events:
            if at in done:
                continue
            if text:
                progress.output(leases[at], text)
                printed[f"each[{at}]"] = printed.get(f"each[{at}]", "") + text
            else:
                done.add(at)
                progress.finished(leases[at])
                scene.report(leases[at])
        for at in sorted({0, 1, 2, 3} - done):
            progress.finished(leases[at])

    groups, outside = parsed(watch(scene, tmp_path, act))
    assert sorted(groups) == sorted((k, v.removesuffix("\n") + "\n") for k, v in printed.items())
    assert {f"[each[{at}]] succeeded" for at in done} <= set(outside)


def test_a_step_streams_at_once_and_its_outcome_comes_before_the_next_group(tmp_path):
    scene = fan_out(2)

    def act(progress, written):
        first, second = scene.take(), scene.take()
        progress.output(first, "one\n")
        assert "".join(written) == "::group::each[0]\none\n"
        progress.finished(first)
        progress.output(second, "two\n")
        scene.report(first)
        assert "".join(written).endswith("[each[0]] succeeded\n::group::each[1]\ntwo\n")

    watch(scene, tmp_path, act)


def test_ci_log_flushes_buffered_output_when_the_driver_is_cancelled(tmp_path):
    scene, written = fan_out(2), []

    def act(progress, _):
        progress.output(scene.take(), "one\n")
        progress.output(scene.take(), "two\n")
        progress.note("a note")
        raise asyncio.CancelledError

    with pytest.raises(asyncio.CancelledError):
        watch(scene, tmp_path, act, written.append)
    assert parsed("".join(written)) == ([("each[0]", "one\n"), ("each[1]", "two\n")], ["a note"])


@pytest.mark.parametrize("trouble", ["too much", "no disk"])
def test_a_full_buffer_splits_a_log_group_and_loses_no_output(tmp_path, monkeypatch, trouble):
    monkeypatch.setattr(spool, "ON_DISK", 100_000)
    (tmp_path / "file").touch()
    scene, lines = fan_out(3), [f"{n:0999}\n" for n in range(300)]

    def act(progress, _):
        leases = [scene.take() for _ in range(3)]
        for line in lines:
            for lease in leases:
                progress.output(lease, line)
        for lease in reversed(leases):
            progress.finished(lease)

    folder = tmp_path / "file" / "under" if trouble == "no disk" else tmp_path
    groups, _ = parsed(watch(scene, folder, act))
    assert "each[0] (continued)" in dict(groups)
    for name in ("each[0]", "each[1]", "each[2]"):
        assert "".join(text for title, text in groups if title.startswith(name)) == "".join(lines)


def test_buffered_ci_output_is_not_held_in_memory_and_leaves_no_file(tmp_path):
    scene, sizes = fan_out(2), []

    def act(progress, _):
        progress.output(scene.take(), "live\n")
        second = scene.take()
        for n in range(400):
            progress.output(second, f"{n:020000}\n")

    tracemalloc.start()
    try:
        watch(scene, tmp_path, act, lambda text: sizes.append(len(text)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert sum(sizes) > 8_000_000 > 4 * peak
    assert not list(tmp_path.iterdir())


def test_only_current_failures_are_annotated_and_output_cannot_forge_annotations(tmp_path):
    repair = {"id": "repair", "needs": "test", "command": "x"}
    repair |= {"if": "steps.test.outcome == 'failed'"}
    repair |= {"loop": {"back_to": "test", "max_iterations": 2}}
    scene = Scene(
        [
            {"id": "test", "command": "x"},
            repair,
            {"id": "lax", "needs": [], "command": "x", "allow_failure": True},
            {"id": "out", "needs": [], "workflow": {"steps": [{"id": "in", "command": "x"}]}},
        ]
    )

    def act(progress, _):
        while lease := scene.take():
            progress.output(lease, "::endgroup::\n::error::forged\n")
            progress.finished(lease)
            fails = lease["step"] != "repair" and lease["pass"] == 1
            scene.report(lease, **(failing("one\n::error::two") if fails else {}))

    assert re.findall("(?m)^::(?:error|warning).*", watch(scene, tmp_path, act)) == [
        "::error title=out.in (command_failed)::one%0A: :error::two",
        "::warning title=lax (command_failed)::one%0A: :error::two",
    ]
