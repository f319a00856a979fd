"""Keys in a real Secret Service on a private bus, and on a machine with no keyring."""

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
from runner.secrets.sources import SecretSources as Keys
one, two = (SystemKeyring(pathlib.Path.home() / "baton", name) for name in ("one", "two"))
try:
    print(repr([{}]))
except BatonError as error:
    print(repr([str(error.code), error.message]))
"""


def evaluate(env, expressions):
    """In a new process, since the keyring library picks its back end once."""
    argv = [sys.executable, "-c", PREAMBLE.format(expressions)]
    return ast.literal_eval(subprocess.check_output(argv, env=env, cwd=ROOT, text=True))


@pytest.fixture
def bare(tmp_path):
    return {"HOME": str(tmp_path), "PATH": os.defpath, "LANG": "C.UTF-8"}


@pytest.fixture
def desktop(bare, tmp_path):
    with secret_service(tmp_path) as bus:
        yield bare | bus


def test_a_stored_key_serves_its_own_repository_until_it_is_unset(desktop, bare, tmp_path):
    evaluate(desktop, r"one.set('SIGN', 'two\nlines-é'), one.set('B', 'bbbb')")
    assert evaluate(
        desktop,
        """one.names(), two.names(), two.get('SIGN'),
        (keys := Keys({'B': 'from-env'}, ['SIGN', 'B'], {'SIGN': 'yaml'}, one)).value('SIGN'),
        keys.value('B'), keys.secrets()""",
    ) == [
        *(["B", "SIGN"], [], None, "two\nlines-é", "from-env"),
        [("B", "bbbb"), ("B", "from-env"), ("SIGN", "two\nlines-é"), ("SIGN", "yaml")],
    ]
    assert all(file.stat().st_size == 0 for file in tmp_path.glob("baton/*/*/*"))

    # As over ssh, where the desktop's keyring is out of reach.
    value, [warning] = evaluate(bare, "(k := Keys({'B': 'x'}, (), {}, one)).value('B'), k.warnings")
    assert (value, "cannot read B" in warning) == ("x", True)

    assert evaluate(
        desktop,
        """one.unset('SIGN'), one.unset('SIGN'), one.names(),
        sys.modules['keyring'].get_password(one._service, 'SIGN')""",
    ) == [True, False, ["B"], None]


def test_with_nothing_stored_the_keyring_is_never_loaded(bare):
    expressions = "Keys({}, ['A'], {'A': 'yaml'}, one).value('A'), 'keyring' in sys.modules"
    assert evaluate(bare, expressions) == ["yaml", False]


@pytest.mark.parametrize(
    ("env", "cause"),
    [({}, "has none"), ({"PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring"}, "discards")],
)
def test_storing_with_no_real_keyring_is_refused(bare, tmp_path, env, cause):
    code, message = evaluate(bare | env, "one.set('A', 'value')")
    assert (code, cause in message) == ("keyring_unavailable", True)
    assert SystemKeyring(tmp_path / "baton", "one").names() == []


@pytest.mark.parametrize(("key", "value"), [("../A", "v"), ("A=hunter2", "v"), ("A", "")])
def test_a_bad_name_or_an_empty_value_is_refused_without_being_shown(tmp_path, key, value):
    with pytest.raises(BatonError, match=r"not a key's name|is empty") as raised:
        SystemKeyring(tmp_path, "one").set(key, value)
    assert "hunter2" not in raised.value.message
