"""The git server of a crash trial: failing connections, pushes by people, and reflogs."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tests.rigs.repos import write

# The server escapes the runner's limits and signals. A person pushes just before one of the
# driver's connections, so the push can also land between the driver's fetch and its own push.
_SERVE = """#!/bin/sh
ulimit -S -f unlimited
export ON_ORIGIN=1
for wish in "${0%/*}"/wishes/*.due; do
  { read -r after pattern < "$wish"; } 2> /dev/null || continue
  for branch in "$2"/refs/heads/$pattern; do
    test -e "$branch" || continue
    echo >> "$wish.seen"; seen=0
    while read -r _; do seen=$((seen + 1)); done < "$wish.seen"
    if test $seen -gt $after && mv "$wish" "$wish.done" 2> /dev/null; then
      setsid -w "${0%/*}/person" "$2" "${branch#"$2"/}" < /dev/null >&2
    fi
  done
done
case $LINE in
  down) echo "connect to host origin: Connection refused" >&2; exit 255 ;;
  mute) git "$1" --advertise-refs "$2"; setsid git "$1" --stateless-rpc "$2" > /dev/null
        echo "Connection reset by peer" >&2; exit 255 ;;
esac
exec setsid git "$@"
"""

# Commits a note to a branch, under Baton's own git identity, as when both use one laptop.
_PERSON = """#!/bin/sh
export GIT_DIR="$1" GIT_AUTHOR_NAME=Baton GIT_AUTHOR_EMAIL=baton@localhost
export GIT_COMMITTER_NAME=Baton GIT_COMMITTER_EMAIL=baton@localhost
blob=$(echo Mine. | git hash-object -w --stdin)
for _ in 1 2 3; do
  read -r old < "$1/$2"
  tree=$({ git ls-tree $old; printf '100644 blob %s\\t%s.note\\n' $blob $old; } | git mktree)
  git update-ref -m person "$2" $(git commit-tree -p $old -m Note $tree) $old 2> /dev/null && break
done
"""


class Update(NamedTuple):
    """One entry of a branch's reflog."""

    old: str
    new: str
    by_person: bool

    @property
    def note(self) -> str:
        """The file that a person's commit adds."""
        return f"{self.old}.note"


class Server:
    def __init__(self, path: Path, stage: Path) -> None:
        self.path, self._stage = path, stage
        write(stage, {"serve": _SERVE, "person": _PERSON})
        with (path / "config").open("a") as file:
            file.write("[core]\nlogAllRefUpdates = true\n[receive]\nautogc = false\n")
        self.client_config = (
            f'[remote "origin"]\nuploadpack = {stage}/serve upload-pack\n'
            f"receivepack = {stage}/serve receive-pack\n"
        )

    def person_pushes(self, branch: str) -> None:
        subprocess.run([self._stage / "person", self.path, f"refs/heads/{branch}"], check=True)

    def person_will_push(self, pattern: str, after: int) -> None:
        """Schedule a push for `after` connections after a branch that matches the glob appears."""
        write(self._stage, {f"wishes/{pattern.replace('/', '-')}.due": f"{after} {pattern}\n"})


def updates(origin: Path) -> dict[str, list[Update]]:
    """Return each branch's reflog, oldest first. A deleted branch has none."""
    top, found = origin / "logs/refs/heads", {}
    for file in filter(Path.is_file, top.rglob("*")):
        lines = file.read_text().splitlines()
        moves = [Update(*line.split()[:2], line.endswith("\tperson")) for line in lines]
        found[str(file.relative_to(top))] = moves
    return found


def files_in(origin: Path, commits: Iterable[str]) -> dict[str, dict[str, str]]:
    """Map each commit that origin has to its top-level names, with their modes and ids."""
    commits, found = list(commits), {}
    for commit, tree in zip(commits, read(origin, (f"{c}^{{tree}}" for c in commits)), strict=True):
        if tree is not None:
            entries = re.findall(rb"(?s)(\d+) ([^\0]+)\0(.{20})", tree)
            found[commit] = {
                name.decode(): f"{mode.decode()} {id_.hex()}" for mode, name, id_ in entries
            }
    return found


def read(origin: Path, names: Iterable[str]) -> list[bytes | None]:
    """Read git objects in one call. A missing object gives None."""
    asked = "".join(f"{name}\n" for name in names).encode()
    rest = subprocess.check_output(["git", "cat-file", "--batch"], cwd=origin, input=asked)
    found = []
    while rest:
        header, _, rest = rest.partition(b"\n")
        if header.endswith(b" missing"):
            found.append(None)
        else:
            size = int(header.split()[-1])
            found.append(rest[:size])
            rest = rest[size + 1 :]
    return found
