"""The lock files satisfy pyproject.toml, agree with each other, and name no host."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.rigs.tools import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
GROUPS = PROJECT["dependency-groups"]
WANTED = {
    "runtime": PROJECT["project"]["dependencies"],
    "build": PROJECT["build-system"]["requires"],
    "uv": GROUPS["uv"],
    "dev": [
        *PROJECT["project"]["dependencies"],
        *(item for group in GROUPS.values() for item in group if isinstance(item, str)),
    ],
}


def entries(lock):
    text = (ROOT / "requirements" / f"{lock}.txt").read_text().replace("\\\n", "")
    return [line for line in text.splitlines() if not line.startswith("#")]


def pins(lock):
    pinned = (Requirement(entry.partition("--hash")[0].strip()) for entry in entries(lock))
    return {(canonicalize_name(pin.name), str(pin.specifier).removeprefix("==")) for pin in pinned}


@pytest.mark.parametrize("lock", WANTED)
def test_lock_file_satisfies_pyproject(lock):
    pinned = pins(lock)
    for wanted in map(Requirement, WANTED[lock]):
        versions = [version for name, version in pinned if name == canonicalize_name(wanted.name)]
        assert versions, f"{wanted} is not locked: run make lock"
        assert all(version in wanted.specifier for version in versions), f"{wanted}: run make lock"


@pytest.mark.parametrize("lock", WANTED)
def test_every_lock_entry_has_a_hash_and_no_url(lock):
    assert [e for e in entries(lock) if "--hash=sha256:" not in e or "://" in e] == []


@pytest.mark.parametrize("lock", ["runtime", "build", "uv"])
def test_jobs_install_the_versions_that_are_tested(lock):
    assert pins(lock) <= pins("dev")
