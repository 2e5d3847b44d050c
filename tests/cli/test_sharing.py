"""Quotas, outages, properties, notices and usage, as an operator types them."""

import csv
import json

import pytest

from tests.support.processes import free_port, serving


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sharing")) as site:
        site.simulate()
        yield site


def test_a_quota_is_set_shown_met_and_lifted(site):
    ana = site.add_user("ana", "vision")
    site.json("quota set vision --gpus 1 --max-length 2h")
    ana.json("book a --gpus 1 --for 1h")
    assert "may hold 1 GPU at once" in ana.run("book b --gpus 1 --for 1h").err
    assert ["GPUs", "1", "1", "1"] in [line.split() for line in ana.text("quota show").splitlines()]
    assert "ana in vision" not in ana.text("quota show")
    site.json("quota set vision --per-user --cores 50")
    assert "Quota of ana in vision" in ana.text("quota show")
    assert [len(site.json(f"--project {name} lease list")) for name in ("vision", "admin")] == [1, 0]
    assert "1 of 1" in site.text("quota list")
    sized = site.json("quota set vision --memory 1.5T --disk 0")
    assert (sized["memory_mib"], sized["disk_gib"]) == (1536 * 1024, 0)
    assert "of 1536G" in site.text("quota list")
    assert site.json("quota set vision --gpus none")["gpus"] is None
    assert [site.run(f"quota set {rest}").status for rest in ("--gpus 1", "vision", "vision --gpus=-1")] == [
        2
    ] * 3


def test_off_a_terminal_an_outage_that_hits_a_lease_shows_it_and_wants_yes(site):
    site.json("book victim --gpus 1 --start +2d --for 4h")
    line = "outage add --on sim-1 --start +2d --for 1h"
    refused = site.run(line)
    assert (refused.status, "victim" in refused.out, "--yes" in refused.err) == (1, True, True)
    assert [(hit["lease"], hit["moved"]) for hit in site.json(f"{line} --yes")["affected"]] == [
        ("victim", False)
    ]
    assert "sim-1" in site.text("outage list")
    site.text(["outage", "remove", site.json("outage list")[0]["id"]])
    assert site.json("outage list") == []


def test_a_property_with_a_slash_in_its_name_can_be_private(site):
    site.json("host set sim-1 --property example.org/rack=r1")
    site.text("property set example.org/rack --private")
    assert "example.org/rack set private r1 (1)" in " ".join(site.text("property list").split())


def test_a_url_is_read_from_a_pipe_and_not_shown_again(site):
    site.json("project add idle")
    added = site.run("notice add - --project idle", stdin="http://127.0.0.1:9/s3cret\n")
    assert (added.status, "s3cret" in added.out + site.text("notice list")) == (0, False)
    site.text(["notice", "remove", site.json("notice list")[0]["id"]])
    assert site.text("notice calendar").startswith(f"{site.url}/calendars/")


def test_a_second_mail_address_says_that_it_replaces_the_first(tmp_path):
    settings = tmp_path / "moorage.toml"
    settings.write_text(f'mail_url = "mailto://me:secret@127.0.0.1:{free_port()}?from=me@example.org"')
    with serving(tmp_path, "--config", settings) as site:
        assert "replaces" not in site.text("notice add old@example.org")
        assert "It replaces old@example.org" in site.text("notice add new@example.org")


def test_names_stay_text_in_a_spreadsheet(site):
    person = site.add_user("007", "=1+1")
    person.json("book sum --cores 1 --for 1h")
    (row,) = csv.DictReader(person.text("usage --csv --start 2020-01-01 --end +2h").splitlines())
    assert (row["project"], row["user"], row["core_hours_booked"]) == ("'=1+1", "'007", "1.0")
    assert "=1+1" in site.text("usage")
    (row,) = csv.DictReader(person.text("usage --by user --csv --start 2020-01-01 --end +2h").splitlines())
    assert (row["user"], row["core_hours_booked"]) == ("'007", "1.0")


def test_a_month_is_reported_with_the_weights_that_are_set_or_applied(site, tmp_path):
    lease = site.json("book march --gpus 2 --start 2099-03-15T09:00Z --for 10h")
    model = lease["placements"][0]["gpu_model"]
    assert site.json(["weight", "set", model.lower(), "0.5"])["name"] == model
    (row,) = site.json("usage --by model --month 2099-03")
    assert (row["model"], row["gpu_hours_booked"], row["gpu_hours_weighted"]) == (model, 20, 10)

    exported = json.dumps(site.json("export GpuWeight")[0])
    (tmp_path / "weights.yaml").write_text(exported.replace("0.5", "0.25"))
    site.text(["apply", "-f", str(tmp_path / "weights.yaml")])
    assert "Total 5.00 20.00" in " ".join(site.text("usage --by project --month 2099-03").split())
    assert site.json("usage --by user --month 2099-04") == []
    assert "not a month" in site.error("usage --month 2099-13")["message"]
    assert "two decimals" in site.error("weight set T4 0.001")["message"]
