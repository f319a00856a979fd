"""One worktree, put into a known state.

Its folder holds the files, the steps' git directory, and a git directory and an index that only
Baton uses, so that a step cannot hide a change. Baton's own has a detached HEAD and no other ref,
and writes objects straight to the user's repository.
"""

import asyncio
import os
import shutil
from collections.abc import Collection, Iterable
from pathlib import Path

from runner.errors import BatonError
from runner.fs.atomic import write_atomic
from runner.fs.files import remove, walk
from runner.fs.tree_files import file_clock, fingerprint, stamp
from runner.git.client import Git, joined
from runner.git.objects import GITLINK
from runner.git.status import StatusEntry, WorkingTreeStatus, status
from runner.workspace.git_dir import GitDir, init_reftable
from runner.workspace.lfs_folder import refer_to_origin
from runner.workspace.pool import Slot
from runner.workspace.repository import Head, Repository
from runner.workspace.submodules import populate

_MERGE_STATE = ("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE")


def sandbox_home(worktree: Path) -> Path:
    """The home of the sandboxed setup and steps in a worktree. The sandbox makes it."""
    return worktree.with_name("home")


class Worktree:
    def __init__(self, repository: Repository, slot: Slot) -> None:
        self.repository = repository
        self.slot = slot
        self.path = slot.folder / "tree"
        self.step_dir = GitDir(repository, slot.folder / "git", self.path)
        self.git_dir = slot.folder / "baton-git"
        self._index = slot.folder / "index"
        # Baton 1.0 made linked worktrees, each with such an entry in the user's repository.
        self._entry = repository.pinned.common_dir / "worktrees" / f"baton-{slot.folder.name}"
        self._handed: object = None
        self._held: str | None = None
        places = {
            "GIT_DIR": self.git_dir,
            "GIT_WORK_TREE": self.path,
            "GIT_INDEX_FILE": self._index,
        }
        self.git = repository.git.using({k: str(v) for k, v in places.items()}, self.path)

    @property
    def step_git(self) -> Git:
        """Git with the index and the refs that the step sees."""
        return self.step_dir.git

    @property
    def intact(self) -> bool:
        return self._index.exists() and self.path.is_dir() and not self.path.is_symlink()

    async def renew(self, commit: str) -> None:
        """Make it the same as a worktree that was just added, by changing only what differs."""
        record = self.slot.record
        pristine = record.pop("pristine", None)
        record.pop("setups", None)
        record.pop("setup_began", None)
        record.pop("keys_since", None)
        record.pop("laid", None)
        record.pop("uncommitted", None)
        self.slot.save()
        if (home := sandbox_home(self.path)).exists():
            await asyncio.to_thread(remove, home)
        if pristine and self.intact and await self._same_attributes(pristine[0], commit):
            await asyncio.to_thread(self._scrub, pristine[1])
        else:
            self._index.unlink(missing_ok=True)
            await asyncio.to_thread(remove, self.path)
        self.detach()
        await self.move(commit, ignored_too=True)
        record["pristine"] = (commit, file_clock(self.slot.folder))
        self.slot.save()

    async def move(self, commit: str, *, ignored_too: bool = False) -> None:
        """Put the files at a commit, whatever state they were left in."""
        used = self._index.exists()
        await self.attach(commit)
        await self.git.run("checkout", "--quiet", "--force", "--detach", commit, "--")
        if used:
            await self.git.run("clean", "--quiet", "-ffdx" if ignored_too else "-ffd")

    async def hold(self, commit: str, branch: str | None) -> bool:
        """Put the branch there in the user's repository, or else a ref that keeps it from gc.

        False, with the branch left alone, if the user has taken it since the last call.
        """
        repository, held = self.repository, self._held
        if held == commit:
            return True
        if not branch:
            self.slot.record["holds"] = True
            self.slot.save()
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
        """Write Baton's own git directory afresh."""
        repository, git_dir = self.repository, self.git_dir
        remove(git_dir)
        git_dir.mkdir()
        remove(self._entry / "gitdir")  # git passes over an entry that lacks it
        self.restore_links()
        Path(f"{self._index}.lock").unlink(missing_ok=True)
        if repository.sparse_patterns is not None:
            (git_dir / "info").mkdir()
            (git_dir / "info/sparse-checkout").write_bytes(repository.sparse_patterns)
        refer_to_origin(repository, git_dir)
        if keys := repository.pinned.git_crypt:
            (git_dir / "git-crypt").symlink_to(keys)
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
        self.step_dir.mend()

    def detach(self) -> None:
        """Remove its git directories. The files stay."""
        for path in (self._entry / "gitdir", self._entry, self.step_dir.path, self.git_dir):
            remove(path)
        Path(f"{self._index}.lock").unlink(missing_ok=True)

    async def destroy(self) -> None:
        if self.slot.record.get("holds"):
            await self.repository.git.run("update-ref", "--no-deref", "-d", self._own_ref)
        self.detach()
        (self.slot.folder / "slot.json").unlink(missing_ok=True)
        await asyncio.to_thread(remove, self.slot.folder)

    async def hand_over(self, head: Head, hidden: list[str], ignored: bytes = b"") -> None:
        """Get ready for a step, whose own git will not see a change in the `hidden` paths."""
        await populate(self.repository, self.git)
        await self.step_dir.write(head, ignored)
        for name in _MERGE_STATE:
            if (self.git_dir / name).exists():
                shutil.copyfile(self.git_dir / name, self.step_dir.path / name)
        self._share_index()
        if hidden:
            options = ("--assume-unchanged", "-z", "--stdin")
            await self.step_git.run("update-index", *options, stdin=joined(hidden))
        self._handed = stamp(self.step_dir.path / "index")

    async def show(self, head: Head) -> None:
        """After a step: let whoever looks into the folder find it at that commit."""
        if self.step_dir.exists:
            for name in _MERGE_STATE:
                remove(self.step_dir.path / name)
            await self.step_dir.set_head(head)
            self._share_index()

    async def left(self) -> WorkingTreeStatus:
        """The step's HEAD, which the user's repository then has too, and the files that differ."""
        self.restore_links()
        head = await self.step_dir.head() if self.step_dir.exists else Head(None, None)
        await self.step_dir.send([*filter(None, [head.commit]), *self.merging()])
        entries = (await status(self.git)).entries
        if (self.step_dir.path / "info/sparse-checkout").exists():
            # What the step's own `git sparse-checkout` took away is not deleted.
            outside = {
                r[2:] for r in await self.step_git.items("ls-files", "-z", "-t") if r[0] == "S"
            }
            entries = [e for e in entries if not (e.in_tree == "D" and e.path in outside)]
        return WorkingTreeStatus(*head, entries)

    def merging(self) -> list[str]:
        """The commits of a merge that the step has under way."""
        file = self.step_dir.path / "MERGE_HEAD"
        return os.fsdecode(file.read_bytes()).split() if file.is_file() else []

    async def other_commits(self, besides: Iterable[str]) -> dict[str, str]:
        """The step's branches and stash that have new commits, which those commits lack."""
        tips = await self._new_tips()
        new = set(await self.repository.lacking(tips.values()))
        await self.step_dir.send(new)
        new &= set(await self.repository.commits(new, besides) if new else ())
        # Of two names for one commit, the first counts.
        names = {commit: ref for ref, commit in reversed(tips.items()) if commit in new}
        return {ref.removeprefix("refs/heads/"): commit for commit, ref in reversed(names.items())}

    async def tags_on(self, commits: Collection[str]) -> list[str]:
        """The names of the step's tags that point to these commits."""
        if not commits:
            return []
        fields = "--format=%(refname:strip=2) %(objectname) %(*objectname)"
        listing = await self.step_git.attempt("for-each-ref", fields, "refs/tags")
        rows = map(str.split, os.fsdecode(listing.stdout).splitlines())
        return [row[0] for row in rows if row[-1] in commits]

    async def staged(self) -> dict[str, list[str]]:
        """Each path whose entries the step changed in its index, with the entries it has now."""
        if stamp(self.step_dir.path / "index") == self._handed or not self.step_dir.exists:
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
        if not self.intact:
            return False
        await self.attach((await self.repository.head()).commit or self.slot.record["pristine"][0])
        if self.without_overlay((await status(self.git)).entries):
            return True
        return bool(await self.repository.lacking((await self._new_tips()).values()))

    def without_overlay(self, entries: list[StatusEntry]) -> list[StatusEntry]:
        """The files that differ from the index, less those that the last overlay explains."""
        laid = self.slot.record.get("laid", {})
        return [
            entry
            for entry in entries
            if entry.in_tree != "."
            and (entry.unmerged or laid.get(entry.path) != fingerprint(self.path / entry.path))
        ]

    async def adopt(self, staged: dict[str, list[str]], head: str) -> None:
        """Take entries from `staged` into Baton's index."""
        rows = [row for entries in staged.values() for row in entries]
        entries = (row.split()[:3] for row in rows)
        await self.step_dir.send(
            blob for tag, mode, blob in entries if tag != "S" and mode != GITLINK
        )
        lines = [f"0 {'0' * len(head)}\t{path}" for path in staged] + [row[2:] for row in rows]
        await self.git.run("update-index", "-z", "--index-info", stdin=joined(lines))
        outside = [row.partition("\t")[2] for row in rows if row[0] == "S"]
        if outside and self.repository.sparse_patterns is not None:
            options = ("--skip-worktree", "-z", "--stdin")
            await self.git.run("update-index", *options, stdin=joined(outside))

    @property
    def _own_ref(self) -> str:
        return f"refs/baton/worktrees/{self.slot.folder.name}"

    async def _new_tips(self) -> dict[str, str]:
        """HEAD, the stash and the branches that steps moved, less those that they only fetched."""
        step_dir = self.step_dir
        if not (step_dir.exists and step_dir.has_new_refs()):
            return {}
        refs = await step_dir.own_refs()
        fetched = {commit for ref, commit in refs.items() if ref.startswith("refs/remotes/")}
        tips = {r: c for r, c in refs.items() if r.startswith(("refs/heads/", "refs/stash"))}
        if head := (await step_dir.head()).commit:
            tips["HEAD"] = head
        return {ref: commit for ref, commit in tips.items() if commit not in fetched}

    def _share_index(self) -> None:
        remove(self.step_dir.path / "index")
        shutil.copy2(self._index, self.step_dir.path / "index")

    async def _same_attributes(self, old: str, new: str) -> bool:
        """Attributes decide the bytes of files that git would otherwise see no need to write."""
        try:
            changed = [] if old == new else await self.repository.changed_paths(old, new)
        except BatonError:  # the old commit has been pruned
            return False
        return not any(path.endswith(".gitattributes") for path in changed)

    def _scrub(self, since: int) -> None:
        """Remove all that was touched. Git would miss modes, line ends and nested repositories."""
        usual = self.slot.folder.stat().st_mode
        self.path.chmod(usual)
        for entry in walk(self.path):
            facts = entry.stat(follow_symlinks=False)
            if facts.st_ctime_ns < since:
                continue
            if not entry.is_dir(follow_symlinks=False) or entry.name == ".git":
                remove(Path(entry))
            elif facts.st_mode != usual:
                Path(entry).chmod(usual)
