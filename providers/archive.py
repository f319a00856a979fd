"""Safely unpack a downloaded CI artifact, which is an untrusted zip file."""

import hashlib
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import IO

from providers.errors import ProviderError
from providers.records import CiArtifact

MAX_BYTES = 2 * 1024**3
MAX_FILES = 500_000

_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)


def unpack(artifact: CiArtifact, chunks: Iterable[bytes], target: Path, limit: int) -> None:
    """Extract the zip file in `chunks` into the folder `target`, completely or not at all."""
    if artifact.size > limit:
        raise _too_large(artifact, limit)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            files = Path(scratch, "files")
            files.mkdir()
            with Path(scratch, "zip").open("w+b") as file:
                _save(artifact, chunks, file, limit)
                _extract(artifact, file, files, limit)
            files.rename(target)
    except OSError as error:
        raise ProviderError(
            f"The artifact {artifact.name} cannot be unpacked into {target}: {error.strerror}",
            "Check that the folder is empty, and that the disk has room.",
        ) from error


def _save(artifact: CiArtifact, chunks: Iterable[bytes], file: IO[bytes], limit: int) -> None:
    digest = hashlib.sha256()
    for chunk in chunks:
        if file.tell() + len(chunk) > limit:
            raise _too_large(artifact, limit)
        file.write(chunk)
        digest.update(chunk)
    if artifact.sha256 not in (None, digest.hexdigest()):
        raise _refused(artifact, "does not match the platform's digest of it")


def _extract(artifact: CiArtifact, file: IO[bytes], folder: Path, limit: int) -> None:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            # zipfile reads no more of an entry than the size that it declares.
            if len(entries) > MAX_FILES or sum(entry.file_size for entry in entries) > limit:
                raise _too_large(artifact, limit)
            for entry in entries:
                path = PurePosixPath(entry.filename)
                if path.is_absolute() or ".." in path.parts:
                    raise _refused(artifact, f"has a path outside it, {entry.filename!r}")
                # Other compression methods can expand without limit in a single read.
                if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise _refused(artifact, "uses a compression that no CI runner does")
            # Skip symlinks: a GitLab job may upload some next to its handoff, which has none.
            files = (entry for entry in entries if not stat.S_ISLNK(entry.external_attr >> 16))
            archive.extractall(folder, files)
    except _ZIP_ERRORS as error:
        raise _refused(artifact, "is not a whole zip file") from error


def _refused(artifact: CiArtifact, problem: str) -> ProviderError:
    hint = "Re-run the job that uploaded it."
    return ProviderError(f"The artifact {artifact.name} {problem}", hint)


def _too_large(artifact: CiArtifact, limit: int) -> ProviderError:
    return ProviderError(
        f"The artifact {artifact.name} is over the limit of {limit:,} bytes in {MAX_FILES:,} files",
        "Narrow the steps' `artifacts`, and upload nothing else with the handoff.",
    )
