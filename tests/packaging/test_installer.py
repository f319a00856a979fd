"""The job installer is isolated, uses the lock files, works offline, and ignores the project."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.packaging.pipeline_files import TEMPLATE_JOB
from tests.rigs import repos
from tests.rigs.pipelines import install_variables
from tests.rigs.tools import need, need_wheels

pytestmark = pytest.mark.usefixtures("isolated")
BROKEN = "raise SystemExit('shadowed')\n"


@pytest.fixture
def checkout(tmp_path):
    shadows = ("yaml.py", "pip.py", "hashlib.py", "zipfile.py", "runner/__init__.py", "uv.toml")
    repos.write(tmp_path / "checkout", dict.fromkeys(shadows, BROKEN))
    return tmp_path / "checkout"


def install(source, checkout, **variables):
    """Run the GitLab job's install script, which calls the installer that the Action calls."""
    script = f'{TEMPLATE_JOB["script"][0]}\necho "$baton_environment"'
    projects = {"PYTHONPATH": str(checkout), "UV_PYTHON": "2.7", "PIP_REQUIRE_VIRTUALENV": "1"}
    env = {**os.environ, **install_variables(), **projects, "BATON_INPUT_SOURCE": str(source)}
    return subprocess.run(
        ["sh", "-ec", script], cwd=checkout, env=env | variables, capture_output=True, text=True
    )


def installed(done):
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


def test_checkout_and_its_git_url_share_one_isolated_environment(baton_snapshot, checkout):
    folder = installed(install(baton_snapshot, checkout))
    assert installed(install(f"git+{baton_snapshot.as_uri()}#v2", checkout)) == folder
    assert installed(install(baton_snapshot.as_uri(), checkout)) == folder

    where = "import runner, yaml; print(runner.__file__); print(yaml.__file__)"
    files = subprocess.check_output([folder / "bin/python", "-I", "-c", where], cwd=checkout)
    assert [Path(file).is_relative_to(folder) for file in files.decode().splitlines()] == [True] * 2


def test_a_wheel_is_installed_from_a_cold_cache_with_uvs_settings(
    baton_snapshot, checkout, tmp_path
):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "-d", tmp_path]
    subprocess.run(build, cwd=baton_snapshot, check=True)
    (checkout / "wheels").symlink_to(need_wheels())
    settings = {"PIP_NO_INDEX": "", "PIP_FIND_LINKS": "", "UV_OFFLINE": "1"}
    settings |= {"UV_FIND_LINKS": "wheels", "BATON_INSTALL_CACHE": str(tmp_path / "cache")}

    folder = installed(install(next(tmp_path.glob("*.whl")), checkout, **settings))

    assert folder.is_relative_to(tmp_path / "cache")
    subprocess.run([need("uv"), "pip", "check", "--python", folder], check=True)


def test_a_wheel_that_differs_from_the_lock_is_refused(baton_snapshot, checkout, tmp_path):
    [uv] = need_wheels().glob("uv-*.whl")
    repos.write(tmp_path / "wheels", {uv.name: "Not that wheel."})
    settings = {"PIP_FIND_LINKS": str(tmp_path / "wheels"), "BATON_INSTALL_CACHE": str(tmp_path)}

    done = install(baton_snapshot, checkout, **settings)

    assert done.returncode == 1
    assert "DO NOT MATCH THE HASHES" in done.stderr
    assert "baton: the install failed" in done.stderr
    assert not list(tmp_path.glob("*/.complete"))


def test_missing_source_error_names_the_input_to_set(checkout):
    done = install("", checkout)
    assert done.returncode != 0
    assert "Set the source input" in done.stderr
