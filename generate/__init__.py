"""Writes the files that are derived from the source. Run it with `make generate`.

To generate another file, write a function that renders it, and add it to `FILES`.
"""

from collections.abc import Callable
from pathlib import Path

from generate import errors_page, job_inputs_page, options_page, workflow_keys_page, wrappers

ROOT = Path(__file__).resolve().parent.parent

# Each function takes the file's present text, which is empty for a new file, and returns what the
# text should be. One that generates only a part of its file uses `text.replace_region`.
FILES: dict[str, Callable[[str], str]] = {
    "action.yml": wrappers.github_action,
    "templates/baton.yml": wrappers.gitlab_template,
    "docs/reference/job-inputs.md": job_inputs_page.render,
    "docs/reference/options.md": options_page.render,
    "docs/reference/errors.md": errors_page.render,
    "docs/reference/workflow-keys.md": workflow_keys_page.render,
}


def stale_files(root: Path = ROOT) -> dict[str, str]:
    """Return the up-to-date text of each stale file, by path."""
    stale = {}
    for name, render in FILES.items():
        path = root / name
        present = path.read_text(encoding="utf-8") if path.exists() else ""
        if (wanted := render(present)) != present:
            stale[name] = wanted
    return stale


def write_files(root: Path = ROOT) -> list[str]:
    """Rewrite the stale files, and return their names."""
    stale = stale_files(root)
    for name, text in stale.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return list(stale)
