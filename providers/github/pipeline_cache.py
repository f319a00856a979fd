"""The steps of a work job that bring setup's caches from earlier jobs, and keep them."""

from providers.plan import CACHE_DIR, WorkJob

_VERSION = "55cc8345863c7cc4c66a329aec7e433d2d1c52a9 # v6.1.0"
# Baton rewrites these files whenever it keeps something new.
_CONTENT = f"hashFiles('{CACHE_DIR}/*/*/entry.json')"
# GitHub lets no job of an event that outsiders can cause save a cache for the default branch.
_MAY_SAVE = """contains(fromJSON('["push", "schedule", "workflow_dispatch"]'), github.event_name)"""


def restore_step(job: WorkJob) -> list[str]:
    return [
        f"- uses: actions/cache/restore@{_VERSION}",
        "  id: cache",
        "  with:",
        f"    path: {CACHE_DIR}",
        f"    key: {_prefix(job)}",
        f"    restore-keys: {_prefix(job)}",
    ]


def save_step(job: WorkJob) -> list[str]:
    is_new = f"{_CONTENT} && !endsWith(steps.cache.outputs.cache-matched-key, {_CONTENT})"
    return [
        f"- uses: actions/cache/save@{_VERSION}",
        "  if: >-",
        f"    {_MAY_SAVE}",
        f"    && {is_new}",
        "  with:",
        f"    path: {CACHE_DIR}",
        f"    key: {_prefix(job)}${{{{ {_CONTENT} }}}}",
    ]


def _prefix(job: WorkJob) -> str:
    return f"{job.cache_key}-${{{{ runner.os }}}}-${{{{ runner.arch }}}}-"
