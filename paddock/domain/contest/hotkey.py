"""sr25519 keys, and their SS58 addresses, as Substrate chains use them."""

import hashlib
import json
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated

import base58
import sr25519
from pydantic import AfterValidator

from paddock.domain.errors import Refused
from paddock.domain.text import decode

# Substrate's generic network, which Bittensor uses.
_NETWORK = bytes([42])


def address_of(public_key: bytes) -> str:
    return base58.b58encode(_NETWORK + public_key + _checksum(_NETWORK + public_key)).decode()


def public_key_of(address: str) -> bytes:
    data = base58.b58decode(address) if re.fullmatch(r"[1-9A-HJ-NP-Za-km-z]{46,50}", address) else b""
    # A network's number takes one byte below 64, and two from there.
    if len(data) != (35 if data[:1] < b"\x40" else 36) or data[-2:] != _checksum(data[:-2]):
        raise ValueError("It is not an SS58 address, or has a typing error")
    return data[-34:-2]


def is_address(text: str) -> bool:
    try:
        return bool(public_key_of(text))
    except ValueError:
        return False


@lru_cache(4096)
def _in_one_form(address: str) -> str:
    """One key has an address on each network. It is stored in one form, so that it is one submitter."""
    return address_of(public_key_of(address.strip()))


Address = Annotated[str, AfterValidator(_in_one_form)]


@dataclass(frozen=True)
class Hotkey:
    public: bytes
    secret: bytes = field(repr=False)

    @classmethod
    def from_seed(cls, seed: bytes) -> "Hotkey":
        return cls(*sr25519.pair_from_seed(seed))

    @property
    def address(self) -> str:
        return address_of(self.public)

    def sign(self, message: bytes) -> str:
        return bytes(sr25519.sign((self.public, self.secret), message)).hex()


def is_signed_by(address: str, message: bytes, signature: str) -> bool:
    """Browser wallets put what they sign between two tags."""
    signed, key = bytes.fromhex(signature.removeprefix("0x")), public_key_of(address)
    try:
        return any(sr25519.verify(signed, form, key) for form in (message, b"<Bytes>%b</Bytes>" % message))
    except ValueError:
        return False


def read_hotkey(data: bytes, source: str) -> Hotkey:
    """A seed in hexadecimal, or a Bittensor key file. No message quotes the file, since it holds a secret."""
    if data.startswith((b"$NACL", b"$ANSIBLE_VAULT", b"gAAAAA")):
        raise Refused(f"{source} is encrypted. Give an unencrypted hotkey, and never a coldkey.")
    text = decode(data, source).strip()
    try:
        fields = json.loads(text) if text.startswith("{") else {"secretSeed": text}
        secret = bytes.fromhex((fields.get("secretSeed") or fields["privateKey"]).strip().lower().removeprefix("0x"))
        key = Hotkey.from_seed(secret) if len(secret) == 32 else Hotkey(sr25519.public_from_secret_key(secret), secret)
        stated = public_key_of(fields.get("ss58Address") or key.address)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise Refused(
            f"{source} is not a hotkey. Give JSON with secretSeed or privateKey, or a seed of 64 hexadecimal digits. "
            "`paddock hotkey FILE` makes one."
        ) from None
    if stated != key.public:
        raise Refused(f"{source}: ss58Address is not the address of its secret. Only sr25519 keys can sign.")
    return key


def _checksum(data: bytes) -> bytes:
    return hashlib.blake2b(b"SS58PRE" + data).digest()[:2]
