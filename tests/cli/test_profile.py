"""`moorage profile`, and what `host show` says of a profile, against a real service."""

from tests.support.processes import eventually

PROFILE = """
apiVersion: moorage/v1
kind: Profile
metadata: {name: rt}
spec: {where: name=sim-1, cpus: {1: {shared: 1, application-isolated: 4}}, memory: {1: {vm: {1G: 8}}}}
"""


def test_a_profile_and_its_hosts_are_shown(lab, tmp_path):
    file = tmp_path / "rt.yaml"
    file.write_text(PROFILE)

    def change(verb):
        lab.json([verb, "-f", str(file), "--yes"])
        eventually(lambda: lab.json("host show sim-1")["in_sync"], "sim-1 to be in sync")

    change("apply")
    listing, shown, host = (
        lab.run(line).out for line in ("profile list", "profile show rt", "host show sim-1")
    )
    change("delete")

    assert listing.splitlines()[1].split() == ["rt", "-", "name=sim-1", "1", "in", "sync"]
    assert "shared 1 core, application-isolated 4 cores, vm 8 pages of 1G" in shown
    assert "PSIIII.. ........  16-31,48-63" in host
