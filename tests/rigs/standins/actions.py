"""Offline stand-ins for GitHub's own actions, which enforce rules that act's server does not.

Inputs come as WITH_*. An artifact is the folder RIG_ARTIFACTS/<run id>/<name>. An upload takes one
file or folder, and no globs. RIG_BROKEN_DOWNLOADS lists the download methods that fail half way, as
they may on a re-run: `service`, the runner's own, and `api`, which is used with a `github-token`.
"""

import base64
import os
import shutil
import subprocess
import sys
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

FORBIDDEN_IN_PATH = set('":<>|*?\r\n')
FORBIDDEN_IN_NAME = FORBIDDEN_IN_PATH | set("\\/")


def given(name):
    return os.environ.get(f"WITH_{name.upper().replace('-', '_')}", "")


def store():
    return Path(os.environ["RIG_ARTIFACTS"], given("run-id") or os.environ["GITHUB_RUN_ID"])


def checkout():
    """Clone as actions/checkout does, and give the job its own home, since act shares one."""
    home = Path(os.environ["RUNNER_TEMP"]).with_name("home")
    home.mkdir(exist_ok=True)
    with Path(os.environ["GITHUB_ENV"]).open("a") as variables:
        variables.write(f"HOME={home}\nBATON_HOME={home}/baton\n")

    def git(*arguments):
        subprocess.run(["git", "-C", given("path"), *arguments], check=True)

    origin = os.environ["RIG_ORIGIN"]
    Path(given("path")).mkdir(parents=True, exist_ok=True)
    git("init", "--quiet", "--initial-branch=unborn")
    git("remote", "add", "origin", origin)
    header = f"http.{'/'.join(origin.split('/')[:3])}/.extraheader"
    login = base64.b64encode(f"x-access-token:{given('token')}".encode()).decode()
    git("config", header, f"AUTHORIZATION: basic {login}")

    ref = given("ref") or os.environ["GITHUB_REF"]
    commit = given("ref") or os.environ["GITHUB_SHA"]
    depth = [] if given("fetch-depth") == "0" else [f"--depth={given('fetch-depth')}"]
    if not depth:
        git("fetch", "--quiet", "origin")
    branch = ref.removeprefix("refs/heads/")
    if branch.startswith("refs/") or (len(ref) == 40 and ref.isalnum()):
        git("fetch", "--quiet", "--no-tags", *depth, "origin", commit)
        git("checkout", "--quiet", "--detach", "FETCH_HEAD")
    else:
        tracking = f"refs/remotes/origin/{branch}"
        git("fetch", "--quiet", "--no-tags", *depth, "origin", f"+{commit}:{tracking}")
        git("checkout", "--quiet", "-B", branch, tracking)
    if given("persist-credentials") == "false":
        git("config", "--unset", header)


def upload_artifact():
    name, source = given("name"), Path(given("path"))
    if not name or FORBIDDEN_IN_NAME & set(name):
        sys.exit(f"The artifact name is not valid: {name!r}")
    root = source if source.is_dir() else source.parent
    files = list(files_under(source))
    if not files:
        if given("if-no-files-found") == "error":
            sys.exit(f"No files were found in {source}")
        return
    for file in files:
        if FORBIDDEN_IN_PATH & set(str(file.relative_to(root))):
            sys.exit(f"The path is not valid in an artifact: {str(file)!r}")

    store().mkdir(parents=True, exist_ok=True)
    staged = Path(tempfile.mkdtemp(dir=store().parent, prefix=".upload-"))
    for file in files:
        target = staged / file.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, target)  # Follows links, and loses modes and times.
    if given("overwrite") == "true":
        shutil.rmtree(store() / name, ignore_errors=True)
    try:
        staged.rename(store() / name)
    except OSError:
        sys.exit(f"Conflict: this run already has an artifact named {name}")


def files_under(path):
    if path.name.startswith(".") and given("include-hidden-files") != "true":
        return
    if path.is_dir():
        for child in path.iterdir():
            yield from files_under(child)
    elif path.exists():
        yield path


def download_artifact():
    pattern = given("name") or given("pattern") or "*"
    found = sorted(path for path in store().glob("*") if fnmatchcase(path.name, pattern))
    if given("name") and not found:
        sys.exit(f"Artifact not found: {pattern}")
    flat = len(found) == 1 or given("merge-multiple") == "true"
    for artifact in found:
        target = Path(given("path"), "" if flat else artifact.name)
        shutil.copytree(artifact, target, copy_function=shutil.copyfile, dirs_exist_ok=True)
        way = "api" if given("github-token") else "service"
        if way in os.environ.get("RIG_BROKEN_DOWNLOADS", ""):
            for file in files_under(target):
                file.write_bytes(file.read_bytes()[:10])
            sys.exit("Unable to download artifact(s): (404) Not Found: workflow run not found")


def caches():
    return Path(os.environ["RIG_ARTIFACTS"]).with_name("caches")


def restore_cache():
    """Restore the newest cache whose key starts with the first prefix that has any."""
    for prefix in (given("key"), *given("restore-keys").split()):
        if found := sorted(caches().glob(f"{prefix}*"), key=lambda path: path.stat().st_ctime):
            shutil.copytree(found[-1], given("path"), symlinks=True)
            with Path(os.environ["GITHUB_OUTPUT"]).open("a") as outputs:
                outputs.write(f"cache-matched-key={found[-1].name}\n")
            return


def save_cache():
    """Fail where the real action warns: at a key that exists, or an event that may not save."""
    if os.environ["GITHUB_EVENT_NAME"] not in ("push", "schedule", "workflow_dispatch"):
        sys.exit("cache write denied: token has no writable scopes")
    shutil.copytree(given("path"), caches() / given("key"), symlinks=True)


if __name__ == "__main__":
    actions = {
        "checkout": checkout,
        "upload-artifact": upload_artifact,
        "download-artifact": download_artifact,
        "restore-cache": restore_cache,
        "save-cache": save_cache,
    }
    actions[sys.argv[1]]()
