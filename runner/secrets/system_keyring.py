"""Stores a repository's secrets in the system keyring."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from runner.errors import BatonError, Code

SECRET_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,199}"


class SystemKeyring:
    """Keeps values in the keyring, and names as empty files in Baton's home. All calls block.

    A keyring cannot list its entries. The files also avoid loading the keyring when nothing is
    stored, which takes 200 ms and may prompt for a password.
    """

    def __init__(self, home: Path, repository: str) -> None:
        """`repository` identifies it across all its worktrees, as its common git directory does."""
        digest = hashlib.sha256(repository.encode(errors="surrogateescape")).hexdigest()[:16]
        self._service = f"baton:{digest}"
        self._index = home / "keys-v1" / digest

    def names(self) -> list[str]:
        return sorted(entry.name for entry in self._index.glob("[A-Za-z_]*"))

    def get(self, name: str) -> str | None:
        if name not in self.names():
            return None
        with _open_keyring(f"read {name}") as keyring:
            value: str | None = keyring.get_password(self._service, name)
        return value

    def set(self, name: str, value: str) -> None:
        if not re.fullmatch(SECRET_NAME, name):
            raise BatonError(
                Code.INVALID_USAGE,
                "That is not a secret's name. Use letters, digits and _, with no digit first, and "
                "give the value at the prompt or on standard input.",
            )
        if not value or "\0" in value:
            raise BatonError(
                Code.INVALID_USAGE, f"The value of {name} is empty or holds a NUL. Give it again."
            )
        with _open_keyring(f"store {name}") as keyring:
            keyring.set_password(self._service, name, value)
            if keyring.get_password(self._service, name) != value:
                raise RuntimeError("it discards what it is given")
        self._index.mkdir(parents=True, exist_ok=True)
        (self._index / name).touch()

    def unset(self, name: str) -> bool:
        """Remove a secret. Return whether it was stored."""
        if name not in self.names():
            return False
        with _open_keyring(f"remove {name}") as keyring:
            if keyring.get_password(self._service, name) is not None:
                keyring.delete_password(self._service, name)
        (self._index / name).unlink(missing_ok=True)
        return True


@contextmanager
def _open_keyring(action: str) -> Iterator[ModuleType]:
    """Import and yield the keyring library, and convert its errors to `BatonError`."""
    import keyring
    from keyring.errors import NoKeyringError

    try:
        yield keyring
    except Exception as error:  # backends leak their own libraries' exceptions
        cause = "this machine has none" if isinstance(error, NoKeyringError) else error
        raise BatonError(
            Code.KEYRING_UNAVAILABLE,
            f"The system keyring cannot {action}: {cause}. Start or unlock a keyring, or set the "
            "key as an environment variable.",
        ) from error
