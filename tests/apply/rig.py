"""What the tests of `baton apply` and `--dirty` share."""

import re
import subprocess

from tests.rigs.repos import IDENTITY, git

LINES = "".join(f"{number}\n" for number in range(1, 10))


def editing(*commands: str) -> str:
    """A workflow whose steps s0, s1, … each run a command on a branch of its own."""
    steps = (
        f"- id: s{n}\n  needs: []\n  workspace: new\n  command: |\n    {c}\n"
        for n, c in enumerate(commands)
    )
    return "steps:\n" + "".join(steps)


def state(repo):
    """Everything of the user's: files with their modes, the index, HEAD, branches and the stash."""
    files = {}
    for path in repo.rglob("*"):
        if path.relative_to(repo).parts[0] != ".git":
            content = path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()
            files[path] = (path.lstat().st_mode, content)
    refs = [ref for ref in git(repo, "show-ref", "--head").split("\n") if "baton/" not in ref]
    return files, git(repo, "ls-files", "--stage"), refs, sorted(repo.glob(".git/MERGE_*"))


def applied(baton, *arguments, **env):
    return baton("apply", "last", *arguments, "--json", **env).data


def refused(baton, *arguments, **env):
    """Apply the last run, check that it is refused and changes nothing, and return the error."""
    before = state(baton.repo)
    error = baton("apply", "last", *arguments, "--json", **env).error
    assert state(baton.repo) == before
    return error


def follow(repo, text: str) -> int:
    """Type the first git command that the text gives, and return its exit status."""
    command = re.search("`(git [^`]+)`", text)[1]
    script = f'git() {{ command git {" ".join(IDENTITY)} "$@"; }}; {command}'
    return subprocess.run(["sh", "-c", script], cwd=repo, check=False).returncode


def read(baton, name: str) -> str:
    return (baton.repo / name).read_text()


def subjects(baton) -> list[str]:
    return git(baton.repo, "log", "--format=%s").split("\n")
