"""SystemKeyring with a real Secret Service on a private bus, and with no keyring."""

import ast
import os
import subprocess
import sys

import pytest

from runner.errors import BatonError
from runner.secrets.system_keyring import SystemKeyring
from tests.rigs.tools import ROOT
from tests.secrets.desktop import secret_service

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it would use the real keychain")

PREAMBLE = """
import pathlib, sys
from runner.errors import BatonError
from runner.secrets.system_keyring import SystemKeyring
from runner.secrets.sources import SecretSources
one, two = (SystemKeyring(pathlib.Path.home() / "baton", name) for name in ("one", "two"))
try:
    print(repr([{}]))
except BatonError as error:
    print(repr([str(error.code), error.message]))
"""


def evaluate(env, expressions):
    """Evaluate expressions in a new process, since the keyring library picks its backend once."""
    argv = [sys.executable, "-c", PREAMBLE.format(expressions)]
    return ast.literal_eval(subprocess.check_output(argv, env=env, cwd=ROOT, text=True))


@pytest.fixture
def bare_env(tmp_path):
    return {"HOME": str(tmp_path), "PATH": os.defpath, "LANG": "C.UTF-8"}


@pytest.fixture
def desktop(bare_env, tmp_path):
    with secret_service(tmp_path) as bus:
        yield bare_env | bus


def test_stored_secret_is_available_to_its_own_repository_until_unset(desktop, bare_env, tmp_path):
    evaluate(desktop, r"one.set('SIGN', 'two\nlines-é'), one.set('B', 'bbbb')")
    assert evaluate(
        desktop,
        """one.names(), two.names(), two.get('SIGN'),
        (s := SecretSources({'B': 'from-env'}, ['SIGN', 'B'], {'SIGN': 'yaml'}, one)).value('SIGN'),
        s.value('B'), s.secrets()""",
    ) == [
        *(["B", "SIGN"], [], None, "two\nlines-é", "from-env"),
        [("B", "bbbb"), ("B", "from-env"), ("SIGN", "two\nlines-é"), ("SIGN", "yaml")],
    ]
    assert all(file.stat().st_size == 0 for file in tmp_path.glob("baton/*/*/*"))

    # As over ssh, where the desktop's keyring is unreachable.
    expressions = "(s := SecretSources({'B': 'x'}, (), {}, one)).value('B'), s.warnings"
    value, [warning] = evaluate(bare_env, expressions)
    assert (value, "cannot read B" in warning) == ("x", True)

    assert evaluate(
        desktop,
        """one.unset('SIGN'), one.unset('SIGN'), one.names(),
        sys.modules['keyring'].get_password(one._service, 'SIGN')""",
    ) == [True, False, ["B"], None]


def test_keyring_library_is_not_imported_when_nothing_is_stored(bare_env):
    lookup = "SecretSources({}, ['A'], {'A': 'yaml'}, one).value('A')"
    assert evaluate(bare_env, f"{lookup}, 'keyring' in sys.modules") == ["yaml", False]


@pytest.mark.parametrize(
    ("env", "cause"),
    [({}, "has none"), ({"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}, "discards")],
)
def test_storing_a_secret_fails_without_a_working_keyring(bare_env, tmp_path, env, cause):
    code, message = evaluate(bare_env | env, "one.set('A', 'value')")
    assert (code, cause in message) == ("keyring_unavailable", True)
    assert SystemKeyring(tmp_path / "baton", "one").names() == []


@pytest.mark.parametrize(("name", "value"), [("../A", "v"), ("A=hunter2", "v"), ("A", "")])
def test_invalid_secret_name_or_empty_value_is_rejected_without_being_echoed(tmp_path, name, value):
    with pytest.raises(BatonError, match=r"not a secret's name|is empty") as raised:
        SystemKeyring(tmp_path, "one").set(name, value)
    assert "hunter2" not in raised.value.message
