"""One repository's keys in the system keyring."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import BatonError, Code

KEY_NAME = r"[A-Za-z_][A-Za-z0-9_]{0,199}"


class SystemKeyring:
    """The values are in the keyring, and the names are empty files under Baton's home.

    A keyring cannot list its entries. The names also spare a machine that has stored none from
    loading the keyring at all, which takes 200 ms and may ask for a password. These calls block.
    """

    def __init__(self, home: Path, repository: str) -> None:
        """`repository` is the same for all its worktrees, such as its common git folder."""
        digest = hashlib.sha256(repository.encode(errors="surrogateescape")).hexdigest()[:16]
        self._service = f"baton:{digest}"
        self._index = home / "keys-v1" / digest

    def names(self) -> list[str]:
        return sorted(entry.name for entry in self._index.glob("[A-Za-z_]*"))

    def get(self, key: str) -> str | None:
        if key not in self.names():
            return None
        import keyring

        with _keyring_errors(f"read {key}"):
            return keyring.get_password(self._service, key)

    def set(self, key: str, value: str) -> None:
        if not re.fullmatch(KEY_NAME, key):
            raise BatonError(
                Code.INVALID_USAGE,
                "That is not a key's name. Use letters, digits and _, with no digit first, and "
                "give the value at the prompt or on standard input.",
            )
        if not value or "\0" in value:
            raise BatonError(
                Code.INVALID_USAGE, f"The value of {key} is empty or holds a NUL. Give it again."
            )
        import keyring

        with _keyring_errors(f"store {key}"):
            keyring.set_password(self._service, key, value)
            if keyring.get_password(self._service, key) != value:
                raise RuntimeError("it discards what it is given")
        self._index.mkdir(parents=True, exist_ok=True)
        (self._index / key).touch()

    def unset(self, key: str) -> bool:
        """Whether the key was there."""
        if key not in self.names():
            return False
        import keyring

        with _keyring_errors(f"remove {key}"):
            if keyring.get_password(self._service, key) is not None:
                keyring.delete_password(self._service, key)
        (self._index / key).unlink(missing_ok=True)
        return True


@contextmanager
def _keyring_errors(action: str) -> Iterator[None]:
    from keyring.errors import NoKeyringError

    try:
        yield
    except Exception as error:  # back ends let their own libraries' errors through
        cause = "this machine has none" if isinstance(error, NoKeyringError) else error
        raise BatonError(
            Code.KEYRING_UNAVAILABLE,
            f"The system keyring cannot {action}: {cause}. Start or unlock a keyring, or set the "
            "key as an environment variable.",
        ) from error
