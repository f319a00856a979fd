"""One attempt's use of a worktree, from the merges to the commit."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from runner.engine.messages import SetupSpec, Work, WorkspaceSpec
from runner.errors import BatonError, Code
from runner.fs.files import remove
from runner.fs.tree_files import file_clock, fingerprint, naming
from runner.secrets.masker import Masker
from runner.workspace.author import Author
from runner.workspace.commit import (
    CommitResult,
    Conflict,
    WorktreeBaseline,
    check_read_only,
    commit_saved,
    commit_work,
    end_at,
    touched,
)
from runner.workspace.ignored import IgnoredFiles, grouped
from runner.workspace.overlay import Overlay, lift_overlay
from runner.workspace.protected_paths import PathRules, matching
from runner.workspace.repository import Head
from runner.workspace.secret_scan import leak_in_files
from runner.workspace.unnormalised import has_attributes, mark_clean
from runner.workspace.worktree import Worktree, sandbox_home

_IN_SANDBOX = " sandbox"


class WorktreeOptions(NamedTuple):
    setup: SetupSpec | None
    prompt: bool
    assets: Path | None
    sandboxed: bool
    has_secrets: bool
    setup_has_secrets: bool


class StepWorktree:
    """Get one from `Copies.open`.

    If `setup_due`, run the setup in `path` and call `end_setup`. Then run the step there, with
    `environment` added to its own, and call `finish` or `abandon`.
    """

    def __init__(
        self,
        tree: Worktree,
        author: Author,
        spec: WorkspaceSpec,
        rules: PathRules,
        options: WorktreeOptions,
    ) -> None:
        self.path = tree.path
        self.environment = tree.step_dir.variables  # for the step and its setup
        self.setup_due = False
        self.conflict: Conflict | None = None  # only ever for a writing prompt
        self.hidden_conflicts: list[str] = []  # those of its files that show the base's version
        self.assets_digest: str | None = None
        self.merges_the_rest = False  # set for a prompt that cannot run `git merge` itself
        self.notes: list[str] = []  # for the step's log
        self.saved: str | None = None  # the ref of an earlier attempt's work: see `commit_saved`
        self.tidy = False  # the step is over, and all that it left is committed or saved
        self._tree = tree
        self._author = author
        self._spec = spec
        self._rules = rules
        self._options = options
        self._base, self._start = base_and_start(spec)
        self._branch = branch_to_write(spec)
        self._watched = ""
        self._ignored = IgnoredFiles(tree.git)
        self._given: WorktreeBaseline

    async def prepare(self, *, lived_in: bool) -> None:
        """With the tree at `start`: merge, and lay the overlay."""
        if "keys_since" in self._tree.slot.record:  # that step was cut off
            await self._empty_home()
        if not lived_in:
            self._tree.slot.record.pop("prompt_began", None)
        await lift_overlay(self._tree)
        tip, unmerged = await self._merge_incoming()
        self.setup_due = await self._is_setup_due()
        if self.setup_due and self.conflict:
            # Setup could not read a file with conflict markers, so that merge is made again later.
            await self._tree.move(tip)
            unmerged = []
        await self._hand_over(tip, unmerged, lived_in=lived_in)
        if self.setup_due:
            slot = self._tree.slot
            slot.record.setdefault("setup_began", file_clock(slot.folder))
            slot.save()

    async def end_setup(self, succeeded: bool, keys: Masker | None) -> None:
        """Check what setup left. `keys` knows the values of the setup's own keys, if it has any.

        If setup did not succeed, or this raises `setup_dirty` or `setup_secret`, the worktree is
        gone and the step must not run. After a setup that was stopped, call nothing.
        """
        assert self._options.setup
        fault = await self._setup_fault(keys) if succeeded else None
        if fault or not succeeded:
            await self._tree.destroy()
            if fault:
                raise fault
            return
        slot = self._tree.slot
        del slot.record["setup_began"]
        anywhere, in_sandbox = _setup_names(self._options.setup)
        done = slot.record.setdefault("setups", {})
        done[anywhere] = self._watched
        if self._options.sandboxed:
            done[in_sandbox] = self._watched
        slot.save()
        self.setup_due = False
        await lift_overlay(self._tree)
        if self.conflict:
            await self._tree.move(self._given.tip)
        tip, unmerged = await self._merge_incoming(self._given.tip)
        await self._hand_over(tip, unmerged, lived_in=True)  # without setup's hooks and logins

    @asynccontextmanager
    async def guarding_home(self, keys: Masker | None) -> AsyncIterator[None]:
        """Around a step that has these keys: no later step is to find them in the sandbox home."""
        slot = self._tree.slot
        if not (keys and self._options.sandboxed):
            yield
            return
        slot.record["keys_since"] = since = file_clock(slot.folder)
        slot.save()
        yield
        try:
            suspect = bool(await leak_in_files(sandbox_home(self.path), since, keys))
        except PermissionError:  # the step closed a folder
            suspect = True
        if suspect:
            await self._empty_home()
        else:
            del slot.record["keys_since"]
            slot.save()

    async def write_diff(self, file: Path) -> bool:
        """Write the patch from the base to where the step starts. False if there is none."""
        if self._given.tip == self._base:
            return False
        with file.open("wb") as output:
            await self._tree.repository.pipe_diff(self._base, self._given.tip, output.write)
            return output.tell() > 0

    async def finish(self, masker: Masker, built: Collection[str] = ()) -> CommitResult:
        """Commit a writing step's work, whether it succeeded or not, or check a read-only one.

        The `built` files travel as artifacts, so those that git does not track stay uncommitted.
        """
        if self._branch:
            result = await commit_work(
                self._given, self._branch, masker, self.merges_the_rest, built
            )
        else:
            result = await check_read_only(self._given)
        if self._options.prompt:
            result = result._replace(ignored_files=await self._new_ignored(result.ignored_files))
        else:  # those of a command are in its log
            result = result._replace(ignored_files=())
        self.tidy = True
        return result

    async def commit_saved(self, masker: Masker) -> CommitResult:
        """In place of the step and `finish`, if an earlier attempt's work is `saved`."""
        assert self._branch
        assert self.saved
        result = await commit_saved(self._given, self._branch, masker, self.saved)
        self.tidy = True
        return result

    async def abandon(self) -> None:
        """Undo an interrupted command. Commits that it made go under refs/baton/kept/."""
        self._tree.restore_links()
        for commit in (await self._tree.other_commits([self._given.tip])).values():
            await self._author.keep(commit, "unreported")
        await self._tree.move(self._start)
        await end_at(self._given, self._start)
        self.tidy = True

    async def _merge_incoming(self, tip: str | None = None) -> tuple[str, list[Work]]:
        """The tip after the merges, and what a conflict left unmerged."""
        tip = tip or self._start
        if not self._spec["merge"]:
            return tip, []
        commits = self._tree.repository.commits
        outside = set(await commits((work["commit"] for work in self._spec["merge"]), [tip]))
        waiting = [work for work in self._spec["merge"] if work["commit"] in outside]
        for at, work in enumerate(waiting):
            if files := await self._author.merge(work, lasts=bool(self._branch)):
                later = [each["commit"] for each in waiting[at + 1 :]]
                if later and not await commits([work["commit"]], later):
                    # Later work contains it, and may have settled this very conflict.
                    await self._tree.git.run("reset", "--quiet", "--hard")
                    continue
                if not (self._branch and self._options.prompt):
                    await self._tree.move(self._start)
                    raise BatonError(
                        Code.MERGE_CONFLICT,
                        f"Merging {work['branch']} gave a conflict in {naming(files)}. "
                        "Let a prompt with `workspace: new` merge these steps first, "
                        "or make one need the other.",
                    )
                self.conflict = Conflict(work["branch"], files, waiting[at + 1 :])
                return await self._tree.git.text("rev-parse", "HEAD"), waiting[at:]
        return await self._tree.git.text("rev-parse", "HEAD") if waiting else tip, []

    async def _hand_over(self, tip: str, unmerged: list[Work], *, lived_in: bool) -> None:
        tree = self._tree
        files = self.conflict.files if self.conflict and unmerged else []
        if has_attributes(tree):
            await mark_clean(tree)
        overlay = await self._lay_overlay(tip, files, lived_in=lived_in)
        if self._branch or tip != self._start:
            await tree.hold(tip, self._branch)
        head = Head(tip, self._branch)
        await tree.hand_over(head, overlay.hidden, overlay.ignore_patterns())
        conflicted = {path: fingerprint(self.path / path) for path in files}
        commits = (self._base, self._start, tip)
        self._given = WorktreeBaseline(
            tree, self._author, overlay, *commits, self._branch, conflicted, unmerged
        )
        if self._options.prompt and not self.setup_due:
            await self._remember_ignored()

    async def _lay_overlay(self, tip: str, conflicted: list[str], *, lived_in: bool) -> Overlay:
        """An earlier step must not steer an agent, or a command that has a secret.

        Any other command may be a test of what is delivered, so it sees the branch's own files.
        """
        options, source = self._options, self._spec["configFrom"] or self._base
        overlay = Overlay(self._tree, self._rules, source)
        guarded = (
            options.setup_has_secrets if self.setup_due else options.prompt or options.has_secrets
        )
        differs = tip != source or bool(conflicted)
        if guarded and lived_in:
            await overlay.remove_ignored_configuration()
        if guarded and differs:
            await overlay.lay_configuration(conflicted)
        # A look at the tree spares a git call, in a project that has no assets.
        in_tree = (self.path / self._rules.folder / "assets").is_dir()
        if not self.setup_due and (options.prompt or options.assets or differs or in_tree):
            self.assets_digest = await overlay.lay_assets(
                options.assets, conflicted, over_tracked=guarded
            )
        await overlay.record()
        self.hidden_conflicts = [path for path in conflicted if path in overlay.laid]
        if overlay.left_out:
            self.notes.append(f"The branch's files win over the assets {naming(overlay.left_out)}.")
        return overlay

    async def _remember_ignored(self) -> None:
        """What a prompt that crashed wrote is still there, and no result has named it yet."""
        slot = self._tree.slot
        now = file_clock(slot.folder)
        await self._ignored.remember(now, only_before=slot.record.get("prompt_began"))
        slot.record.setdefault("prompt_began", file_clock(slot.folder))
        slot.save()

    async def _new_ignored(self, edited_assets: Collection[str]) -> tuple[str, ...]:
        added = await self._ignored.added(besides=self._given.overlay.laid)
        self._tree.slot.record.pop("prompt_began", None)
        self._tree.slot.save()
        return tuple(grouped(added | {path: path for path in edited_assets}))

    async def _is_setup_due(self) -> bool:
        setup, slot = self._options.setup, self._tree.slot
        if not setup:
            return False
        if setup["watch"]:
            rows = (
                row.partition("\t") for row in await self._tree.git.items("ls-files", "-z", "-s")
            )
            blobs = {path: facts for facts, _, path in rows}
            self._watched = _digest(repr([(p, blobs[p]) for p in matching(setup["watch"], blobs)]))
        done = slot.record.get("setups", {})
        anywhere, in_sandbox = _setup_names(setup)
        # Setup runs again to fill the sandbox's home, but never to fill the real one: that would
        # run, outside the sandbox, build files that a sandboxed step may have written.
        if done.get(in_sandbox if self._options.sandboxed else anywhere) == self._watched:
            if not self._options.sandboxed and in_sandbox in done:
                self.notes.append("Setup ran in the sandbox, whose home this step does not have.")
            return False
        done.pop(anywhere, None)
        done.pop(in_sandbox, None)
        slot.save()
        return True

    async def _empty_home(self) -> None:
        slot = self._tree.slot
        done = slot.record.get("setups", {})
        slot.record["setups"] = {name: done[name] for name in done if _IN_SANDBOX not in name}
        await asyncio.to_thread(remove, sandbox_home(self.path))
        del slot.record["keys_since"]
        slot.save()

    async def _setup_fault(self, keys: Masker | None) -> BatonError | None:
        began = self._tree.slot.record["setup_began"]
        for prefix, top in (("", self.path), ("~/", sandbox_home(self.path))):
            if keys and (leak := await leak_in_files(top, began, keys)):
                return BatonError(
                    Code.SETUP_SECRET,
                    f"Setup left the value of {leak.key} in {prefix}{leak.where}, where a step "
                    "could read it. Pass it through the environment, or delete the file before "
                    "setup ends.",
                )
        if paths := await touched(self._given):
            return BatonError(
                Code.SETUP_DIRTY,
                f"Setup changed {naming(paths)}, which would be committed. "
                "Add what it makes to .gitignore, or make the change in a step.",
            )
        return None


def base_and_start(spec: WorkspaceSpec) -> tuple[str, str]:
    base = spec["base"]["commit"]
    if base is None:
        message = "This step needs a worktree, so it must run in a git repository with a commit."
        raise BatonError(Code.WORKSPACE_BASE, message)
    return base, spec["start"] or base


def branch_to_write(spec: WorkspaceSpec) -> str | None:
    return spec["branch"] if spec["mode"] in ("new", "continue") else None


def _setup_names(setup: SetupSpec) -> tuple[str, str]:
    """In a slot's record: of a setup that has run at all, and of one that ran in the sandbox."""
    name = _digest(setup["command"])
    return name, name + _IN_SANDBOX


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
