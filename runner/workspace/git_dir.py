"""The git directory that the steps of one worktree have to themselves.

It borrows the user's objects through `objects/info/alternates`, and has a copy of their branches,
tags and shallow boundary (see gitrepository-layout). It is written afresh for each step. What a
step adds reaches the user's repository only through `send`.
"""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from runner.fs.atomic import replacing, write_atomic
from runner.fs.files import remove, walk
from runner.fs.tree_files import stamp
from runner.fs.untrusted_paths import vacate
from runner.git.client import Git, Settings, joined, with_settings
from runner.git.config import config_text, settings_in
from runner.workspace import lfs
from runner.workspace.repository import Head, Repository
from runner.workspace.step_settings import (
    LASTING,
    global_settings,
    local_settings,
    without_login,
)

_COPIED_REFS = (
    *("refs/heads", "refs/tags", "refs/remotes", "refs/notes", "refs/replace"),
    *("refs/pull", "refs/merge-requests"),
)
# What a setup or an earlier step fetched stays for the next step.
_KEPT_FOLDERS = ("objects", "modules", "lfs")
_GIVEN = "baton-given"  # copies of what Baton wrote, which show what a step changed


class GitDir:
    def __init__(self, repository: Repository, path: Path, work_tree: Path) -> None:
        self.path = path
        self.variables = {"GIT_CONFIG_GLOBAL": str(path / "global-config")}  # for a step
        self._repository = repository
        self._written: tuple[Head, object] | None = None
        places = {
            "GIT_DIR": path,
            "GIT_WORK_TREE": work_tree,
            "GIT_INDEX_FILE": path / "index",
            "GIT_OBJECT_DIRECTORY": path / "objects",
        }
        # Has the user's pinned settings, so nothing that a step set here is obeyed.
        self.git = repository.git.using({k: str(v) for k, v in places.items()}, work_tree)

    @property
    def exists(self) -> bool:
        needed = ("HEAD", "objects", "refs", _GIVEN)
        return not self.path.is_symlink() and all((self.path / n).exists() for n in needed)

    async def write(self, head: Head, exclude: bytes = b"") -> None:
        """Make it ready for a step. The tags and branches of earlier steps stay."""
        repository, pinned = self._repository, self._repository.pinned
        own_refs, lasting, boundary = {}, [], repository.origin.boundary()
        if self.exists:
            own_refs, lasting = await self.own_refs(), await self._lasting_settings()
            was, now = self._lines(f"{_GIVEN}/shallow"), self._lines("shallow")
            boundary = (boundary - (was - now)) | (now - was)
        refs, symbolic = await _list_refs(repository.git, *_COPIED_REFS)
        self._clear()
        self._borrow_objects()
        files = self._settings(lasting)
        files |= {"shallow": joined(sorted(boundary), "\n")} if boundary else {}
        files |= {
            "info/exclude": pinned.info("exclude") + b"\n" + exclude,
            "info/attributes": pinned.info("attributes"),
        }
        if repository.sparse_patterns is not None:
            files["info/sparse-checkout"] = repository.sparse_patterns
        for folder in ("info", "hooks", "refs/heads", "refs/tags"):
            (self.path / folder).mkdir(parents=True)
        for name, content in files.items():
            (self.path / name).write_bytes(content)
        if keys := pinned.git_crypt:  # a copy, since `git-crypt lock` deletes it
            shutil.copytree(keys, self.path / "git-crypt")
            (self.path / "git-crypt").chmod(0o700)
        names = (name for name in own_refs if not re.match("refs/(heads/baton/|stash$)", name))
        await self._write_refs(refs | {name: own_refs[name] for name in names}, symbolic)
        await self.set_head(head)
        given = {"refs": _packed(refs), "shallow": joined(repository.origin.boundary(), "\n")}
        (self.path / "draft").mkdir()
        for name, content in given.items():
            (self.path / "draft" / name).write_bytes(content)
        (self.path / "draft").rename(self.path / _GIVEN)  # from here on it `exists`

    async def set_head(self, head: Head) -> None:
        ref = f"refs/heads/{head.branch}"
        if self._repository.pinned.has_reftable:
            remove(self.path / "reftable/tables.list.lock")  # a killed step's
            name = ref if head.branch else "HEAD"
            await self.git.run("update-ref", "--no-deref", name, head.commit or "")
            if head.branch:
                await self.git.run("symbolic-ref", "HEAD", ref)
        else:
            if head.branch:
                vacate(self.path, ref).write_text(f"{head.commit}\n")
            write_atomic(
                self.path / "HEAD",
                joined([f"ref: {ref}" if head.branch else f"{head.commit}"], "\n"),
            )
        self._written = (head, self._stamp_refs())

    async def head(self) -> Head:
        if self._written and not self.has_new_refs():
            return self._written[0]
        commit = await self.git.attempt("rev-parse", "--quiet", "--verify", "HEAD^{commit}")
        ref = await self.git.attempt("symbolic-ref", "--quiet", "HEAD")
        branch = os.fsdecode(ref.stdout).strip().removeprefix("refs/heads/")
        return Head(commit.stdout.decode().strip() or None, branch or None)

    async def own_refs(self) -> dict[str, str]:
        """The refs that are not as they were copied from the user's repository."""
        refs, _ = await _list_refs(self.git)
        given = self._lines(f"{_GIVEN}/refs")
        return {ref: commit for ref, commit in refs.items() if f"{commit} {ref}" not in given}

    def has_new_refs(self) -> bool:
        """False only if no ref has changed since this process wrote them."""
        return not self._written or self._written[1] != self._stamp_refs()

    def was_given(self, branch: str) -> bool:
        rows = self._lines(f"{_GIVEN}/refs")
        return any(row.endswith(f" refs/heads/{branch}") for row in rows)

    async def send(self, objects: Iterable[str]) -> None:
        """Copy these commits and blobs, with all that they need, to the user's repository."""
        repository = self._repository
        if wanted := await repository.lacking(objects):
            await self._restore_settings()
            options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules"]
            options.append("--keep")  # as one pack, so that a commit never lacks its files
            if self._lines("shallow") - self._lines(f"{_GIVEN}/shallow"):
                options.append("--update-shallow")
            settings = [("protocol.file.allow", "always"), ("protocol.version", "2")]
            env = with_settings(repository.git.env, settings) | {"GIT_ALLOW_PROTOCOL": "file"}
            await repository.git.run(
                "fetch", *options, "--stdin", str(self.path), stdin=joined(wanted, "\n"), env=env
            )
        for file in self.path.glob("lfs/objects/??/??/" + "[0-9a-f]" * 64):
            if not (target := lfs.object_path(repository, file.name)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(target) as draft:
                    shutil.copyfile(file, draft)

    def mend(self) -> None:
        """After a step, or a move of the user's repository."""
        if self.exists:
            remove(self.path / "commondir")
            self._borrow_objects()

    def _borrow_objects(self) -> None:
        (self.path / "objects/info").mkdir(parents=True, exist_ok=True)
        objects = self._repository.pinned.common_dir / "objects"
        write_atomic(self.path / "objects/info/alternates", bytes(objects) + b"\n")

    def _clear(self) -> None:
        remove(self.path if self.path.is_symlink() else self.path / _GIVEN)
        self.path.mkdir(exist_ok=True)
        for entry in self.path.iterdir():
            if entry.name not in _KEPT_FOLDERS:
                remove(entry)

    async def _write_refs(self, refs: dict[str, str], symbolic: dict[str, str]) -> None:
        if self._repository.pinned.has_reftable:
            init_reftable(self.path)
            lines = [f"create {ref} {commit}" for ref, commit in refs.items()]
            await self.git.run("update-ref", "--stdin", stdin=joined(lines, "\n"))
            for ref, target in symbolic.items():
                await self.git.run("symbolic-ref", ref, target)
        else:
            (self.path / "packed-refs").write_bytes(_packed(refs))
            for ref, target in symbolic.items():
                vacate(self.path, ref).write_bytes(os.fsencode(f"ref: {target}\n"))

    async def _lasting_settings(self) -> Settings:
        """What steps have set that the next one may have too."""
        settings = local_settings(self._repository.pinned, self.path)
        given = [*settings, *global_settings(self._repository.pinned)]
        found: dict[str, str] = {}
        for name, content in reversed(self._settings([]).items()):
            file = self.path / name
            if file.is_file() and file.read_bytes() != content:
                rows = await settings_in(self._repository.git, file)
                found |= {k: v for k, v in rows if LASTING.fullmatch(k) and (k, v) not in given}
        return [(key, without_login(v)) for key, v in found.items() if key not in dict(settings)]

    def _settings(self, lasting: Settings) -> dict[str, bytes]:
        pinned = self._repository.pinned
        return {
            "config": config_text(local_settings(pinned, self.path) + lasting),
            "global-config": config_text(global_settings(pinned)),
        }

    async def _restore_settings(self) -> None:
        """The git that serves a fetch reads the directory's own settings."""
        write_atomic(self.path / "config", self._settings(await self._lasting_settings())["config"])

    def _stamp_refs(self) -> object:
        files = [*walk(self.path / "refs"), *walk(self.path / "reftable")]
        paths = [self.path / "HEAD", self.path / "packed-refs", *map(Path, files)]
        return {path: stamp(path) for path in paths}

    def _lines(self, name: str) -> set[str]:
        file = self.path / name
        return set(os.fsdecode(file.read_bytes()).split("\n")[:-1]) if file.is_file() else set()


def init_reftable(git_dir: Path) -> None:
    (git_dir / "reftable").mkdir()
    (git_dir / "reftable/tables.list").touch()
    (git_dir / "HEAD").write_text("ref: refs/heads/.invalid\n")


async def _list_refs(git: Git, *prefixes: str) -> tuple[dict[str, str], dict[str, str]]:
    """Each ref's object, and each symbolic ref's target."""
    listing = await git.text(
        "for-each-ref", "--format=%(refname) %(objectname) %(symref)", *prefixes
    )
    rows = [line.split(" ") for line in listing.split("\n") if line]
    refs = {ref: commit for ref, commit, target in rows if not target}
    return refs, {ref: target for ref, _, target in rows if target}


def _packed(refs: dict[str, str]) -> bytes:
    return joined((f"{commit} {ref}" for ref, commit in refs.items()), "\n")
