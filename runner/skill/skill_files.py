"""Compares the skills that a project should have with those on disk. Only Baton's are touched."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.agents.registry import TOOLS
from runner.errors import BatonError, Code
from runner.fs.files import write_atomic
from runner.language.pull import CheckedFolder
from runner.project.project import DEFAULT_FOLDER, Project
from runner.skill.skill_text import skill_name, skill_text, source_line

_FILE = "SKILL.md"


class SkillChanges(NamedTuple):
    """Paths are from the project's root."""

    to_write: dict[str, str]
    unchanged: list[str]
    to_remove: list[str]
    in_the_way: list[str]
    invalid: list[str]  # workflows, whose skills are left as they are

    @property
    def stale(self) -> list[str]:
        return sorted([*self.to_write, *self.to_remove, *self.in_the_way])


def written_skills(project: Project) -> list[Path]:
    folders = (folder for folder in _folders(project) if _is_inside(project, folder))
    files = (file for folder in folders for file in sorted(folder.glob(f"baton-*/{_FILE}")))
    return [file for file in files if _own_text(project, file) is not None]


def compare(project: Project, pulled: CheckedFolder) -> SkillChanges:
    changes, texts = SkillChanges({}, [], [], [], []), {}
    other = None if project.folder_name == DEFAULT_FOLDER else project.folder_name
    for name in pulled.workflows:
        try:
            flow = pulled.pin(name).workflows[name]
        except BatonError:
            changes.invalid.append(name)
            continue
        if flow.invoke in ("allow", "ask"):
            alias = pulled.aliases.by_workflow.get(name)
            texts[skill_name(name)] = skill_text(name, flow, alias, other)
    for folder in _folders(project):
        for skill, text in texts.items():
            file = folder / skill / _FILE
            path, current = os.path.relpath(file, project.root), _own_text(project, file)
            if not _is_inside(project, folder) or (current is None and _is_taken(file)):
                changes.in_the_way.append(path)
            elif current == text:
                changes.unchanged.append(path)
            else:
                changes.to_write[path] = text
    kept = {*texts, *map(skill_name, changes.invalid)}
    gone = (file for file in written_skills(project) if file.parent.name not in kept)
    changes.to_remove.extend(os.path.relpath(file, project.root) for file in gone)
    return changes


def apply(project: Project, changes: SkillChanges) -> None:
    if changes.in_the_way:
        raise BatonError(
            Code.INVALID_STATE,
            f"Nothing was written. Something that `baton skill` did not write is in the way of "
            f"{', '.join(changes.in_the_way)}, or a link there leads out of the project. Move it.",
        )
    for path, text in changes.to_write.items():
        (project.root / path).parent.mkdir(parents=True, exist_ok=True)
        write_atomic(project.root / path, text.encode())
    for path in changes.to_remove:
        (project.root / path).unlink()
        with suppress(OSError):  # the user has put other files beside it
            (project.root / path).parent.rmdir()


def _folders(project: Project) -> list[Path]:
    """Return each real folder once. One agent's is often a link to another's."""
    named = (project.root / spec.skills_folder for spec in TOOLS.values() if spec.skills_folder)
    return list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in named))


def _is_inside(project: Project, folder: Path) -> bool:
    return folder.is_relative_to(project.root.resolve())


def _is_taken(file: Path) -> bool:
    nearest = next(each for each in file.parents if os.path.lexists(each))
    return os.path.lexists(file) or nearest.is_symlink() or not nearest.is_dir()


def _own_text(project: Project, file: Path) -> str | None:
    """Return the file's text if `baton skill` wrote it, from this project's workflow folder."""
    if file.is_symlink() or file.parent.is_symlink() or not file.is_file():
        return None
    text = file.read_bytes().decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return text if source_line(project.folder_name) in text.split("\n")[:10] else None
