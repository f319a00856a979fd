"""`check` finds a command that starts a file of its folder which is missing or not executable."""

import pytest

from runner.language.compiler import compile_file
from runner.language.folder import Folder
from runner.language.workflow_folder import EXECUTABLE, collect, in_memory
from tests.engine.harness import workflow_file


def problems(body):
    files = {"WORKFLOW.yaml": workflow_file("w", body), "ok.sh": "", "plain.sh": ""}
    folder = Folder(".baton", collect("workflows/w", in_memory(files, {"ok.sh": EXECUTABLE})))
    return [each.message for each in compile_file(folder, "w", "workflows/w/WORKFLOW.yaml").found]


def problems_of(script):
    return problems([{"id": "a", "command": script.replace("@", "$BATON_WORKFLOW_DIR")}])


@pytest.mark.parametrize(
    "script",
    [
        "@/plain.sh",
        '"@/plain.sh" a >out',
        'A=b "${TEAMAI_WORKFLOW_DIR}"/./plain.sh',
        'x=$("@/plain.sh")',
        "cat <<END | @/plain.sh\nhi\nEND",
        "[[ -n a ]] && exec @/plain.sh @/ok.sh",
        "if @/ok.sh; then @/plain.sh; @/plain.sh; fi",
    ],
)
def test_a_file_without_the_bit(script):
    [message] = problems_of(script)
    assert "not executable; run `chmod +x .baton/workflows/w/plain.sh &&" in message


def test_a_missing_file_in_setup_and_in_finally():
    command = "$BATON_WORKFLOW_DIR/oks.sh"
    body = {"setup": {"command": command}, "steps": [{"id": "a", "command": "x"}]}
    found = problems(body | {"finally": [{"id": "b", "command": command}]})
    assert ["starts oks.sh" in each and "ok.sh" in each for each in found] == [True, True]


@pytest.mark.parametrize(
    "script",
    [
        "@/ok.sh",
        "bash @/plain.sh; . @/plain.sh",
        "# @/plain.sh\necho '@/plain.sh'",
        "cat <<END\n@/plain.sh\nEND",
        "x=$(< @/plain.sh)",
        "(cat) < @/plain.sh",
        "files=(@/plain.sh\n@/other)",
        "[[ -n a && @/plain.sh == b ]]",
        "case a in @/plain.sh) ;; esac",
        "chmod +x @/*.sh; @/plain.sh",
        "test -x @/hook && @/hook",
        "make -C @ && @/built",
        "@/$name; @/run-$name; @/*.sh",
        "BATON_WORKFLOW_DIR=/opt; @/other",
    ],
)
def test_what_may_work_passes(script):
    assert problems_of(script) == []
