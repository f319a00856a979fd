"""Read Baton's folder at a commit, with the files outside it that its workflows can use."""

from collections.abc import Mapping
from typing import NamedTuple

from runner.git.client import Git, encode_items
from runner.git.objects import list_tree, read_blobs, read_linked_files
from runner.language import root_files
from runner.language.folder import FileError, Folder, folder_of
from runner.language.layout import holder_of, marker_of
from runner.workspace.repository import Repository

_Tree = Mapping[str, tuple[str, str]]  # each path's mode and object


class CommitFiles(NamedTuple):
    """By path in Baton's folder."""

    contents: dict[str, bytes]
    modes: dict[str, str]
    refused: dict[str, FileError]  # the workflows' folders that were too large to read

    def folder(self, shown_as: str) -> Folder:
        folder = folder_of(self.contents, shown_as, self.modes)
        return folder._replace(files={**folder.files, **self.refused})


async def folder_at(repository: Repository, commit: str, name: str) -> Folder:
    await repository.fetch_missing(commit)
    paths = [root_files.MCP_SERVERS[1:], root_files.AGENTS[1:]]
    outside = await read_linked_files(repository.git, commit, paths, root_files.MAX_DEPTH)
    folder = (await read_commit(repository.git, commit, name)).folder(name)
    return folder._replace(outside=root_files.root_files_of(outside))


async def read_commit(git: Git, commit: str, name: str) -> CommitFiles:
    """Read the regular files. In a workflow's own folder, others are listed too, to be refused."""
    tree = await list_tree(git, commit, name)
    holders = {path: holder for path in tree if (holder := holder_of(path, tree))}
    refused = await _too_large(git, tree, holders) if holders else {}
    markers = {f"{holder}/{marker_of(holder)}" for holder in refused}
    left_out = {path for path in holders if holders[path] in refused} - markers
    blobs = {path: blob for path, (mode, blob) in tree.items() if mode.startswith("100")}
    read = await read_blobs(git, (blobs[path] for path in blobs if path not in left_out))
    paths = sorted({*blobs, *holders} - left_out)
    contents = {path: read.get(blobs.get(path, ""), b"") for path in paths}
    return CommitFiles(contents, {path: tree[path][0] for path in paths}, refused)


async def _too_large(git: Git, tree: _Tree, holders: Mapping[str, str]) -> dict[str, FileError]:
    from runner.language.workflow_folder import is_litter, is_too_large, too_large

    inner = {path: path.removeprefix(f"{holder}/") for path, holder in holders.items()}
    paths = [p for p in holders if tree[p][0].startswith("100") and not is_litter(inner[p])]
    names = encode_items((tree[path][1] for path in paths), "\n")
    listed = await git.text("cat-file", "--batch-check=%(objectsize)", stdin=names)
    sizes: dict[str, dict[str, int]] = {}
    for path, size in zip(paths, listed.split("\n"), strict=False):
        sizes.setdefault(holders[path], {})[inner[path]] = int(size) if size.isdigit() else 0
    return {holder: too_large(own) for holder, own in sizes.items() if is_too_large(own.values())}
