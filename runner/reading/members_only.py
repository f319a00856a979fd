"""Keep text that only a project's members may see out of a run that is not encrypted."""

from runner.errors import BatonError, Code
from runner.project.forge_client import ForgeClient


class MembersOnly(BatonError):
    """Trying again cannot help."""


async def refuse_members_only(forge: ForgeClient, *, logs: bool) -> None:
    """A run ref holds what its run reads, and anyone who can clone can fetch it."""
    if hidden := await forge.call(lambda api: api.reader.members_only(logs=logs)):
        raise MembersOnly(
            Code.INVALID_CONFIG,
            f"This project keeps its {hidden} for members, but anyone who can clone it could read "
            "them in the run ref. To encrypt runs, give each of Baton's jobs the same secret as "
            "BATON_STATE_KEY.",
        )
