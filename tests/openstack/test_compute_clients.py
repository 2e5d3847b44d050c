"""Compute and Placement through the stock clients, after only `source admin.env`."""

import json
import shlex

import pytest

from tests.support.clients import Shell
from tests.support.compute import PUBLIC_KEY
from tests.support.peers import needs_peers
from tests.support.processes import eventually, serving
from tests.support.warm_shell import warm_shell

pytestmark = [needs_peers, pytest.mark.timeout(600)]

SDK_SCRIPT = """
import json, openstack

cloud = openstack.connect()
server = cloud.create_server("from-sdk", image="tiny", flavor="small", network="lab", wait=True, auto_ip=False)
providers = {provider.name: provider for provider in cloud.placement.resource_providers()}
inventories = cloud.placement.resource_provider_inventories(providers["open"])
print(json.dumps({
    "server": [server.status, server.compute_host],
    "classes": sorted(inventory.resource_class for inventory in inventories),
    "hypervisors": sorted(each.name for each in cloud.compute.hypervisors() if each.id == providers[each.name].id),
    "deleted": cloud.delete_server(server.id, wait=True),
}))
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("compute")) as site:
        site.simulate("--hardware gpu8 --name compute-1")
        site.simulate("--hardware gpu8 --name open --mode on_demand")
        site.add_image()
        site.text("network add lab --bridge br0 --subnet 192.0.2.0/24")
        yield site


@pytest.fixture(scope="module")
def shell(site):
    with warm_shell(site.data) as shell:
        shell.text("openstack flavor create small --vcpus 2 --ram 2048 --disk 10")
        yield shell


def session(shell, *lines):
    """Runs `openstack` commands, and gives the JSON of those that print some."""
    texts = [shell.text(f"openstack {line}") for line in lines]
    return [json.loads(text) for line, text in zip(lines, texts, strict=True) if line.endswith("-f json")]


def test_a_server_becomes_active_on_the_leased_host_and_is_stopped_at_the_end(site, shell):
    lease = site.json("book mine --hosts 1 --for 1h")
    reservations = shell.json(f"openstack reservation lease show {lease['id']}")["reservations"]
    hint = f"--hint reservation={json.loads(reservations)['id']}"
    server = shell.json(
        f"openstack server create --flavor small --image tiny --network lab {hint} --wait web"
    )
    assert (server["status"], server["OS-EXT-SRV-ATTR:host"], list(server["addresses"])) == (
        "ACTIVE",
        "compute-1",
        ["lab"],
    )

    site.text("lease release mine")
    eventually(lambda: site.json("lease show mine")["state"] == "ended", "the lease to end")
    assert shell.json("openstack server show web")["status"] == "SHUTOFF"
    refusal = shell.error(f"openstack server create --flavor small --image tiny {hint} late")
    assert "Lease mine holds no hardware now: it is ended" in refusal


def test_placement_lists_the_hosts_and_offers_the_open_one(shell):
    providers, candidates = session(
        shell, "resource provider list -f json", "allocation candidate list --resource PCPU=4 -f json"
    )
    uuids = {provider["name"]: provider["uuid"] for provider in providers}
    assert {"compute-1", "open"} <= uuids.keys()
    assert [(row["resource provider"], row["allocation"]) for row in candidates] == [
        (uuids["open"], "PCPU=4")
    ]


def test_an_openstacksdk_script_works(shell):
    assert json.loads(Shell(shell.data).text(shlex.join(["python", "-c", SDK_SCRIPT]))) == {
        "server": ["ACTIVE", "open"],
        "classes": ["DISK_GB", "MEMORY_MB", "PCPU"],
        "hypervisors": ["compute-1", "open"],
        "deleted": True,
    }


def test_an_operators_commands(shell):
    *_, flavor, aggregate, zones, hypervisor, services = session(
        shell,
        "flavor create pinned --vcpus 4 --ram 1024 --private --project admin --property hw:numa_nodes=2 -f json",
        "flavor set pinned --property hw:cpu_policy=dedicated --description fast",
        "flavor unset pinned --property hw:numa_nodes",
        "aggregate create fast --zone east --property ssd=true -f json",
        "aggregate add host fast open -f json",
        "compute service set open nova-compute --disable --disable-reason fans",
        "flavor show pinned -f json",
        "aggregate show fast -f json",
        "availability zone list --compute -f json",
        "hypervisor show open -f json",
        "compute service list --host open --long -f json",
        "compute service set open nova-compute --enable",
        "flavor delete pinned",
    )
    assert (flavor["properties"], len(flavor["access_project_ids"])) == ({"hw:cpu_policy": "dedicated"}, 1)
    assert (aggregate["availability_zone"], aggregate["hosts"], aggregate["properties"]) == (
        "east",
        ["open"],
        {"ssd": "true"},
    )
    assert {zone["Zone Name"]: zone["Zone Status"] for zone in zones} == {
        "east": "not available",
        "nova": "available",
    }
    assert (hypervisor["vcpus"], hypervisor["aggregates"]) == (64, ["fast"])
    assert [(each["Status"], each["Disabled Reason"]) for each in services] == [("disabled", "fans")]


def test_a_users_commands(site, shell):
    key = site.folder / "key.pub"
    key.write_text(PUBLIC_KEY)
    *_, keys, listed, shown = session(
        shell,
        f"keypair create laptop --public-key {key} -f json",
        f"server create --flavor small --image tiny --key-name laptop --user-data {key} --tag a --wait job -f json",
        "server set job --name task --property owner=ada --tag b",
        "server reboot task --wait",
        "keypair list -f json",
        "server list --name task --long -f json",
        "server show task --topology -f json",
        "server stop task",
        "server delete task --wait",
        "keypair delete laptop",
    )
    assert [each["Name"] for each in keys] == ["laptop"]
    assert [(row["Status"], row["Flavor"], row["Image Name"]) for row in listed] == [
        ("ACTIVE", "small", "tiny")
    ]
    assert (shown["key_name"], shown["properties"], shown["tags"]) == ("laptop", {"owner": "ada"}, ["a", "b"])
    assert shown["topology"]["nodes"][0]["vcpu_set"] == [0, 1]
    assert "task" not in [vm["name"] for vm in site.json("vm list")]
