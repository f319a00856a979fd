"""A worktree on disk: checking it out, preparing it for a step, and reading what changed.

Its slot holds the files, the steps' git directory, and a second git directory and index that only
Baton uses, so that a step cannot hide a change. Baton's has a detached HEAD and no other ref, and
writes objects straight to the user's repository.
"""

import asyncio
import os
import shutil
from collections.abc import Collection, Container, Iterable
from pathlib import Path

from runner.errors import BatonError
from runner.fs.file_info import file_system_time, fingerprint, stamp
from runner.fs.files import remove, walk, write_atomic
from runner.git.client import encode_items
from runner.git.objects import GITLINK
from runner.git.status import StatusEntry, WorkingTreeStatus, status
from runner.workspace.git_dir import GitDir, init_reftable
from runner.workspace.lfs import link_local_origin
from runner.workspace.repository import Head, Repository
from runner.workspace.submodules import populate_submodules
from runner.workspace.worktree_pool import Slot

_MERGE_STATE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE")


def sandbox_home(worktree: Path) -> Path:
    """Return the $HOME of a worktree's sandboxed setup and steps. The sandbox creates it."""
    return worktree.with_name("home")


def slot_folder(worktree: Path) -> Path:
    return worktree.parent


def tool_caches(worktree: Path) -> Path:
    """Return the folder for the tools' caches of a worktree's steps outside the sandbox."""
    return worktree.with_name("caches")


class Worktree:
    def __init__(self, repository: Repository, slot: Slot) -> None:
        self.repository = repository
        self.slot = slot
        self.path = slot.folder / "tree"
        self.step_dir = GitDir(repository, slot.folder / "git", self.path)
        self.git_dir = slot.folder / "baton-git"
        self.index = slot.folder / "index"
        # Baton 1.0 made linked worktrees, each with such an entry in the user's repository.
        self._legacy_entry = (
            repository.pinned.common_dir / "worktrees" / f"baton-{slot.folder.name}"
        )
        self._own_ref = f"refs/baton/worktrees/{slot.folder.name}"
        self._index_stamp: object = None
        self._held: str | None = None
        paths = {"GIT_DIR": self.git_dir, "GIT_WORK_TREE": self.path, "GIT_INDEX_FILE": self.index}
        self.git = repository.git.using({k: str(v) for k, v in paths.items()}, self.path)
        self.step_git = self.step_dir.git  # with the index and the refs that the step sees

    @property
    def is_intact(self) -> bool:
        return self.index.exists() and self.path.is_dir() and not self.path.is_symlink()

    async def reset(self, commit: str) -> None:
        """Make this identical to a new worktree at `commit`, rewriting only what differs."""
        pristine = self.slot.record.get("pristine")
        self.slot.remove("pristine", "setups", "setup_began", "keys_since", "laid", "uncommitted")
        for folder in filter(Path.exists, (sandbox_home(self.path), tool_caches(self.path))):
            await asyncio.to_thread(remove, folder)
        # A fork's files are checked out differently, so neither side can reuse the other's.
        is_reusable = not self.repository.is_for_fork
        if (
            is_reusable
            and pristine
            and self.is_intact
            and await self._same_attributes(pristine[0], commit)
        ):
            await asyncio.to_thread(self._scrub, pristine[1])
        else:
            self.index.unlink(missing_ok=True)
            await asyncio.to_thread(remove, self.path)
        self.detach()
        await self.check_out(commit, ignored_too=True)
        if is_reusable:
            self.slot.update({"pristine": (commit, file_system_time(self.slot.folder))})

    async def check_out(self, commit: str, *, ignored_too: bool = False) -> None:
        """Check out a commit, discarding any changes."""
        used = self.index.exists()
        await self.attach(commit)
        await self.git.run("checkout", "--quiet", "--force", "--detach", commit, "--")
        if used:
            await self.git.run("clean", "--quiet", "-ffdx" if ignored_too else "-ffd")

    async def update_branch(self, commit: str, branch: str | None) -> bool:
        """Point the branch at `commit` in the user's clone. With no branch, protect it from gc.

        Return False, and change nothing, if the user has since checked out or moved the branch.
        """
        repository, held = self.repository, self._held
        if held == commit:
            return True
        if not branch:
            self.slot.update({"holds": True})
        elif held and await repository.has_checked_out(branch):
            return False
        ref = f"refs/heads/{branch}" if branch else self._own_ref
        expected = [held] if held else []
        done = await repository.git.attempt("update-ref", "--no-deref", ref, commit, *expected)
        if done.returncode:
            now = await repository.git.text("for-each-ref", "--format=%(objectname)", ref)
            if held and now != held:
                return False
            raise repository.git.failure("update-ref", done)
        self._held = commit
        return True

    async def attach(self, commit: str) -> None:
        """Recreate Baton's own git directory, with HEAD at `commit`."""
        repository, git_dir = self.repository, self.git_dir
        remove(git_dir)
        git_dir.mkdir()
        remove(self._legacy_entry / "gitdir")  # git ignores a worktree entry without this file
        self.restore_links()
        Path(f"{self.index}.lock").unlink(missing_ok=True)
        if repository.sparse_patterns is not None:
            (git_dir / "info").mkdir()
            (git_dir / "info/sparse-checkout").write_bytes(repository.sparse_patterns)
        link_local_origin(repository, git_dir)
        if crypt_dir := repository.pinned.git_crypt:
            (git_dir / "git-crypt").symlink_to(crypt_dir)
        if repository.pinned.has_reftable:
            init_reftable(git_dir)
            await self.git.run("update-ref", "--no-deref", "HEAD", commit)
        else:
            (git_dir / "HEAD").write_text(f"{commit}\n")

    def restore_links(self) -> None:
        if self.path.is_symlink():
            self.path.unlink()
        self.path.mkdir(exist_ok=True)
        write_atomic(self.path / ".git", b"gitdir: " + bytes(self.step_dir.path) + b"\n")
        self.step_dir.repair()

    def detach(self) -> None:
        """Remove both git directories, and leave the files."""
        for path in (
            self._legacy_entry / "gitdir",
            self._legacy_entry,
            self.step_dir.path,
            self.git_dir,
        ):
            remove(path)
        Path(f"{self.index}.lock").unlink(missing_ok=True)

    async def destroy(self) -> None:
        if self.slot.record.get("holds"):
            await self.repository.git.run("update-ref", "--no-deref", "-d", self._own_ref)
        self.detach()
        (self.slot.folder / "slot.json").unlink(missing_ok=True)
        await asyncio.to_thread(remove, self.slot.folder)

    async def prepare_for_step(self, head: Head, hidden: list[str], ignored: bytes = b"") -> None:
        """Prepare the step's git directory. The step's git sees the `hidden` paths as unchanged."""
        await populate_submodules(self.repository, self.git)
        await self.step_dir.write(head, ignored)
        for name in _MERGE_STATE:
            if (self.git_dir / name).exists():
                shutil.copyfile(self.git_dir / name, self.step_dir.path / name)
        self._copy_index_to_step()
        if hidden:
            options = ("--assume-unchanged", "-z", "--stdin")
            await self.step_git.run("update-index", *options, stdin=encode_items(hidden))
        self._index_stamp = stamp(self.step_dir.path / "index")

    async def sync_step_dir(self, head: Head) -> None:
        """Update the step's HEAD and index after a step, for anyone who inspects the worktree."""
        if self.step_dir.exists:
            for name in _MERGE_STATE:
                remove(self.step_dir.path / name)
            await self.step_dir.set_head(head)
            self._copy_index_to_step()

    async def step_status(self) -> WorkingTreeStatus:
        """Export the step's HEAD to the user's clone, and return it with the changed files."""
        self.restore_links()
        head = await self.step_dir.head() if self.step_dir.exists else Head(None, None)
        await self.step_dir.export([*filter(None, [head.commit]), *self.merge_heads()])
        entries = (await status(self.git)).entries
        if (self.step_dir.path / "info/sparse-checkout").exists():
            # Files outside the step's own sparse checkout do not count as deleted.
            rows = await self.step_git.items("ls-files", "-z", "-t")
            outside = {row[2:] for row in rows if row[0] == "S"}
            entries = [e for e in entries if not (e.worktree_state == "D" and e.path in outside)]
        return WorkingTreeStatus(*head, entries)

    def merge_heads(self) -> list[str]:
        """Return the commits in the step's MERGE_HEAD, if a merge is in progress."""
        file = self.step_dir.path / "MERGE_HEAD"
        return os.fsdecode(file.read_bytes()).split() if file.is_file() else []

    async def side_commits(self, besides: Iterable[str]) -> dict[str, str]:
        """Return the step's branches and stash that have new commits not contained in `besides`."""
        tips = await self._new_tips()
        new = set(await self.repository.missing_commits(tips.values()))
        await self.step_dir.export(new)
        new &= set(await self.repository.commits(new, besides) if new else ())
        # If two refs point to one commit, use the first.
        names = {commit: ref for ref, commit in reversed(tips.items()) if commit in new}
        return {ref.removeprefix("refs/heads/"): commit for commit, ref in reversed(names.items())}

    async def tags_on(self, commits: Collection[str]) -> list[str]:
        """Return the names of the step's tags that point to these commits."""
        if not commits:
            return []
        fields = "--format=%(refname:strip=2) %(objectname) %(*objectname)"
        listing = await self.step_git.attempt("for-each-ref", fields, "refs/tags")
        rows = map(str.split, os.fsdecode(listing.stdout).splitlines())
        return [row[0] for row in rows if row[-1] in commits]

    async def staged(self) -> dict[str, list[str]]:
        """Return each path that the step changed in its index, with its current index entries."""
        if stamp(self.step_dir.path / "index") == self._index_stamp or not self.step_dir.exists:
            return {}
        listing = ("ls-files", "-z", "--stage", "-t")
        ours, theirs = await self.git.items(*listing), await self.step_git.items(*listing)
        differing = {row[2:] for row in ours} ^ {row[2:] for row in theirs}
        changed: dict[str, list[str]] = {row.partition("\t")[2]: [] for row in differing}
        for row in theirs:
            if (path := row.partition("\t")[2]) in changed:
                changed[path].append(row)
        return changed

    async def has_unsaved_work(self) -> bool:
        """Whether someone has edited or committed here since the last step."""
        if not self.is_intact:
            return False
        await self.attach((await self.repository.head()).commit or self.slot.record["pristine"][0])
        if self.without_overlay((await status(self.git)).entries):
            return True
        return bool(await self.repository.missing_commits((await self._new_tips()).values()))

    def without_overlay(self, entries: list[StatusEntry]) -> list[StatusEntry]:
        """Return the entries that differ from the index, except unedited overlay files."""
        overlaid = self.slot.record.get("laid", {})
        return [
            entry
            for entry in entries
            if entry.worktree_state != "."
            and (entry.unmerged or overlaid.get(entry.path) != fingerprint(self.path / entry.path))
        ]

    async def adopt_staged(self, excluded: Container[str], head: str | None = None) -> bool:
        """Copy the step's staged changes to Baton's index. Return whether there were any."""
        staged = {
            path: rows for path, rows in (await self.staged()).items() if path not in excluded
        }
        if not staged:
            return False
        head = head or await self.git.text("rev-parse", "HEAD")  # for the length of an object id
        rows = [row for entries in staged.values() for row in entries]
        entries = (row.split()[:3] for row in rows)
        await self.step_dir.export(
            id_ for tag, mode, id_ in entries if tag != "S" and mode != GITLINK
        )
        lines = [f"0 {'0' * len(head)}\t{path}" for path in staged] + [row[2:] for row in rows]
        await self.git.run("update-index", "-z", "--index-info", stdin=encode_items(lines))
        outside = [row.partition("\t")[2] for row in rows if row[0] == "S"]
        if outside and self.repository.sparse_patterns is not None:
            options = ("--skip-worktree", "-z", "--stdin")
            await self.git.run("update-index", *options, stdin=encode_items(outside))
        return True

    async def _new_tips(self) -> dict[str, str]:
        """Return HEAD, the stash and the branches that steps moved, except merely fetched ones."""
        step_dir = self.step_dir
        if not (step_dir.exists and step_dir.has_new_refs()):
            return {}
        refs = await step_dir.changed_refs()
        fetched = {commit for ref, commit in refs.items() if ref.startswith("refs/remotes/")}
        tips = {r: c for r, c in refs.items() if r.startswith(("refs/heads/", "refs/stash"))}
        if head := (await step_dir.head()).commit:
            tips["HEAD"] = head
        return {ref: commit for ref, commit in tips.items() if commit not in fetched}

    def _copy_index_to_step(self) -> None:
        remove(self.step_dir.path / "index")
        shutil.copy2(self.index, self.step_dir.path / "index")

    async def _same_attributes(self, old: str, new: str) -> bool:
        """Whether .gitattributes is unchanged. If not, even unchanged files need rewriting."""
        try:
            changed = [] if old == new else await self.repository.changed_paths(old, new)
        except BatonError:  # the old commit has been pruned
            return False
        return not any(path.endswith(".gitattributes") for path in changed)

    def _scrub(self, since: int) -> None:
        """Remove whatever was touched. Git would miss modes, line endings and nested clones."""
        default_mode = self.slot.folder.stat().st_mode
        self.path.chmod(default_mode)
        for entry in walk(self.path):
            info = entry.stat(follow_symlinks=False)
            if info.st_ctime_ns < since:
                continue
            if not entry.is_dir(follow_symlinks=False) or entry.name == ".git":
                remove(Path(entry))
            elif info.st_mode != default_mode:
                Path(entry).chmod(default_mode)
