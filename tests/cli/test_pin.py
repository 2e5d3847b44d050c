import json
from xml.etree import ElementTree

import pytest

from tests.support.processes import cli

EXISTING = "pin gpu8 --policy existing --topology 1x4x1 --memory 1001M"


def test_the_json_has_the_topology_the_string_and_the_cells():
    document = json.loads(cli(f"{EXISTING} --json").out)

    assert {key: document[key] for key in ("sockets", "cores", "threads", "pinning", "cells")} == {
        "sockets": 1,
        "cores": 4,
        "threads": 1,
        "pinning": "0#1,33_1#1,33_2#17,49_3#17,49",
        "cells": [
            {"host_node": 0, "vcpus": [0, 1], "memory_mib": 501},
            {"host_node": 1, "vcpus": [2, 3], "memory_mib": 500},
        ],
    }
    assert document["vcpus"][2] == {"id": 2, "cpus": [17, 49], "node": 1}


def test_the_string_and_the_xml_say_the_same():
    domain = ElementTree.fromstring(f"<domain>{cli(f'{EXISTING} --libvirt').out}</domain>")

    pins = "_".join(f"{pin.get('vcpu')}#{pin.get('cpuset')}" for pin in domain.iter("vcpupin"))
    assert f"{pins}\n" == cli(f"{EXISTING} --ovirt").out


def test_an_overridden_topology_is_shown():
    outcome = cli("pin gpu8 --policy adjust --topology 1x4x1 --memory 64G --hugepages 1G")

    assert outcome.err == "The policy adjust overrides the topology 1x4x1 with 2x15x2.\n"
    assert "32 GiB in 1 GiB huge pages" in outcome.out


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ("--policy existing --memory 1G", 2, "so it needs one"),
        ("--policy fast --memory 1G", 1, "'fast' is not a pinning policy"),
        ("--policy adjust --memory 1T", 1, "1T wanted"),
        ("--policy dedicated --topology 1x1x4 --memory 1G", 1, "no cores with 4 threads or more"),
    ],
)
def test_what_cannot_be_pinned_is_refused_with_the_cause(options, status, words):
    outcome = cli(f"pin gpu8 {options} --json")

    assert outcome.status == status
    assert words in json.loads(outcome.out)["error"]["message"]
