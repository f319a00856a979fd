"""Convert a handoff to a git tree and back. Only objects are written, never the index or a ref."""

import asyncio
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from runner.fs.untrusted_paths import read_blocks
from runner.git.client import Git, encode_items
from runner.store.encryption import StateKey
from runner.store.handoff import SIZE_LIMIT
from runner.store.handoff_writer import HandoffWriter
from runner.store.manifest import MANIFEST_FILE, Segment, WriterInfo, unreadable_error
from runner.store.segments import SEGMENT_PATTERN

# The top level of a tree: name -> "MODE TYPE ID".
Entries = Mapping[str, str]

_FILE_LIMIT = 20_000
IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "Baton"), ("EMAIL", "baton@localhost"))
}


async def write_blob(git: Git, data: bytes) -> str:
    return "100644 blob " + await git.text("hash-object", "-w", "--stdin", stdin=data)


async def write_tree(git: Git, entries: Entries) -> str:
    listing = encode_items(f"{entry}\t{name}" for name, entry in entries.items())
    return await git.text("mktree", "-z", stdin=listing)


async def empty_commit(git: Git, message: str) -> str:
    """Create an empty commit whose id depends only on `message`, on any machine."""
    dates = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2020-01-01T00:00:00Z")
    options = ("--no-gpg-sign", "-m", message, await write_tree(git, {}))
    return await git.text("commit-tree", *options, env=IDENTITY | dates)


async def list_entries(git: Git, commit: str, *options: str) -> dict[str, str]:
    rows = await git.items("ls-tree", "-z", "--full-tree", *options, commit)
    return {name: entry for entry, _, name in (row.partition("\t") for row in rows)}


async def extract(git: Git, commit: str, folder: Path, source: str) -> None:
    """Write a commit's handoff files to `folder`, ignoring any other files."""
    files = {
        name: entry.split()
        for name, entry in (await list_entries(git, commit, "-r", "--long")).items()
        if (name == MANIFEST_FILE or re.fullmatch(SEGMENT_PATTERN, name))
        and entry.startswith("100644 blob")
    }
    if len(files) > _FILE_LIMIT or sum(int(size) for *_, size in files.values()) > SIZE_LIMIT:
        raise unreadable_error(source, f"it is over {SIZE_LIMIT:,} bytes or {_FILE_LIMIT:,} files")
    with TemporaryFile(dir=folder) as batch:
        wanted = encode_items((object_id for _, _, object_id, _ in files.values()), "\n")
        await git.pipe("cat-file", "--batch", stdin=wanted, into=batch.write)
        await asyncio.to_thread(_split_batch, batch, folder, files)


def _split_batch(batch: IO[bytes], folder: Path, names: Iterable[str]) -> None:
    """Split `cat-file --batch` output into files. Each blob follows a line ending in its size."""
    batch.seek(0)
    for name in names:
        size = int(batch.readline().split()[-1])
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("xb") as file:
            file.writelines(read_blocks(batch, size))
        batch.readline()


class TreeWriter:
    """Maintains a handoff in a scratch folder, and stores only its changed files in git."""

    def __init__(
        self, git: Git, folder: Path, run: str, writer: WriterInfo, key: StateKey | None
    ) -> None:
        self._git, self._folder = git, folder
        self.writer = HandoffWriter(folder, run, writer, None, key)
        self._lines: deque[str] = deque()
        self._blobs: dict[str, str] = {}  # by SHA-256

    def add(self, lines: Iterable[str]) -> None:
        self._lines.extend(lines)

    async def entries(self, bundle: Path | None) -> Entries:
        await asyncio.to_thread(self.writer.update, self._drain_lines(), bundle=bundle)
        manifest = self.writer.manifest
        encoded = (self._folder / MANIFEST_FILE).read_bytes()
        entries = {MANIFEST_FILE: await write_blob(self._git, encoded)}
        for name, segments in (("history", manifest["history"]), ("bundle", manifest["bundle"])):
            if segments:
                entries[name] = "040000 tree " + await self._segment_tree(segments)
        return entries

    def _drain_lines(self) -> Iterator[str]:
        # Lazy, so that lines leave the queue only in the thread and a cancelled call loses none.
        while self._lines:
            yield self._lines.popleft()

    async def _segment_tree(self, segments: list[Segment]) -> str:
        if new := [each for each in segments if each["sha256"] not in self._blobs]:
            paths = encode_items((str(self._folder / each["name"]) for each in new), "\n")
            options = ("-w", "--no-filters", "--stdin-paths")
            ids = await self._git.text("hash-object", *options, stdin=paths)
            for segment, blob_id in zip(new, ids.split(), strict=True):
                self._blobs[segment["sha256"]] = f"100644 blob {blob_id}"
        entries = {Path(each["name"]).name: self._blobs[each["sha256"]] for each in segments}
        return await write_tree(self._git, entries)
