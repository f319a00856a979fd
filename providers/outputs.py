"""What a job leaves for later jobs and for people: its outputs and its summary."""

from collections.abc import Mapping
from pathlib import Path

from providers.errors import ProviderError
from providers.job import Job
from providers.markdown import cut

DOTENV_NAME = "baton.env"
SUMMARY_NAME = "summary.md"

# GitLab expands $NAME and %NAME%, perhaps to a secret, and has no escape that holds everywhere.
# A shell that is given the file would also run what is in backticks.
# An output can have these signs only inside a JSON string, where this changes nothing.
_JSON_ESCAPES = str.maketrans({"$": r"\u0024", "%": r"\u0025", "`": r"\u0060"})


def write_outputs(job: Job, values: Mapping[str, str], folder: Path) -> list[str]:
    """Publish outputs, and return a sentence for each that the platform cannot hold.

    They go to the runner's outputs file, or else to a dotenv file in `folder`. A value is whole or
    absent. The shortest go first, so that one large value costs no other its place.
    """
    entry = job.provider.output_entry if job.outputs_file else dotenv_entry
    room = job.provider.output_bytes
    written, left_out = [], []
    for name, value in sorted(values.items(), key=lambda pair: len(pair[1])):
        data = entry(name, value).encode(errors="replace")
        if not data:
            left_out.append(f"The output {name} was left out: a dotenv value must be one line.")
        elif len(data) > room:
            left_out.append(
                f"The output {name} was left out: it takes {len(data):,} bytes, and all of a "
                f"job's outputs must fit in {job.provider.output_bytes:,}."
            )
        else:
            written.append(data)
            room -= len(data)
    _save(b"".join(written), job.outputs_file, folder / DOTENV_NAME)
    return left_out


def write_summary(job: Job, markdown: str, folder: Path) -> None:
    """Publish the summary, cut to the limit, in the runner's file or else in `folder`."""
    data = cut(markdown, job.provider.summary_bytes).encode()
    _save(data, job.summary_file, folder / SUMMARY_NAME, append=False)


def dotenv_name(output: str) -> str:
    """The variable for an output. Steps already have a BATON_RUN, so `run` is BATON_RUN_ID."""
    return "BATON_RUN_ID" if output == "run" else f"BATON_{output.upper().replace('-', '_')}"


def dotenv_entry(name: str, value: str) -> str:
    if any(character in value for character in "\r\n\0"):
        return ""
    return f"{dotenv_name(name)}={value.translate(_JSON_ESCAPES)}\n"


def _save(data: bytes, runners_file: Path | None, own_file: Path, append: bool = True) -> None:
    path = runners_file or own_file
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if runners_file and append else "wb") as file:
            file.write(data)
    except OSError as error:
        raise ProviderError(
            f"{path} cannot be written: {error.strerror}",
            "Check the folder's permissions and the free space.",
        ) from error
