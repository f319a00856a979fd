"""Encrypt run state with BATON_STATE_KEY, and wrap a handoff's JSON documents in an envelope."""

import base64
import hashlib
import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runner.errors import BatonError, Code

if TYPE_CHECKING:
    from cryptography.fernet import Fernet

FORMAT = 1
DOCUMENT_LIMIT = 16 * 1024 * 1024


class Cipher:
    """Encrypts and authenticates the data of one run. Each ciphertext is one line of ASCII."""

    def __init__(self, fernet: "Fernet", key_id: str) -> None:
        self._fernet = fernet
        self.key_id = key_id  # tells keys apart, and is no easier to attack than a ciphertext

    def encrypt(self, data: bytes) -> bytes:
        return self._fernet.encrypt(data)

    def decrypt(self, token: bytes) -> bytes:
        from cryptography.fernet import InvalidToken

        try:
            return self._fernet.decrypt(token)
        except InvalidToken:
            raise ValueError(
                "BATON_STATE_KEY is not the key that it was written with, or it has been edited"
            ) from None


class StateKey:
    """The passphrase in BATON_STATE_KEY. Share an instance: it caches each run's derived key."""

    def __init__(self, passphrase: str) -> None:
        # Pasted CI secrets often differ only by a trailing newline.
        self._passphrase = passphrase.strip().encode(errors="surrogateescape")
        if not self._passphrase:
            raise BatonError(
                Code.INVALID_CONFIG,
                "BATON_STATE_KEY, or the job's `state-key`, is empty, as it is when the secret "
                "that it names is not set for this job. Set the secret. To store the run without "
                "encryption, leave both out.",
            )
        self._ciphers: dict[str, Cipher] = {}

    def cipher(self, run: str) -> Cipher:
        from cryptography.fernet import Fernet
        from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

        if run not in self._ciphers:
            # The run id is the salt, so one run's data cannot be decrypted as another's.
            scrypt = Scrypt(f"baton-state-1:{run}".encode(), length=32, n=2**15, r=8, p=3)
            secret = base64.urlsafe_b64encode(scrypt.derive(self._passphrase))
            self._ciphers[run] = Cipher(Fernet(secret), hashlib.sha256(secret).hexdigest()[:8])
        return self._ciphers[run]


def encode_document(run: str, body: Mapping[str, Any], key: StateKey | None) -> bytes:
    """Serialise a document. With a key, everything but the format and the run id is encrypted."""
    if key:
        body = {"sealed": key.cipher(run).encrypt(json.dumps(body).encode()).decode()}
    return json.dumps({"format": FORMAT, "run": run, **body}).encode() + b"\n"


def decode_document(data: bytes, key: StateKey | None) -> dict[str, Any]:
    """Parse and decrypt a document. Raises ValueError with the reason if it cannot."""
    document = parse_document(data)
    if (found := document.get("format")) != FORMAT:
        raise ValueError(
            f"it has format {found!r:.20}, and this Baton reads format {FORMAT}. "
            "Use the same version of Baton in every job"
        )
    if not isinstance(document.get("run"), str):
        raise ValueError("it names no run")
    if "sealed" not in document:
        if key:
            raise ValueError(
                "it is not encrypted, but BATON_STATE_KEY is set. "
                "Set the key in every job of the run, or in none"
            )
        return document
    if not key:
        raise ValueError("it is encrypted. Set BATON_STATE_KEY to the key that it was written with")
    body = key.cipher(document["run"]).decrypt(str(document["sealed"]).encode())
    return {**parse_document(body), "run": document["run"]}


def parse_document(data: bytes) -> dict[str, Any]:
    if len(data) > DOCUMENT_LIMIT:
        raise ValueError(f"its index is over the limit of {DOCUMENT_LIMIT >> 20} MiB")
    try:
        document = json.loads(data)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise ValueError("its index is cut off, or is not a JSON object")
    return document
