"""Refuses to start a run whose `requires.strict` this machine could never meet."""

from runner.engine.requirements import confined_steps, is_prompt
from runner.errors import BatonError, Code
from runner.language.definition import Definitions
from runner.project.project import Project


async def refuse_unmet(project: Project, definitions: Definitions, *, has_commit: bool) -> None:
    support = None
    for path, step, confined in confined_steps(definitions):
        isolation = "none" if project.machine.sandbox else confined.strict_isolation
        if isolation == "worktree" and not has_commit:
            raise _unmet(path, "a worktree", "Run it in a git repository that has a commit.")
        if not (isolation == "sandbox" or confined.has_strict_network):
            continue
        from runner.sandbox.backends import probe

        support = support or await probe(project.env)
        if not support.back_end:
            need = "a sandbox" if isolation == "sandbox" else "a limit on the network"
            raise _unmet(path, need, support.limitation)
        needs_hosts = confined.has_strict_network and (confined.network or is_prompt(step))
        if needs_hosts and support.back_end != "bubblewrap":
            raise _unmet(path, "a limit on the network", support.limitation)


def _unmet(path: str, need: str, why: str) -> BatonError:
    message = f'No run was started: step "{path}" needs {need}, which is `strict`. {why}'
    return BatonError(Code.REQUIREMENT_UNMET, message)
