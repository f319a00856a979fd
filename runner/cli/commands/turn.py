"""`baton turn`: one call of a coding session that drives a run. See runner/skill."""

import os
import sys
import time
from argparse import Namespace
from pathlib import Path
from typing import cast

from runner.cli.common import draft_from_options, load_secrets, open_project, user_name
from runner.cli.console import Console
from runner.engine.controls import Response
from runner.engine.reports import MAX_OUTPUT_BYTES
from runner.engine.summary import RunSummary
from runner.errors import BatonError, Code
from runner.fs.locks import locked
from runner.language.values import replace_surrogates
from runner.project.new_run import begin_run
from runner.project.open_run import open_run
from runner.project.project import Project
from runner.project.runs import OpenRun, Purpose, is_from_ci
from runner.skill.calls import await_turn, leased_prompts, unseen_run
from runner.skill.exchange import Exchange, SessionInfo, session_identity, session_name
from runner.skill.invoke import Caller
from runner.skill.lapses import Lapse, lapses
from runner.skill.results import answer_gate, give_result
from runner.skill.turn import Situation, turn_data, turn_text
from runner.store.database import Database
from runner.store.home import ProjectHome, home_folder

_TAKE_AN_ID = ("done", "fail", "answer")
_URGENT_SECONDS = 5.0


async def main(options: Namespace, console: Console) -> None:
    _check_usage(options)
    result = _result_text(options)  # first, since its path is relative to the caller's folder
    caller = Caller.of(console.env, otherwise="`baton turn` is for agents")
    project = await _open_project(options, console)
    if options.action == "work":
        return await _work(project, options.name, console)
    name, notice = options.name, None
    if options.action == "start":
        async with locked(project.home.path / "turn-start.lock"):  # a repeat must find the first
            name, notice = await _start(project, caller, options, console)
    async with open_run(project, name, Purpose.CHANGE_LOCAL) as found:
        load_secrets(project, console, found.run)
        exchange = Exchange(found.folder, session_name(console.env))
        _admit(found, exchange, caller, options)
        if options.action != "start":
            exchange.unseen.unlink(missing_ok=True)
        if options.action == "answer":
            note = options.note and console.masker.text(replace_surrogates(options.note))
            response = Response(result, "session", user_name(project), note)
            with found.change("respond") as run:
                answer_gate(run, options.id, response, caller)
        elif options.action in _TAKE_AN_ID:
            is_done = options.action == "done"
            notice = give_result(
                found.run, exchange, console.masker, options.id, result, succeeded=is_done
            )
        return await _show_turn(found, caller, notice, options.wait, console)


def _check_usage(options: Namespace) -> None:
    action, problem = options.action, None
    given = [each for each in (options.result, options.result_file) if each is not None]
    if action not in ("start", "next", "work", *_TAKE_AN_ID):
        problem = "is no command. Use start, next, done, fail or answer"
    elif bool(options.id) != (action in _TAKE_AN_ID):
        problem = "takes no ID" if options.id else "needs the ID that the turn gave"
    elif len(given) != (action in _TAKE_AN_ID):
        problem = "needs either --result or --result-file" if options.id else "takes no result"
    elif action != "start" and (options.inputs or options.input or options.event):
        problem = "takes no inputs, and no event"
    elif action != "start" and options.dirty:
        problem = "takes no --dirty"
    if problem:
        raise BatonError(Code.INVALID_USAGE, f"`baton turn {action}` {problem}.")


def _result_text(options: Namespace) -> str:
    if (name := options.result_file) is None:
        return replace_surrogates(options.result or "")
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            data = file.read(MAX_OUTPUT_BYTES + 1)
        if len(data) > MAX_OUTPUT_BYTES:
            raise ValueError("it is over the limit of 16 MiB")
        return data.decode("utf-8-sig")
    except (OSError, ValueError) as error:
        raise BatonError(
            Code.INVALID_USAGE, f"Cannot read the result in {name}: {error}."
        ) from None


async def _open_project(options: Namespace, console: Console) -> Project:
    home = home_folder(console.env)
    _require_access(next(each for each in (home, *home.parents) if each.exists()))
    if options.action != "start":
        # The session's shell may be in a task's worktree, which is another repository to git.
        folder = ProjectHome(home, "none").find(options.name, anywhere=True)
        if (info := folder and Exchange(folder).info) and Path(info["root"]).is_dir():
            os.chdir(info["root"])
    project = await open_project(options, console)
    if project.repository:
        _require_access(project.repository.pinned.common_dir)
    return project


def _require_access(folder: Path) -> None:
    if not os.access(folder, os.W_OK):
        raise BatonError(
            Code.SYSTEM_ERROR,
            f"Baton cannot write to {folder}. If your shell is sandboxed, ask the user to let "
            "`baton turn` run outside the sandbox, and repeat the command. Do not move BATON_HOME: "
            "the user's own commands would not find the run.",
        )


async def _start(
    project: Project, caller: Caller, options: Namespace, console: Console
) -> tuple[str, str | None]:
    """Return the run's id, and a notice if an earlier call has started it."""
    if outer := console.env.get("BATON_RUN"):  # a step's agent sees the project's skills too
        message = f"You are doing a step of run {outer}. Do that task yourself, with no workflow."
        raise BatonError(Code.NESTED_WORKFLOW, message)
    load_secrets(project, console)
    draft = await draft_from_options(project, options, console, keep=True)
    caller.check_invoke(draft.definitions, confirmed=options.confirmed)
    if earlier := unseen_run(project, draft):
        return earlier, "An identical call has already started this run, so it goes on."
    run = await begin_run(project, draft)
    folder = project.home.run_folder(run.id)
    exchange = Exchange(folder)
    exchange.begin(SessionInfo(root=str(project.root), workers=options.workers))
    exchange.unseen.touch()
    Database.create(folder.database, run, time.time).close()
    return run.id, None


def _admit(found: OpenRun, exchange: Exchange, caller: Caller, options: Namespace) -> None:
    """Let the session drive the run. One confirmation holds for all of its later turns."""
    run, info = found.run, exchange.info
    if is_from_ci(run):
        message = f"Run {run.id} is from CI. The user can go on with `baton resume {run.id}`."
        raise BatonError(Code.INVALID_STATE, message)
    if not found.folder.path.is_relative_to(found.project.home.path):
        raise BatonError(Code.RUN_NOT_FOUND, f"Run {run.id} belongs to another folder. Go there.")
    caller.check_invoke(run.definitions, confirmed=options.confirmed or info is not None)
    workers = options.workers or (info["workers"] if info else None)
    if (wanted := SessionInfo(root=str(found.project.root), workers=workers)) != info:
        exchange.begin(wanted)


async def _show_turn(
    found: OpenRun, caller: Caller, notice: str | None, seconds: float, console: Console
) -> None:
    project, exchange = found.project, Exchange(found.folder, session_name(console.env))
    if any(each.notice for each in lapses(found.run, exchange)):
        seconds = min(seconds, _URGENT_SECONDS)  # a subagent may still be at work there
    try:
        tasks = await await_turn(found, seconds, asks=caller.is_attended)
    except BatonError as error:
        is_taken_over = error.code is Code.DRIVER_RUNNING
        lapsed = lapses(found.run, exchange, is_taken_over=is_taken_over)
        for each in lapsed if is_taken_over else ():
            exchange.drop_answer(each.task)
        if notice := _joined(notice, lapsed, console):
            raise BatonError(error.code, f"{notice}\n{error.message}", cause=error) from None
        raise
    lapsed = lapses(found.run, exchange)
    notice = _joined(notice, lapsed, console)
    summary = cast(RunSummary, console.masker.record(found.summary()))
    now = Situation(
        *(found.run, summary, project.root, tasks or [], exchange.news(), notice),
        has_worker=tasks is not None,
        asks=caller.is_attended,
    )
    turn = turn_data(now)
    before = exchange.shown_tasks()
    for task in now.tasks:  # noted before it is printed, and forgotten after, in case of a kill
        if task["id"] not in before:
            exchange.note_shown(task)
    console.result(turn, lambda: turn_text(turn, has_origin=project.has_origin))
    for each in lapsed:
        exchange.forget_shown(each.task)
    for task in now.tasks:
        if before.get(task["id"], task["directory"]) != task["directory"]:
            exchange.note_shown(task)
    if turn["next"] is None:
        exchange.unseen.unlink(missing_ok=True)


def _joined(notice: str | None, lapsed: list[Lapse], console: Console) -> str | None:
    notices = dict.fromkeys(filter(None, [notice, *(each.notice for each in lapsed)]))
    return console.masker.text("\n".join(notices)) or None


async def _work(project: Project, name: str, console: Console) -> None:
    """Be the run's worker. Only `await_turn` starts this."""
    from runner.cli.local_driver import drive_locally
    from runner.driver.capabilities import DriverSettings
    from runner.skill.worker import SessionWorker, StatusLines

    async with open_run(project, name, Purpose.DRIVE, push=False) as found:
        exchange, machine = Exchange(found.folder), project.machine
        if not ((info := exchange.info) and exchange.has_worker):
            raise BatonError(Code.INVALID_USAGE, f"Run `baton turn next {name}` instead.")
        settings = DriverSettings(
            session_identity(project.root),
            workers=info["workers"] or machine.max_parallel,
            auto_approve=machine.auto_approve,
            keeps_run_dir=bool(leased_prompts(found.run)),  # the session went on with them
        )
        await drive_locally(
            *(found, settings, None, console),
            moved=await project.has_moved_from(found.run),
            is_again=True,
            progress=StatusLines(console.log.text),
            plugin=SessionWorker,
        )
