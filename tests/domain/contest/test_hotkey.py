import json

import pytest
import sr25519

from paddock.domain.contest.hotkey import Hotkey, address_of, is_signed_by, public_key_of, read_hotkey
from paddock.domain.errors import Refused

# Substrate's public development key //Alice, with its addresses on the generic network and on Polkadot.
SEED = "e5be9a5092b81bca64be81d212e7f2f9eba183bb7a90954f7b76361f6edb5c0a"
ADDRESS = "5GrwvaEF5zXb26Fz9rcQpDWS57CtERHpNehXCPcNoHGKutQY"
ON_POLKADOT = "15oF4uVJwmo4TdGW7VfQxNLavjCXviqxT9S1MgbjMNHr6Sp5"
KEY = Hotkey.from_seed(bytes.fromhex(SEED))


@pytest.mark.parametrize(
    "data",
    [
        f"0x{SEED.upper()}\r\n".encode("utf-16"),
        json.dumps({"secretSeed": f"0x{SEED}", "ss58Address": ADDRESS}).encode("utf-8-sig"),
        json.dumps({"secretSeed": None, "privateKey": f"0x{KEY.secret.hex()}"}).encode(),
    ],
)
def test_a_key_file_gives_the_address_that_substrate_gives(data):
    assert read_hotkey(data, "key").address == ADDRESS == address_of(public_key_of(ON_POLKADOT))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (text, "not a hotkey")
            for text in ("", SEED[:-2], "{", '{"secretSeed": 5}', "twelve secret words", "ff" * 64)
        ),
        ("$NACL...", "is encrypted"),
        (json.dumps({"secretSeed": "11" * 32, "ss58Address": ADDRESS}), "not the address of its secret"),
    ],
)
def test_a_bad_key_file_is_named_and_never_quoted(text, cause):
    with pytest.raises(Refused, match=cause) as refusal:
        read_hotkey(text.encode(), "key")
    assert not text[4:] or text not in str(refusal.value)


@pytest.mark.parametrize("address", ["", ADDRESS[:-1] + "Z", ADDRESS[1:], "0" * 48, "1" * 48])
def test_a_mistyped_address_is_no_address(address):
    with pytest.raises(ValueError, match="not an SS58 address"):
        public_key_of(address)


def test_a_signature_holds_for_its_own_message_also_as_a_wallet_wraps_it():
    wrapped = sr25519.sign((KEY.public, KEY.secret), b"<Bytes>yes</Bytes>").hex()
    assert is_signed_by(ADDRESS, b"yes", KEY.sign(b"yes")) and is_signed_by(ADDRESS, b"yes", f"0x{wrapped}")
    assert not is_signed_by(ADDRESS, b"no", KEY.sign(b"yes"))
    assert not is_signed_by(address_of(b"\xff" * 32), b"yes", KEY.sign(b"yes"))
