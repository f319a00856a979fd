"""Write a CI job's outputs and summary to the files that its forge reads."""

from collections.abc import Mapping
from pathlib import Path

from providers.errors import ProviderError
from providers.job import Job
from providers.markdown import truncate

DOTENV_NAME = "baton.env"
SUMMARY_NAME = "summary.md"

# GitLab expands $NAME and %NAME%, possibly to a secret, and has no reliable escape. A shell that
# sources the file also runs backticks. Outputs only have these characters inside JSON strings,
# where escaping them does not change the value.
_JSON_ESCAPES = str.maketrans({"$": r"\u0024", "%": r"\u0025", "`": r"\u0060"})


def write_outputs(job: Job, values: Mapping[str, str], folder: Path) -> list[str]:
    """Write outputs to the runner's outputs file, or else to a dotenv file in `folder`.

    Return a warning for each one that does not fit: values are never truncated. The shortest are
    written first, so that a large value does not crowd out the others.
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
    """Write the summary, truncated to fit, to the runner's file or else to one in `folder`."""
    data = truncate(markdown, job.provider.summary_bytes).encode()
    _save(data, job.summary_file, folder / SUMMARY_NAME, append=False)


def dotenv_name(output: str) -> str:
    """Return an output's variable name. `run` is BATON_RUN_ID, as steps already have BATON_RUN."""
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
        hint = "Check the folder's permissions and the free space."
        raise ProviderError(f"{path} cannot be written: {error.strerror}", hint) from error
