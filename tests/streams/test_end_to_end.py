"""Streams through a real service with TLS and real agents, to simulated guests and to a stand-in."""

import asyncio
import json
import os
import pty
import random
import socket
import ssl
import subprocess
import termios
from contextlib import contextmanager, suppress
from unittest import mock

import pytest
from websockets import ClientProtocol, ConnectionClosed, Frame, InvalidStatus, Opcode
from websockets.sync.client import connect
from websockets.uri import parse_uri

from moorage.agent.streams.links import Links
from moorage.client.streams import Stream
from moorage.core.capacity.capabilities import Capabilities, Capability
from moorage.sdk import Conflict, Unavailable
from moorage.services.base import rendezvous
from moorage.wire.streams import MOST_MESSAGE_BYTES, ROUTE
from tests.support.keys import public_key
from tests.support.processes import MOORAGE, environment, eventually
from tests.support.streams import (
    client_of,
    echo,
    exchange,
    guest_socket,
    listening,
    read_all,
    threaded_host,
    threaded_site,
)

pytestmark = pytest.mark.database("sqlite")

BLOB = random.Random(0).randbytes(3_000_000)


def book(caller, name, host="sim"):
    return caller.json(f"book {name} --cores 1 --memory 1G --for 1h --image tiny --on {host} --wait")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """VM train is simulated. VM real is on a host that passes for real, and has the stand-in for a guest."""
    with (
        threaded_site(tmp_path_factory.mktemp("site")) as site,
        threaded_host(site, "sim"),
        threaded_host(site, "metal") as site.metal,
        guest_socket() as path,
    ):
        facts = site.metal.facts
        site.metal.agent._facts = lambda: facts().model_copy(update={"simulated": False})
        site.metal.hypervisor.dial = Links(lambda _: path).dial
        site.env |= {"XDG_STATE_HOME": str(site.folder / "100% state")}
        site.add_image()
        (site.folder / "key.pub").write_text(public_key(1))
        site.json(["key", "add", site.folder / "key.pub"])
        book(site, "train"), book(site, "real", "metal")
        yield site


@contextmanager
def command(caller, line, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE) | options
    with subprocess.Popen([*MOORAGE, *line.split()], env=environment(caller.env), **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_proxy_carries_every_byte_both_ways_and_the_stream_is_logged(site):
    with command(site, "vm proxy train 7") as proxy:
        assert (*proxy.communicate(BLOB), proxy.returncode) == (BLOB, b"", 0)
    closed = eventually(lambda: site.json("events --kind stream.closed"), "the end to be logged")
    assert (closed[-1]["data"]["port"], closed[-1]["data"]["reason"]) == (7, None)


@pytest.mark.parametrize("before", ["", "--project admin", "--project=admin"])
def test_a_stream_that_the_guest_ends_ends_the_command_although_its_input_is_open(site, before):
    with (
        listening(lambda peer: peer.sendall(b"bye")) as port,
        command(site, f"{before} vm proxy real {port}") as proxy,
    ):
        assert (proxy.wait(timeout=30), proxy.stdout.read()) == (0, b"bye")


def test_a_closed_port_gets_one_message(site):
    refused = site.run("vm proxy train 8888")
    assert (refused.status, refused.err.splitlines()[0]) == (
        1,
        "Error: Nothing listens on port 8888 of VM train.",
    )


def test_a_stream_leads_to_its_own_vm_even_when_another_has_taken_its_address(site):
    address = site.json("vm show real")["address"]
    with mock.patch("moorage.sim.hypervisor._address", return_value=address):
        book(site, "thief")
    assert site.json("vm show thief")["address"] == address
    with listening(lambda peer: peer.sendall(b"real")) as port, client_of(site) as client:
        assert exchange(client.connect("real", port), b"") == b"real"
        with pytest.raises(Conflict, match="Nothing listens"):
            client.connect("thief", port)


def test_a_client_that_does_not_read_stops_the_sender_and_holds_up_nobody(site):
    sent = []

    def flood(peer):
        peer.settimeout(2)
        total = 0
        with suppress(TimeoutError):
            while total < 1 << 30:
                total += peer.send(BLOB)
        sent.append(total)

    with (
        listening(flood) as flooding,
        listening(echo) as echoing,
        client_of(site) as client,
        client.connect("real", flooding) as unread,
    ):
        eventually(lambda: sent, "the sender to be held back")
        assert exchange(client.connect("real", echoing), BLOB) == BLOB
        # Nearly all of it lies in the kernel's buffers of the three TCP connections on the way.
        assert len(read_all(unread)) == sent[0] < 64 << 20


def test_a_client_that_never_reads_loses_its_stream(site):
    def flood(peer):
        while True:
            peer.sendall(BLOB)

    def reasons():
        closed = [each["data"] for each in site.json("events --kind stream.closed")]
        return [each["reason"] for each in closed if each["port"] == port]

    with (
        mock.patch("moorage.api.switchboard.SILENCE_S", 0.5),
        listening(flood) as port,
        client_of(site) as client,
        client.connect("real", port),
    ):
        assert eventually(reasons, "the stream to be cut") == ["stream.stalled"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("token revoke {token}", "The token that opened the stream has expired or was revoked."),
        ("vm stop {name}", "VM {name} is not running."),
    ],
)
def test_an_open_stream_is_cut_and_says_why(site, change, message):
    name = change.partition(" ")[0]
    user = site.add_user(name, "vision")
    book(user, name)
    with command(user, f"vm proxy {name} 7") as proxy:
        os.write(proxy.stdin.fileno(), b"x")
        assert proxy.stdout.read(1) == b"x"
        site.json(change.format(name=name, token=user.json("token list")[0]["id"]))
        assert (proxy.wait(30), proxy.stderr.readline().decode()) == (
            1,
            f"Error: {message.format(name=name)}\n",
        )


def test_forward_listens_on_loopback_and_outlasts_a_stop_of_the_vm(site):
    book(site, "notebook")
    with command(site, "vm forward notebook 0:7 --json") as forward:
        (row,) = json.loads(b"".join(iter(forward.stdout.readline, b"]\n")) + b"]")

        def ask(data):
            return exchange(socket.create_connection(("127.0.0.1", row["local"])), data)

        assert ask(BLOB) == BLOB
        site.json("vm stop notebook --wait")
        assert [ask(b""), ask(b"")] == [b"", b""]
        assert site.error("vm forward notebook 0:7")["code"] == "vm.not_running"
        site.json("vm start notebook --wait")
        assert ask(b"again") == b"again"
        forward.terminate()
        assert forward.stderr.read().decode().splitlines() == [
            "Error: VM notebook is not running.",
            "See `moorage vm show notebook`.",
            "Port 7 is reached again.",
        ]


@pytest.mark.parametrize(
    ("ports", "said"),
    [
        ("http", "'http' is not a port."),
        ("0", "'0' is not a port."),
        ("70000:80", "'70000:80' is not a port."),
        ("8000:1 8000:2", "Local port 8000 is given twice."),
        ("{taken}", "Cannot listen on 127.0.0.1:{taken}: Address already in use."),
    ],
)
def test_forward_refuses_ports_that_cannot_be(site, ports, said):
    with listening(echo) as taken:
        assert site.error(f"vm forward train {ports.format(taken=taken)}")["message"] == said.format(
            taken=taken
        )


def test_the_console_passes_keys_on_raw_and_gives_the_terminal_back(site):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    with command(site, "vm console train", stdin=theirs) as console:
        assert b"simulated" in console.stdout.readline()
        os.write(ours, b"a\x03b\r")
        assert console.stdout.readline() == b"a\x03b\r\n"
        os.write(ours, b"\x1d")
        assert (console.wait(30), termios.tcgetattr(theirs)) == (0, before)
    os.close(ours), os.close(theirs)


def greet(peer):
    peer.sendall(b"SSH-2.0-stand-in\r\n")


def ssh_line(site, port, before=""):
    """What `vm ssh` would run. The VM's address is made to stand for this machine's loopback."""
    with mock.patch("os.execvp") as execvp:
        done = site.run(f"vm ssh {before} real -oHostName=127.0.0.1 -p {port} true")
    return " ".join(execvp.call_args.args[1]) if execvp.called else done.err


def test_ssh_goes_through_the_service_unless_it_is_told_not_to_or_the_agent_is_too_old(site):
    with listening(greet) as port:
        assert "vm proxy real.moorage %p" in ssh_line(site, port)
        direct = ssh_line(site, port, "--direct")
        assert (direct.startswith("ssh "), "ProxyCommand" in direct) == (True, False)
        old = Capabilities(tuple(set(Capability) - {Capability.STREAMS}))
        with mock.patch.object(site.metal, "capabilities", old):
            eventually(lambda: "ProxyCommand" not in ssh_line(site, port), "the host to say that it is old")
            assert ssh_line(site, port) == direct
        eventually(lambda: "ProxyCommand" in ssh_line(site, port), "the host to say that it is new")


def test_ssh_falls_back_to_the_address_of_a_guest_without_a_relay_and_else_says_why_not(site):
    with (
        guest_socket(lambda peer: None) as path,
        mock.patch.object(site.metal.hypervisor, "dial", Links(lambda _: path).dial),
        listening(greet) as port,
        listening(lambda peer: None) as mute,
    ):
        assert ssh_line(site, port) == ssh_line(site, port, "--direct")
        assert "VM real does not answer its host" in ssh_line(site, mute, "--timeout 1s")


def test_ssh_config_gives_plain_ssh_the_user_and_the_way_of_any_vm(site):
    (config := site.folder / "config").write_text(site.text("vm ssh-config") + "ServerAliveInterval 7\n")

    def ssh(*words):
        return subprocess.run(
            ["ssh", "-F", config, *words], env=environment(site.env), capture_output=True, text=True
        )

    def settings(host):
        return dict(line.split(" ", 1) for line in ssh("-G", host).stdout.splitlines())

    vm, found, other = site.json("vm show real"), settings("real.moorage"), settings("elsewhere")
    assert (found["user"], found["hostkeyalias"]) == (vm["login_user"], f"{vm['id']}-0")
    assert ("proxycommand" in other, other["serveraliveinterval"]) == (False, "7")
    with listening(greet) as port:
        assert "remote software version stand-in" in ssh("-v", "-p", str(port), "real.moorage").stderr
    assert ssh("missing.moorage").stderr.count("There is no VM 'missing'.") == 1


def websocket(site, path=ROUTE):
    context = ssl.create_default_context(cafile=site.data / "tls/authority.pem")
    return connect(site.url.replace("http", "ws") + path, ssl=context, proxy=None)


@pytest.mark.parametrize("path", ["/v1/vms", "/ui/static/logo.svg", "/placement/"])
def test_no_other_path_takes_a_websocket(site, path):
    with pytest.raises(InvalidStatus, match="403"):
        websocket(site, path)


@pytest.mark.parametrize("message", [bytes(MOST_MESSAGE_BYTES + 1), [b""] * 2000], ids=["size", "fragments"])
def test_a_message_past_the_limits_closes_the_socket(site, message):
    def talk(socket):
        socket.send(message)
        socket.recv(30)

    with websocket(site) as socket, pytest.raises(ConnectionClosed):
        talk(socket)


def test_a_peer_that_pings_and_never_reads_is_cut_off(site):
    protocol = ClientProtocol(parse_uri(site.url.replace("http", "ws") + ROUTE))
    context = ssl.create_default_context(cafile=site.data / "tls/authority.pem")
    pings = Frame(Opcode.PING, bytes(125)).serialize(mask=True) * 1000

    def flood():
        for _ in range(500):
            peer.sendall(pings)

    with (
        mock.patch("moorage.api.switchboard.MEETING_S", 300),
        context.wrap_socket(socket.socket(), server_hostname="127.0.0.1") as peer,
    ):
        peer.connect(("127.0.0.1", protocol.uri.port))
        protocol.send_request(protocol.connect())
        peer.sendall(*protocol.data_to_send())
        assert peer.recv(4096).startswith(b"HTTP/1.1 101")
        with pytest.raises((ConnectionError, ssl.SSLError)):
            flood()


@pytest.mark.parametrize("home", ["of the client", "of the agent"])
def test_client_and_agent_meet_across_replicas(postgres, tmp_path, home):
    """The end that is held back comes second, so it is the one that is relayed."""
    database = postgres.database()
    with threaded_site(tmp_path, database=database) as one, threaded_site(tmp_path, database=database) as two:
        two.add_image()
        with threaded_host(two, "sim", one.own_url), client_of(two, two.own_url) as client:
            book(two, "train")
            with arriving_second(agent=home == "of the client") as homes:
                assert exchange(client.connect("train", 7), BLOB) == BLOB
            assert homes == {two.own_url if home == "of the client" else one.own_url}


def test_a_replica_that_cannot_be_reached_is_given_as_the_cause(postgres, tmp_path):
    database = postgres.database()
    with (
        listening(lambda peer: None) as mute,
        threaded_site(tmp_path, database=database, replica_url=f"https://127.0.0.1:{mute}") as one,
        threaded_site(tmp_path, database=database) as two,
    ):
        two.add_image()
        with threaded_host(two, "sim", one.own_url), client_of(two, two.own_url) as client:
            book(two, "train")
            with arriving_second(agent=False), pytest.raises(Unavailable, match="replica"):
                client.connect("train", 7)


@contextmanager
def arriving_second(*, agent):
    """Makes one end wait until the other has arrived. Gives the addresses of the homes that streams got."""
    homes, dial, redeem = set(), Stream.dial, rendezvous.redeem

    async def dial_in_turn(service, ticket):
        if (ticket.secret == service.token) == agent:
            await asyncio.to_thread(eventually, lambda: homes, "the other end")
        return await dial(service, ticket)

    def redeem_and_note(*arguments):
        homes.add((home := redeem(*arguments)).url)
        return home

    with (
        mock.patch.object(Stream, "dial", dial_in_turn),
        mock.patch.object(rendezvous, "redeem", redeem_and_note),
    ):
        yield homes
