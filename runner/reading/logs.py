"""Read a failed pipeline's jobs, and keep the part of each log that shows why it failed."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any

from providers.errors import ProviderError
from providers.forge import Forge
from providers.threads import FailedJob
from runner.reading import limits
from runner.reading.invisible import without_invisible
from runner.reading.limits import counted, notice
from runner.reading.text import plain_text
from runner.secrets.control_chars import ESCAPES
from runner.secrets.masker import Masker

_ERROR = re.compile(
    r"(?<![\w/.-])(?<!\b0 )(?i:errors?|fail(?:ed|ures?|ing)?|fatal|panic(?:ked)?|traceback|killed"
    r"|timed out|not ok|segmentation fault|command not found|err!)(?![\w/-]|\.\w|[:=] ?0\b)"
    r"|[a-z](?:Error|Exception)\b|^E  |[✕✖✗●]"
)
# What runners print when the job's own steps are over.
_CLEAN_UP = re.compile(
    r"Post job cleanup|Running after.script|Uploading artifacts for failed job"
    r"|Cleaning up (?:orphan processes|project directory)"
)
_BEFORE, _AFTER, _LAST = 20, 10, 40  # lines around an error, and at the end of the job's steps
_BATCH = 2**16

_Line = tuple[int, str]


def failures(forge: Forge, masker: Masker, pipeline: str) -> list[dict[str, Any]]:
    """Return the value of `event.failures`. It blocks."""
    return job_failures(forge, masker, forge.reader.failed_jobs(pipeline))


def job_failures(forge: Forge, masker: Masker, failed: Iterable[FailedJob]) -> list[dict[str, Any]]:
    listed = iter(failed)
    jobs = list(islice(listed, limits.JOBS))
    limit = min(limits.LOG, limits.LOGS // max(len(jobs), 1))
    found: list[dict[str, Any]] = [
        {
            "name": plain_text(job.name, masker),
            "url": job.url,
            "log": _log(forge, masker, job, limit),
        }
        for job in jobs
    ]
    if more := sum(1 for _ in listed):
        text = notice(f"{counted(more, 'more failed job')} left out. The limit is {limits.JOBS}.")
        found.append({"name": text, "url": None, "log": None})
    return found


def _log(forge: Forge, masker: Masker, job: FailedJob, limit: int) -> str:
    step = notice(f"the step that failed is {plain_text(job.step, masker)}.") if job.step else ""
    try:
        text = forge.retrying(partial(_stream_excerpt, forge, masker, job, limit))
    except ProviderError as error:
        if error.status not in (404, 410):
            raise
        text = notice("the log has expired, or was deleted.")
    return "\n".join(filter(None, (step, text)))


def _stream_excerpt(forge: Forge, masker: Masker, job: FailedJob, limit: int) -> str:
    return excerpt(_masked(forge.reader.job_log(job), masker), limit)


def _masked(lines: Iterable[str], masker: Masker) -> Iterator[str]:
    """Clean and mask the lines as one stream, since a secret can span several."""
    stream, held = masker.for_logs.stream(), b""
    for batch in _batches(lines):
        visible = without_invisible(re.sub(ESCAPES, "", batch))
        *complete, held = (held + stream.feed(visible.encode())).split(b"\n")
        yield from (line.decode(errors="replace") for line in complete)
    yield from (held + stream.finish()).decode(errors="replace").split("\n")[:-1]


def _batches(lines: Iterable[str]) -> Iterator[str]:
    batch, size = [], 0
    for line in lines:
        batch.append(line.rstrip("\r\n").rpartition("\r")[2] + "\n")  # a progress bar's last state
        if (size := size + len(line) + 1) > _BATCH:
            yield "".join(batch)
            batch, size = [], 0
    yield "".join(batch)


class _Newest:
    """The latest lines that fit a size."""

    def __init__(self, room: int) -> None:
        self.lines: deque[_Line] = deque()
        self._room = room

    def add(self, line: _Line) -> None:
        self.lines.append(line)
        self._room -= len(line[1]) + 1
        while self._room < 0:
            self._room += len(self.lines.popleft()[1]) + 1


def excerpt(lines: Iterable[str], limit: int) -> str:
    """Keep the first and last errors with the lines around them, and the end of the job's steps."""
    first: list[_Line] = []
    room, errors, steps, clean_up = limit // 4, _Newest(limit // 2), _Newest(limit), _Newest(600)
    context: deque[_Line] = deque(maxlen=_BEFORE)
    number = wanted_until = 0
    is_over = False
    for number, whole in enumerate(lines, 1):
        text = whole if len(whole) <= limits.LOG_LINE else f"{whole[: limits.LOG_LINE]}…"
        is_over = is_over or bool(_CLEAN_UP.match(text))
        is_error = _ERROR.search(text)
        if is_over:
            if is_error:
                clean_up.add((number, text))
            continue
        steps.add((number, text))
        context.append((number, text))
        wanted_until = number + _AFTER if is_error else wanted_until
        while context and number <= wanted_until:
            line = context.popleft()
            room -= len(line[1]) + 1
            (first.append if room >= 0 else errors.add)(line)
    end = list(steps.lines)
    near_errors = [*first, *errors.lines]
    if near_errors and end[0][0] > 1:  # else all of it fits, or there is nothing better to show
        end = end[-_LAST:]
    return _joined([*clean_up.lines, *near_errors, *reversed(end)], limit, number)


def _joined(by_priority: list[_Line], limit: int, total: int) -> str:
    kept: dict[int, str] = {}
    for number, text in by_priority:
        if number not in kept and (limit := limit - len(text) - 1) >= 0:
            kept[number] = text
    parts, last = [], 0
    for number in [*sorted(kept), total + 1]:
        if gap := number - last - 1:
            parts.append(notice(f"{counted(gap, 'line')} left out."))
        parts += [kept[number]] if number in kept else []
        last = number
    return "\n".join(parts)
