"""Choosing the shell for a script, and finding the variables that a script reads."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.language.shell_syntax import scan_script
from runner.process import shell as module
from tests.rigs.tools import need

READS_T = [
    "echo $T",
    'rm -rf "cache/${T}"',
    'echo "it\'s $T"',
    'echo "$(printf %s "$T")"',
    "echo `echo $T`",
    "echo a#$T",
    "echo $# $T",
    "echo \\\\$T",
    "make T=$T",
    "make T=1; echo $T",
    "T=$T make",
    'export T="$T"; make',
    "# T=1\necho $T",
    "echo 'T=1'; echo $T",
    "cat <<END\n'$T'\nEND",
    "cat <<'END'\nit's\nEND\necho $T",
    "echo $((1 << 2))\necho $T",
    'cat <<< "$T"',
    'echo "$(case a in a) echo $T;; esac)"',
    "echo ${OTHER:-x} $T",
    "diff <(echo $T) file",
]
DOES_NOT_READ_T = [
    "echo '$T'",
    "echo \\$T \"\\$T\" $'\\'$T'",
    "true # $T",
    "echo $TT ${T_2} T $$T",
    "echo ${T:-none} ${T-} ${T:+$T} ${#T} ${T%x} ${T:?}",
    "T=1; echo $T",
    "if true; then T=$(cat file); fi; echo $T",
    "A=1 T=2; echo $T",
    'T="${T:-none}"; echo $T',
    ': "${T:=none}"; echo $T',
    "export A=1 T=2; echo $T",
    "f() { local T; echo $T; }",
    "function f { T=1; echo $T; }",
    "f() { echo $T; }; T=1; f",
    "for T in a b; do echo $T; done",
    "while IFS= read -r A T; do echo $T; done < file",
    "printf -v T %s x; echo $T",
    "case $1 in a|b) T=1;; esac; echo $T",
    "cat <<'END'\n$T\nEND",
    'cat <<-"END" <<\\TWO\n\t$T\n\tEND\n$T\nTWO',
    "echo \"$(awk '{print $T}' file)\"",
    "echo \"$(cat <<'END'\n$T)\nEND\n)\"",
]


@pytest.mark.parametrize("script", [*READS_T, *DOES_NOT_READ_T])
def test_scan_reports_only_variables_that_are_read_and_never_assigned(script):
    assert ("T" in scan_script(script).needs) == (script in READS_T)


@given(st.lists(st.sampled_from([*"'\"`\\$(){}<>|&;#\n T=", "case a in", "esac", "<<E"])))
def test_scan_accepts_arbitrary_text(pieces):
    script = "".join(pieces)
    assert all(name in script for name in scan_script(script).needs)


def run(script, env=os.environ):
    return subprocess.run(module.shell(script, env), capture_output=True, text=True)


def test_bash_is_found_when_it_is_not_on_path(tmp_path):
    done = run('echo "$BASH"; false | true; echo on', {"PATH": str(tmp_path)})
    assert (done.returncode, done.stdout.endswith("bash\n")) == (1, True)


def test_sh_fallback_never_hides_a_failure_in_a_pipe(monkeypatch):
    monkeypatch.setattr(module, "find", lambda *_: None)
    assert run("case a in a|b) false || echo '|';; esac").stdout == "|\n"
    assert run("false | true").returncode != 0
    has_pipefail = run("set -o pipefail").returncode == 0
    done = run("echo ran | cat")
    assert (done.stdout == "ran\n", "Install bash" in done.stderr) == (
        has_pipefail,
        not has_pipefail,
    )
    argv = [need("bash"), "--posix", *module.shell("echo ran | cat; false | true", {})[1:]]
    done = subprocess.run(argv, capture_output=True, text=True)  # as an sh that has pipefail
    assert (done.returncode, done.stdout) == (1, "ran\n")
