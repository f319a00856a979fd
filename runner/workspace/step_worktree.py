"""The life cycle of a worktree during one step attempt: merges, overlay, setup and commit."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from runner.engine.messages import SetupSpec, Work, WorkspaceSpec
from runner.errors import BatonError, Code
from runner.fs.file_info import by_folder, file_system_time, fingerprint, format_paths
from runner.fs.files import remove
from runner.secrets.masker import Masker
from runner.workspace.cache_store import CacheStore
from runner.workspace.commit import CommitResult, Conflict, WorktreeBaseline
from runner.workspace.commit_writer import CommitWriter
from runner.workspace.config_overlay import Overlay, remove_overlay
from runner.workspace.ignored import IgnoredFiles, summarise
from runner.workspace.merging import merged_by_git
from runner.workspace.protected_paths import PathRules, matching
from runner.workspace.pull_request_head import target_to_merge
from runner.workspace.repository import Head
from runner.workspace.secret_scan import find_leak_in_files
from runner.workspace.setup_caches import SetupCaches
from runner.workspace.unnormalised import has_attributes, mark_clean
from runner.workspace.worktree import Worktree, sandbox_home

if TYPE_CHECKING:
    from runner.workspace.config_references import References

_IN_SANDBOX = " sandbox"


class WorktreeOptions(NamedTuple):
    setup: SetupSpec | None
    prompt: bool
    assets: Path | None
    sandboxed: bool
    has_secrets: bool
    setup_has_secrets: bool
    references: "References | None" = None  # on a pull request's head
    caches: CacheStore | None = None


class StepWorktree:
    """A worktree that is ready for a step. Get one from `WorktreeManager.open`.

    If `setup_due`, run the setup in `path` and call `end_setup`. Then run the step there, with
    `environment` added to its own, and call `finish` or `abandon`.
    """

    def __init__(
        self,
        worktree: Worktree,
        writer: CommitWriter,
        spec: WorkspaceSpec,
        rules: PathRules,
        options: WorktreeOptions,
    ) -> None:
        self.path = worktree.path
        self.environment = worktree.step_dir.variables  # for the step and its setup
        self.setup_due = False
        self.conflict: Conflict | None = None  # only ever for a writing prompt
        self.hidden_conflicts: list[str] = []  # conflicted files that the overlay hides
        self.assets_digest: str | None = None
        self.merge_remaining = False  # set for a prompt that cannot run `git merge` itself
        self.writes: Collection[str] = ()  # set for a read-only command that may change these
        self.notes: list[str] = []  # for the step's log
        self.saved: str | None = None  # the ref of an earlier attempt's work: see `commit_saved`
        self.is_clean = False  # the step has ended, and all its changes are committed or saved
        self._worktree = worktree
        self._slot = worktree.slot
        self._writer = writer
        self._spec = spec
        self._rules = rules
        self._options = options
        self._base, self._start = base_and_start(spec)
        self._branch, self._target = branch_to_write(spec), target_to_merge(spec)
        self._watch_digest = ""
        self._ignored = IgnoredFiles(worktree.git)
        self._baseline: WorktreeBaseline
        self._caches = None
        if options.caches and options.setup and options.setup.get("cache"):
            env = worktree.repository.git.env
            self._caches = SetupCaches(
                options.caches, options.setup, self.path, env, sandboxed=options.sandboxed
            )
            self.notes = self._caches.notes
            self.environment.update(self._caches.variables)

    async def prepare(self, *, reused: bool) -> None:
        """Merge the incoming work and apply the overlay. The worktree must be at `start`."""
        if "keys_since" in self._slot.record:  # a step with secrets was interrupted
            await self._empty_home()
        if not reused:
            self._slot.record.pop("prompt_began", None)
        await remove_overlay(self._worktree)
        tip, unmerged = await self._merge_incoming()
        self.setup_due = await self._is_setup_due()
        if self.setup_due and self.conflict:
            # Conflict markers could break the setup, so undo the merge and redo it afterwards.
            await self._worktree.check_out(tip)
            unmerged = []
        await self._prepare_for_step(tip, unmerged, reused=reused)
        if self.setup_due:
            is_base = tip == self._base and not (reused or "head" in self._spec)
            if self._options.caches and not (is_base or self._options.sandboxed):
                self._options.caches.home_is_trusted = False
            if self._caches:
                await self._caches.restore(on_base=is_base)
            self._slot.record.setdefault("setup_began", file_system_time(self._slot.folder))
            self._slot.save()

    async def end_setup(self, succeeded: bool, secrets: Masker | None) -> None:
        """Check what the setup left. `secrets` holds the setup's secrets, if it has any.

        If the setup failed, or this raises `setup_dirty` or `setup_secret`, the worktree is removed
        and the step must not run. Do not call this after a cancelled setup.
        """
        assert self._options.setup
        error = await self._check_setup(secrets) if succeeded else None
        if error or not succeeded:
            await self._worktree.destroy()
            if error:
                raise error
            return
        if self._caches:
            await self._caches.save(self._watch_digest or self._base, secrets)
        del self._slot.record["setup_began"]
        anywhere, in_sandbox = _setup_names(self._options.setup)
        done = self._slot.record.setdefault("setups", {})
        done[anywhere] = self._watch_digest
        if self._options.sandboxed:
            done[in_sandbox] = self._watch_digest
        self._slot.save()
        self.setup_due = False
        await remove_overlay(self._worktree)
        if self.conflict:
            await self._worktree.check_out(self._baseline.tip)
        tip, unmerged = await self._merge_incoming(self._baseline.tip)
        # Preparing it again drops the setup's hooks and credentials.
        await self._prepare_for_step(tip, unmerged, reused=True)

    @asynccontextmanager
    async def guarding_home(self, secrets: Masker | None) -> AsyncIterator[None]:
        """Empty the sandbox home afterwards if the step left one of its secrets there."""
        if not (secrets and self._options.sandboxed):
            yield
            return
        since = file_system_time(self._slot.folder)
        self._slot.update({"keys_since": since})
        yield
        try:
            suspect = bool(await find_leak_in_files(sandbox_home(self.path), since, secrets))
        except PermissionError:  # the step made a folder unreadable
            suspect = True
        if suspect:
            await self._empty_home()
        else:
            self._slot.remove("keys_since")

    async def write_diff(self, file: Path) -> bool:
        """Write the patch from the base, or a wait's head, to the start. Return whether any."""
        repository, tip, head = (
            self._worktree.repository,
            self._baseline.tip,
            self._spec.get("head"),
        )
        old = head.get("commit", self._base) if head else self._base
        if tip == old:
            return False
        if self._target and await repository.is_ancestor(self._target, tip):
            old, _ = await merged_by_git(repository, old, self._target)
        with file.open("wb") as output:
            await repository.pipe_diff(old, tip, output.write)
            return output.tell() > 0

    def set_commit_message(self, message: str, always: bool = False) -> None:
        """Set the message for `finish` or `commit_saved`. An empty one means the default.

        With `always`, a step that changed nothing gets an empty commit with that message.
        """
        self._writer.message, self._writer.always_commits = message, always

    async def finish(
        self, masker: Masker, built: Collection[str] = (), *, goes_on: bool = False
    ) -> CommitResult:
        """Commit a writing step's work, even if the step failed, or check a read-only step.

        The `built` files are uploaded as artifacts, so any that are untracked are not committed.
        `goes_on` says that the step was only interrupted, and will run again.
        """
        if self._branch:
            merge_rest = self.merge_remaining
            result = await self._baseline.commit_work(masker, merge_rest, built, goes_on=goes_on)
        else:
            result = await self._baseline.check_read_only(self.writes)
        # Only a prompt's ignored files are reported. Those of a command are in its log.
        ignored = await self._new_ignored(result.ignored_files) if self._options.prompt else ()
        self.is_clean = True
        return result._replace(ignored_files=ignored)

    async def commit_saved(self, masker: Masker) -> CommitResult:
        """Commit an earlier attempt's `saved` work, instead of running the step and `finish`."""
        assert self._branch
        assert self.saved
        result = await self._baseline.commit_saved(masker, self.saved)
        self.is_clean = True
        return result

    async def restore_kept(self, commit: str) -> bool:
        """Put back the files that were saved from this worktree. Return whether they still fit."""
        repository, git = self._worktree.repository, self._worktree.git
        if self.conflict or await git.text("rev-parse", f"{commit}^") != self._start:
            return False
        edited = await repository.changed_paths(self._start, commit)  # with what was merged in
        differing = await repository.changed_paths(self._baseline.tip, commit)
        if paths := [f":(literal){path}" for path in set(edited).intersection(differing)]:
            options = (f"--source={commit}", "--pathspec-from-file=-", "--pathspec-file-nul")
            await git.run("restore", *options, stdin=os.fsencode("\0".join(paths)))
        return True

    async def abandon(self) -> None:
        """Undo an interrupted command. Its commits are saved under refs/baton/kept/."""
        self._worktree.restore_links()
        for commit in (await self._worktree.side_commits([self._baseline.tip])).values():
            await self._writer.keep(commit, "unreported")
        await self._worktree.check_out(self._start)
        await self._baseline.move_branch(self._start)
        self.is_clean = True

    async def _merge_incoming(self, tip: str | None = None) -> tuple[str, list[Work]]:
        """Merge the incoming work. Return the new tip, and the work that a conflict held up."""
        tip = tip or self._start
        if not self._spec["merge"]:
            return tip, []
        commits = self._worktree.repository.commits
        missing = set(await commits((work["commit"] for work in self._spec["merge"]), [tip]))
        pending = [work for work in self._spec["merge"] if work["commit"] in missing]
        if not (self._branch and self._options.prompt):  # the target waits for a writing prompt
            pending = [work for work in pending if work["commit"] != self._target]
        for index, work in enumerate(pending):
            if files := await self._writer.merge(work, permanent=bool(self._branch)):
                later = [each["commit"] for each in pending[index + 1 :]]
                if later and not await commits([work["commit"]], later):
                    # Later work contains this commit, and may already resolve the conflict.
                    await self._worktree.git.run("reset", "--quiet", "--hard")
                    continue
                if not (self._branch and self._options.prompt):
                    await self._worktree.check_out(self._start)
                    raise BatonError(
                        Code.MERGE_CONFLICT,
                        f"Merging {work['branch']} gave a conflict in {format_paths(files)}. "
                        "Let a prompt with `workspace: new` merge these steps first, "
                        "or make one need the other.",
                    )
                self.conflict = Conflict(work["branch"], files, pending[index + 1 :])
                return await self._worktree.git.text("rev-parse", "HEAD"), pending[index:]
        return await self._worktree.git.text("rev-parse", "HEAD") if pending else tip, []

    async def _prepare_for_step(self, tip: str, unmerged: list[Work], *, reused: bool) -> None:
        worktree = self._worktree
        files = self.conflict.files if self.conflict and unmerged else []
        if has_attributes(worktree):
            await mark_clean(worktree)
        overlay = await self._apply_overlay(tip, files, reused=reused)
        if self._branch or tip != self._start:
            await worktree.update_branch(tip, self._branch)
        head = Head(tip, self._branch)
        await worktree.prepare_for_step(head, overlay.hidden, overlay.ignore_patterns())
        conflicted = {path: fingerprint(self.path / path) for path in files}
        commits = (self._base, self._start, tip)
        self._baseline = WorktreeBaseline(
            worktree,
            self._writer,
            overlay,
            *commits,
            self._branch,
            conflicted,
            unmerged,
            self._target,
        )
        if self._options.prompt and not self.setup_due:
            await self._remember_ignored()

    async def _apply_overlay(self, tip: str, conflicted: list[str], *, reused: bool) -> Overlay:
        """Apply the overlay, so that no earlier step can steer an agent or a command with secrets.

        Any other command may be testing what will be delivered, so it sees the branch's own files.
        On a pull request's head it gets the trusted configuration too, but not the files that
        this refers to, which are often code or a manifest.
        """
        options, source = self._options, self._spec["configFrom"] or self._base
        guarded = options.prompt or options.has_secrets
        if self.setup_due:
            guarded = options.setup_has_secrets
        references = options.references if guarded else None
        overlay = Overlay(self._worktree, self._rules, source, references)
        differs = tip != source or bool(conflicted) or self._worktree.repository.is_for_fork
        replaces = guarded or "head" in self._spec
        if replaces and reused:
            await overlay.remove_ignored_configuration()
        if replaces and differs:
            await overlay.apply_configuration(conflicted)
        # Checking for the folder saves a git call in a project with no assets.
        worktree_state = (self.path / self._rules.folder / "assets").is_dir()
        if not self.setup_due and (options.prompt or options.assets or differs or worktree_state):
            self.assets_digest = await overlay.apply_assets(
                options.assets, conflicted, over_tracked=guarded
            )
        await overlay.record()
        self.hidden_conflicts = [path for path in conflicted if path in overlay.overlaid]
        if overlay.left_out:
            self.notes.append(
                f"The branch's files win over the assets {format_paths(overlay.left_out)}."
            )
        return overlay

    async def _remember_ignored(self) -> None:
        """Record the ignored files. Those from a crashed prompt stay new, to be reported."""
        now = file_system_time(self._slot.folder)
        await self._ignored.remember(now, only_before=self._slot.record.get("prompt_began"))
        self._slot.record.setdefault("prompt_began", file_system_time(self._slot.folder))
        self._slot.save()

    async def _new_ignored(self, edited_assets: Collection[str]) -> tuple[str, ...]:
        added = await self._ignored.added(besides=self._baseline.overlay.overlaid)
        self._slot.remove("prompt_began")
        return tuple(summarise(added | {path: path for path in edited_assets}))

    async def _is_setup_due(self) -> bool:
        setup = self._options.setup
        if not setup:
            return False
        if setup["watch"]:
            rows = await self._worktree.git.items("ls-files", "-z", "-s")
            blobs = {path: info for info, _, path in (row.partition("\t") for row in rows)}
            watched = [(path, blobs[path]) for path in matching(setup["watch"], blobs)]
            self._watch_digest = _digest(repr(watched))
        done = self._slot.record.get("setups", {})
        anywhere, in_sandbox = _setup_names(setup)
        # Setup runs again to fill the sandbox's home, but never to fill the real one: that would
        # run, outside the sandbox, build files that a sandboxed step may have written.
        if done.get(in_sandbox if self._options.sandboxed else anywhere) == self._watch_digest:
            if not self._options.sandboxed and in_sandbox in done:
                self.notes.append("Setup ran in the sandbox, whose home this step does not have.")
            return False
        done.pop(anywhere, None)
        done.pop(in_sandbox, None)
        self._slot.save()
        return True

    async def _empty_home(self) -> None:
        done = self._slot.record.get("setups", {})
        self._slot.record["setups"] = {name: done[name] for name in done if _IN_SANDBOX not in name}
        await asyncio.to_thread(remove, sandbox_home(self.path))
        self._slot.remove("keys_since")

    async def _check_setup(self, secrets: Masker | None) -> BatonError | None:
        began = self._slot.record["setup_began"]
        for prefix, root in (("", self.path), ("~/", sandbox_home(self.path))):
            if secrets and (leak := await find_leak_in_files(root, began, secrets)):
                return BatonError(
                    Code.SETUP_SECRET,
                    f"Setup left the value of {leak.secret} in {prefix}{leak.where}, where a step "
                    "could read it. Pass it through the environment, or delete the file before "
                    "setup ends.",
                )
        if paths := await self._baseline.changed_paths():
            return BatonError(
                Code.SETUP_DIRTY,
                f"Setup changed {format_paths(by_folder(paths))}, which would be committed. "
                "Add what it makes to .gitignore, or make the change in a step. Commit that, and "
                "start a new run: a retry keeps this run's base.",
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
    """Return a setup's two names in a slot's record: for any run, and for a sandboxed run."""
    name = _digest(setup["command"] + setup.get("version", ""))
    return name, name + _IN_SANDBOX


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()
