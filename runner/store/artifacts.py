"""Files that steps build, kept in a run's `artifacts` folder under their SHA-256."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from io import BufferedReader
from pathlib import Path

from runner.engine.messages import Artifact
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.fs.untrusted_paths import blocks, is_plain, make_room, open_regular
from runner.language.globs import Globs
from runner.secrets.masker import Masker


def collect(folder: Path, globs: Sequence[str], store: Path, masker: Masker) -> list[Artifact]:
    """Copy the files beneath `folder` that `globs` match into `store`: all of them, or none.

    A folder that matches stands for all that is in it. Symlinks and `.git` never match.
    """
    paths = _matches(folder, globs)
    store.mkdir(parents=True, exist_ok=True)
    # Beside the store, so that no handoff picks up a file before it has been searched.
    with TemporaryFolder(store.parent) as staging:
        found = [_take(folder, path, staging, masker) for path in paths]
        for digest in {artifact["sha256"] for artifact in found}:
            (staging / digest).replace(store / digest)
    return found


def lay_out(wanted: Mapping[str, Sequence[Artifact]], store: Path, target: Path) -> list[str]:
    """Copy a lease's `artifactsFrom` out of `store`, each to `target/FOLDER/PATH`.

    Gives the folders whose files are lost or damaged. If there are any, the copy is not whole.
    """
    if lost := [folder for folder, files in wanted.items() if not is_stored(files, store)]:
        return lost
    target.mkdir(parents=True, exist_ok=True)
    for folder, artifacts in wanted.items():
        for artifact in artifacts:
            name = f"{folder}/{artifact['path']}"
            try:
                if not _put(artifact, store, make_room(target, name)):
                    return [folder]
            except (OSError, ValueError) as error:
                message = f"The built file {name!r} could not be given to this step: {error}."
                raise BatonError(Code.MISSING_ARTIFACT, message, cause=error) from error
    return []


def is_stored(artifacts: Iterable[Artifact], store: Path) -> bool:
    digests = (artifact["sha256"] for artifact in artifacts)
    return all(re.fullmatch(r"[0-9a-f]{64}", each) and (store / each).is_file() for each in digests)


def _put(artifact: Artifact, store: Path, target: Path) -> bool:
    """False if the stored copy is not the one described."""
    with open_regular(store / artifact["sha256"]) as source:
        target.unlink(missing_ok=True)
        copied = _copy(source, target, lambda _: None)
    if copied != (artifact["sha256"], artifact["size"]):
        target.unlink()
        if copied[0] != artifact["sha256"]:
            (store / artifact["sha256"]).unlink(missing_ok=True)
        return False
    target.chmod(artifact["mode"] & 0o777)
    return True


def _take(folder: Path, path: str, staging: Path, masker: Masker) -> Artifact:
    if re.search("[\ud800-\udfff]", path):
        raise BatonError(
            Code.MISSING_ARTIFACT,
            f"The name of the built file {path!r} is not UTF-8. Rename the file.",
        )
    search, copy = masker.stream(), staging / "copy"
    search.feed(path.encode() + b"\n")
    try:
        with open_regular(folder / path) as source:
            mode = os.fstat(source.fileno()).st_mode & 0o777
            digest, size = _copy(source, copy, search.feed)
    except (OSError, ValueError) as error:
        raise BatonError(
            Code.MISSING_ARTIFACT,
            f"The built file {path!r} could not be kept: {error}.",
            cause=error,
        ) from error
    search.finish()
    if search.found:
        raise BatonError(
            Code.SECRET_IN_COMMIT,
            f"The built file {path!r} holds a secret, so none of this step's files were kept. "
            "Keep the secret out of it, or narrow `artifacts`.",
        )
    copy.replace(staging / digest)
    return {"path": path, "mode": mode, "size": size, "sha256": digest}


def _copy(
    source: BufferedReader, target: Path, watch: Callable[[bytes], object]
) -> tuple[str, int]:
    digest = hashlib.sha256()
    with target.open("xb") as file:
        for block in blocks(source):
            watch(block)
            digest.update(block)
            file.write(block)
        return digest.hexdigest(), file.tell()


def _matches(folder: Path, globs: Sequence[str]) -> list[str]:
    try:
        paths = sorted(_walk(folder, Globs(globs)))
    except OSError as error:
        raise BatonError(
            Code.MISSING_ARTIFACT,
            f"The files for `artifacts` could not be listed: {error}.",
            cause=error,
        ) from error
    for glob in globs:
        if not glob.startswith("!") and not any(map(Globs([glob]).matches, paths)):
            raise BatonError(
                Code.MISSING_ARTIFACT,
                f"`artifacts` has {glob!r}, which matches no file. It is read from the step's "
                "folder, and never matches outside it, through a symlink, in .git, or what a "
                "later ! excludes.",
            )
    return paths


def _walk(folder: Path, globs: Globs) -> Iterator[str]:
    waiting = [""]
    while waiting:
        prefix = waiting.pop()
        for entry in (folder / prefix).iterdir():
            path = prefix + entry.name
            if not (globs.may_match_in(path) and is_plain(path)):
                continue
            mode = entry.lstat().st_mode
            if stat.S_ISDIR(mode):
                waiting.append(f"{path}/")
            elif stat.S_ISREG(mode) and globs.matches(path):
                yield path
