"""Whatever a guest, another host or a sign-on provider says, it is refused or gives a sound value."""

import asyncio
import base64
import hashlib
import json
import struct
from dataclasses import asdict
from ipaddress import IPv4Address

import httpx2
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from joserfc import jws
from joserfc.jwk import ECKey

from moorage.agent.copies import transfer
from moorage.agent.copies.transit import Transit
from moorage.agent.disks import Disks
from moorage.agent.streams import guest_relay as frames
from moorage.agent.streams.links import Links
from moorage.client.commands import outcome_of
from moorage.client.streams import END
from moorage.core.errors import MoorageError
from moorage.core.guests import console
from moorage.core.guests.commands import Command
from moorage.core.guests.gpu_use import SAMPLE, parse_sample
from moorage.core.guests.ssh_keys import parse_key
from moorage.core.guests.tasks import parse_progress
from moorage.core.sign_on import SignOn
from moorage.services.identity.oidc import Provider
from moorage.wire.gpu_use import GpuLoad
from moorage.wire.jobs import TaskReport
from tests.support.fuzzing import changed, damaged, damaged_bytes, damaged_json, fuzzed, promptly, read
from tests.support.guests import desired_vm
from tests.support.keys import public_key
from tests.support.lab import MONDAY
from tests.support.streams import guest_socket

VM = desired_vm()


@fuzzed(80)
@given(damaged("100, 81559, 81559\n[N/A], 3, 40960\n0, 0, 99999999\n"))
def test_any_sample_of_gpu_use_can_be_reported(text):
    for reading in parse_sample(text):
        assert asdict(reading) == GpuLoad(**asdict(reading)).model_dump()


@fuzzed(80)
@given(damaged("exited 255 1 999999999999999 999999999999990\naGVs\nbG8=\n", "running 0 0 0 0\n"))
def test_any_progress_of_a_task_is_ignored_or_can_be_reported(text):
    if progress := parse_progress(text):
        assert (progress.exit is not None) == (progress.stage == "exited")
        status = progress.exit.status if progress.exit else 0
        TaskReport(stage="exited", exit_status=status, offset=progress.offset, output=progress.output)


_MAC = "52:54:00:00:00:01"
_CONSOLE = f"""\x1b[0;32mCloud-init v. 25.1 running 'init'\x1b[0m\r
ci-info: | ens2 | True | 192.0.2.7 | 255.255.255.0 | global | {_MAC} |
-----BEGIN SSH HOST KEY KEYS-----
{public_key(1)} root@vm
-----END SSH HOST KEY KEYS-----
"""


@fuzzed(80)
@given(damaged(_CONSOLE))
def test_any_console_is_plain_text_with_a_sound_address_and_keys(text):
    with promptly():
        shown, address = console.plain(text), console.announced_address(text, _MAC)
        keys = console.announced_host_keys(shown)
    assert not any(ord(sign) < 32 or 127 <= ord(sign) < 160 for sign in shown if sign not in "\t\n")
    assert address is None or str(IPv4Address(address)) == address
    assert keys == [str(parse_key(key)) for key in keys]


def _frame(kind, payload=b""):
    return frames.HEADER.pack(kind, 1, len(payload)) + payload


_FRAMES = st.builds(
    _frame, st.integers(0, 11), st.binary(max_size=5) | st.integers(0, 2**32 - 1).map(frames.NUMBER.pack)
)
_COMMAND = b"".join(
    (_frame(frames.OPENED), _frame(frames.CREDIT, b"\0\0\0\1"), _frame(frames.DATA, b"ok\n"))
) + _frame(frames.EXITED, b"\0\0\0\1")


@pytest.fixture(scope="module")
def guest():
    """The socket of a guest that says what is put in the list, and then hangs up."""
    says = []

    def talk(connection):
        connection.sendall(connection.recv(100))
        connection.recv(1000)
        connection.sendall(says.pop())
        connection.shutdown(2)

    with guest_socket(talk) as path:
        yield path, says


@fuzzed(100)
@given(
    said=damaged_bytes(_COMMAND)
    | st.lists(_FRAMES, max_size=4).map(lambda more: _COMMAND[:7] + b"".join(more))
)
def test_any_frames_end_a_command_with_an_outcome_or_a_reason(guest, said):
    async def run():
        async with asyncio.timeout(60), Links(lambda _: path).dial(VM, Command(SAMPLE.argv)) as end:
            return await outcome_of(SAMPLE, end)

    path, says = guest
    says.append(said)
    if outcome := read(asyncio.run, run(), refusals=MoorageError):
        assert 0 <= outcome.status <= 255


def _overlay():
    """The start of a qcow2 file that rests on the VM's image."""
    name, kind = f"../../../images/{VM.image.sha256}".encode(), VM.image.format.encode()
    header = struct.pack(">4sIQIIQI36xQ20xI", b"QFI\xfb", 3, 128, len(name), 16, 2**30, 0, 0, 104)
    return header + struct.pack(">II8s8x", 0xE2792ACA, len(kind), kind) + name


def _copy_of(disk):
    """The messages of a sender."""
    facts = {"name": "disk.qcow2", "size_bytes": len(disk), "stored_bytes": len(disk), "changed_ns": 1}
    data = struct.pack(">cQ", b"D", 0) + disk
    check = struct.pack(">cQQ", b"C", len(disk), len(disk)) + hashlib.sha256(data).digest()
    return [b"F" + json.dumps([facts]).encode(), data, check, b"Z"]


@st.composite
def copies(draw):
    """A disk and its messages. Either the disk or one of the messages is damaged."""
    if (position := draw(st.integers(0, 4))) == 4:
        return (disk := draw(damaged_bytes(_overlay()))), _copy_of(disk)
    messages = _copy_of(_overlay())
    change = damaged_bytes(messages[position]) | st.sampled_from(messages)
    if position == 0:
        change |= damaged_json(json.loads(messages[0][1:])).map(
            lambda files: b"F" + json.dumps(files).encode()
        )
    messages[position] = draw(change)
    return _overlay(), messages


class Sender(list):
    async def receive(self):
        return self.pop(0) if self else END

    async def send(self, message):
        """Take no notice."""


@pytest.fixture(scope="module")
def transit(tmp_path_factory):
    return Transit(Disks(tmp_path_factory.mktemp("target")))


def arrives(transit, messages):
    transit.discard(VM.id)
    receiving = transfer.receive(Sender(messages), transit, VM, lambda _: None)
    read(asyncio.run, receiving, refusals=MoorageError)
    return (arrival := transit.arrival(VM.id)) is not None and arrival.verified


def test_the_sample_of_a_copy_is_sound(transit):
    assert arrives(transit, _copy_of(_overlay()))


@fuzzed(80)
@given(copy=copies())
def test_a_copy_is_refused_or_is_the_disk_that_was_sent_and_rests_on_its_image(transit, copy):
    disk, messages = copy
    if arrives(transit, messages):
        assert (transit.home(VM) / "disk.qcow2").read_bytes() == disk
        name_at, name_bytes = struct.unpack_from(">QI", disk, 8)
        assert disk[name_at : name_at + name_bytes].decode() == f"../../../images/{VM.image.sha256}"


_ISSUER = "https://login.invalid"
_KEY = ECKey.generate_key("P-256", {"kid": "one"})
_ANSWERS = {
    "/.well-known/openid-configuration": {
        "issuer": _ISSUER,
        **{f"{name}_endpoint": f"{_ISSUER}/{name}" for name in ("authorization", "token", "userinfo")},
        "jwks_uri": f"{_ISSUER}/keys",
    },
    "/keys": {"keys": [_KEY.as_dict(private=False)]},
    "/token": {"access_token": "a", "refresh_token": "r", "id_token": "SIGNED"},
    "/userinfo": {"sub": "42", "preferred_username": "ada", "groups": ["lab"], "email": "ada@example.org"},
    "header": {"alg": "ES256", "kid": "one", "typ": "JWT"},
    "claims": {
        "iss": _ISSUER,
        "aud": ["moorage"],
        "sub": "42",
        "nonce": "n",
        "iat": MONDAY,
        "exp": MONDAY + 60,
    },
}


def log_in(answers):
    """The provider is a function, so no address in its answers is ever dialled."""

    def answer(request):
        text = json.dumps(answers.get(request.url.path)).replace("SIGNED", token)
        return httpx2.Response(200 if request.url.path in answers else 404, text=text)

    token = jws.serialize_compact(_ANSWERS["header"], json.dumps(answers["claims"]), _KEY)
    if answers["header"] != _ANSWERS["header"]:
        header = base64.urlsafe_b64encode(json.dumps(answers["header"]).encode()).rstrip(b"=").decode()
        token = header + token[token.index(".") :]
    with httpx2.Client(transport=httpx2.MockTransport(answer)) as http:
        provider = Provider(SignOn(_ISSUER, "moorage"), lambda: MONDAY, http)
        provider.authorization_url("https://moorage.invalid/back", "s", "n", "v")
        return provider.by_code("c", "https://moorage.invalid/back", "n", "v")


def test_the_sample_of_a_sign_on_is_sound():
    person = log_in(_ANSWERS)
    assert (person.subject, person.name, person.groups) == ("42", "ada", {"lab"})


def test_a_failure_without_words_is_named_by_its_kind():
    def answer(_):
        raise httpx2.ReadTimeout("")

    with httpx2.Client(transport=httpx2.MockTransport(answer)) as http:
        provider = Provider(SignOn(_ISSUER, "moorage"), lambda: MONDAY, http)
        with pytest.raises(MoorageError, match=r"cannot be reached \(ReadTimeout\)"):
            provider.require_up()


@fuzzed(120)
@given(damaged_json(_ANSWERS))
@example(changed(_ANSWERS, ("/.well-known/openid-configuration", "authorization_endpoint"), lambda _: "//["))
@example(changed(_ANSWERS, ("/keys", "keys"), lambda _: 0))
@example(changed(_ANSWERS, ("/token", "access_token"), lambda _: "é"))
def test_a_providers_answers_are_refused_or_name_the_person_of_a_good_token(answers):
    if person := read(log_in, answers, refusals=MoorageError):
        claims = answers["claims"]
        assert (answers["header"], claims["iss"], claims["nonce"]) == (_ANSWERS["header"], _ISSUER, "n")
        assert (person.subject, claims["exp"] >= MONDAY) == ("42", True)
        assert "moorage" in claims["aud"]
