"""Read and write the git bundle file format (see gitformat-bundle and gitformat-pack).

`git bundle` accepts only refs, and a branch may have moved past the reported commit. Writing the
file here also keeps the bytes of old objects unchanged, so the run ref does not store them again.
"""

import hashlib
import os
import re
import shutil
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from runner.errors import BatonError, Code
from runner.fs.untrusted_paths import read_blocks
from runner.git.client import encode_items

_MAX_LINE_LENGTH = 4096
_PACK_HEADER = struct.Struct(">4sII")  # "PACK", the version, and the number of objects


class BundleHeader(NamedTuple):
    prerequisites: list[str]  # commits that a repository must have before it can read the bundle
    heads: dict[str, str]  # ref -> object


def read_header(file: Path) -> BundleHeader:
    with file.open("rb") as bundle:
        return _read_header(bundle, file)


def extract_pack(file: Path, target: Path) -> None:
    with file.open("rb") as bundle, target.open("wb") as pack:
        _read_header(bundle, file)
        shutil.copyfileobj(bundle, pack)


def write_bundle_file(
    file: Path, header: BundleHeader, packs: Sequence[Path], object_format: str
) -> None:
    """Write a bundle that concatenates `packs`. Delta offsets are relative, so they stay valid."""
    lines = ["# v2 git bundle"]
    if object_format != "sha1":
        lines = ["# v3 git bundle", f"@object-format={object_format}"]
    lines += (f"-{commit} " for commit in header.prerequisites)
    lines += (f"{name} {ref}" for ref, name in header.heads.items())
    checksum = hashlib.new(object_format, usedforsecurity=False)
    with file.open("wb") as output:
        output.write(encode_items([*lines, ""], "\n"))
        for block in _concatenate_packs(packs, checksum.digest_size):
            checksum.update(block)
            output.write(block)
        output.write(checksum.digest())


def damaged_bundle_error(file: Path, cause: str) -> BatonError:
    message = f"Cannot read {file}: {cause}. Use another handoff of this run, or download it again."
    return BatonError(Code.RUN_UNREADABLE, message)


def _concatenate_packs(packs: Sequence[Path], checksum_size: int) -> Iterator[bytes]:
    count = 0
    for path in packs:
        with path.open("rb") as pack:
            count += _PACK_HEADER.unpack(pack.read(_PACK_HEADER.size))[2]
    yield _PACK_HEADER.pack(b"PACK", 2, count)
    for path in packs:
        end = path.stat().st_size - checksum_size
        with path.open("rb") as pack:
            pack.seek(_PACK_HEADER.size)
            yield from read_blocks(pack, end - _PACK_HEADER.size)


def _read_header(bundle: BinaryIO, file: Path) -> BundleHeader:
    header = BundleHeader([], {})
    if not re.fullmatch(rb"# v[23] git bundle\n", bundle.readline(_MAX_LINE_LENGTH)):
        raise damaged_bundle_error(file, "it is not a git bundle")
    while (line := os.fsdecode(bundle.readline(_MAX_LINE_LENGTH))) != "\n":
        match = re.fullmatch(r"@.*\n|(-?)([0-9a-f]{40}|[0-9a-f]{64}) (.*)\n", line)
        if not match:
            raise damaged_bundle_error(file, "its header is cut off")
        if match[1]:
            header.prerequisites.append(match[2])
        elif match[2]:
            header.heads[match[3]] = match[2]
    return header
