"""Save a step's `artifacts` in the run's folder under their SHA-256, and restore them later."""

import hashlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from runner.engine.messages import Artifact
from runner.errors import BatonError, Code
from runner.fs.temporary import TemporaryFolder
from runner.fs.untrusted_paths import create_parents, is_safe_path, open_regular, read_blocks
from runner.language.globs import Globs
from runner.secrets.masker import Masker


def collect_artifacts(
    folder: Path, globs: Sequence[str], store: Path, masker: Masker
) -> list[Artifact]:
    """Copy the files under `folder` that match `globs` into `store`. On error, copy none.

    A matching folder includes everything in it. Symlinks and `.git` never match.
    """
    paths = _matching_paths(folder, globs)
    store.mkdir(parents=True, exist_ok=True)
    # Stage outside the store, so that no handoff includes a file before it is scanned for secrets.
    with TemporaryFolder(store.parent) as staging:
        found = [_stage_file(folder, path, staging, masker) for path in paths]
        for digest in {artifact["sha256"] for artifact in found}:
            (staging / digest).replace(store / digest)
    return found


def restore_artifacts(
    wanted: Mapping[str, Sequence[Artifact]], store: Path, target: Path
) -> list[str]:
    """Copy a lease's `artifactsFrom` out of `store`, each to `target/FOLDER/PATH`.

    Returns the folders whose files are missing or damaged. If there are any, `target` is partial.
    """
    if lost := [folder for folder, files in wanted.items() if not is_stored(files, store)]:
        return lost
    target.mkdir(parents=True, exist_ok=True)
    for folder, artifacts in wanted.items():
        for artifact in artifacts:
            name = f"{folder}/{artifact['path']}"
            try:
                if not _restore_file(artifact, store, create_parents(target, name)):
                    return [folder]
            except (OSError, ValueError) as error:
                message = f"The built file {name!r} could not be given to this step: {error}."
                raise BatonError(Code.MISSING_ARTIFACT, message, cause=error) from error
    return []


def is_stored(artifacts: Iterable[Artifact], store: Path) -> bool:
    digests = (artifact["sha256"] for artifact in artifacts)
    return all(re.fullmatch(r"[0-9a-f]{64}", each) and (store / each).is_file() for each in digests)


def _restore_file(artifact: Artifact, store: Path, target: Path) -> bool:
    """Copy one artifact to `target`. Return False if its digest or size does not match."""
    with open_regular(store / artifact["sha256"]) as source:
        target.unlink(missing_ok=True)
        copied = copy_file(source, target, lambda _: None)
    if copied != (artifact["sha256"], artifact["size"]):
        target.unlink()
        if copied[0] != artifact["sha256"]:
            (store / artifact["sha256"]).unlink(missing_ok=True)
        return False
    target.chmod(artifact["mode"] & 0o777)
    return True


def _stage_file(folder: Path, path: str, staging: Path, masker: Masker) -> Artifact:
    """Copy one file into `staging` under its digest, checking its name and content for secrets."""
    if re.search("[\ud800-\udfff]", path):
        message = f"The name of the built file {path!r} is not UTF-8. Rename the file."
        raise BatonError(Code.MISSING_ARTIFACT, message)
    scanner, staged = masker.stream(), staging / "copy"
    scanner.feed(path.encode() + b"\n")
    try:
        with open_regular(folder / path) as source:
            mode = os.fstat(source.fileno()).st_mode & 0o777
            digest, size = copy_file(source, staged, scanner.feed)
    except (OSError, ValueError) as error:
        message = f"The built file {path!r} could not be kept: {error}."
        raise BatonError(Code.MISSING_ARTIFACT, message, cause=error) from error
    scanner.finish()
    if scanner.found:
        raise BatonError(
            Code.SECRET_IN_COMMIT,
            f"The built file {path!r} holds a secret, so none of this step's files were kept. "
            "Keep the secret out of it, or narrow `artifacts`.",
        )
    staged.replace(staging / digest)
    return {"path": path, "mode": mode, "size": size, "sha256": digest}


def copy_file(source: IO[bytes], target: Path, scan: Callable[[bytes], object]) -> tuple[str, int]:
    """Copy a file, passing each block to `scan`. Return its SHA-256 and size."""
    digest = hashlib.sha256()
    with target.open("xb") as file:
        for block in read_blocks(source):
            scan(block)
            digest.update(block)
            file.write(block)
        return digest.hexdigest(), file.tell()


def _matching_paths(folder: Path, globs: Sequence[str]) -> list[str]:
    try:
        paths = sorted(_walk(folder, Globs(globs)))
    except OSError as error:
        message = f"The files for `artifacts` could not be listed: {error}."
        raise BatonError(Code.MISSING_ARTIFACT, message, cause=error) from error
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
    pending = [""]
    while pending:
        prefix = pending.pop()
        for entry in (folder / prefix).iterdir():
            path = prefix + entry.name
            if not (globs.may_match_in(path) and is_safe_path(path)):
                continue
            mode = entry.lstat().st_mode
            if stat.S_ISDIR(mode):
                pending.append(f"{path}/")
            elif stat.S_ISREG(mode) and globs.matches(path):
                yield path
