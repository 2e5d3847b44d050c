import pytest

from moorage.core.cpulist import format_cpulist
from tests.support.manifests import apply, changes, plan, problems, state
from tests.support.shared import SHARED, needs_shared


def profile(spec, name="p"):
    """The spec begins on line 6."""
    body = "".join(f"  {line}\n" for line in spec.splitlines())
    return f"---\napiVersion: starlingx.windriver.com/v1\nkind: HostProfile\nmetadata: {{name: {name}}}\nspec:\n{body}"


def cores(*functions):
    return f"processors: [{{node: 0, functions: [{', '.join(f'{{function: {f}}}' for f in functions)}]}}]"


def pages(entry):
    return f"memory: [{{node: 0, functions: [{{function: {entry}}}]}}]"


@needs_shared
@pytest.mark.parametrize("example", ["aio-dx-day2-principal", "aio-sx", "gpu8", "standard"])
def test_every_example_applies_and_its_hosts_come_into_sync(lab, example):
    text = (SHARED / "examples" / f"hostprofile-{example}.yaml").read_bytes()
    names = [name for _, kind, name in changes(plan(lab, text)) if kind == "Host"]
    lab.add_host(names[0])
    apply(lab, text)
    for name in names[1:]:
        lab.add_host(name)
    lab.settle()
    before = state(lab)
    assert [host["in_sync"] for host in lab.get("/hosts")] == [True] * len(names)
    assert changes(apply(lab, text)) == []
    assert state(lab) == before


@needs_shared
def test_the_gpu8_example_gives_the_cpus_that_it_says(lab):
    lab.add_host("sim-1")
    (host,) = apply(lab, (SHARED / "examples" / "hostprofile-gpu8.yaml").read_bytes())["hosts"]
    lab.settle()
    assert lab.get("/hosts/sim-1")["cpus"] == host["after"]
    assert {use: format_cpulist(cpus) for use, cpus in host["after"].items() if cpus} == {
        "platform": "0-1,16,32-33,48",
        "shared": "2,34",
        "application-isolated": "17-20,49-52",
        "application": "3-15,21-31,35-47,53-63",
    }


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param(cores("Platform, count: '2'"), {"cpus": {"0": {"platform": 2}}}, id="case and quotes"),
        pytest.param(cores("vswitch, count: 0"), {"cpus": {"0": {"vswitch": 0}}}, id="zero is a value"),
        pytest.param(cores("application, count: 3"), None, id="application cannot be set"),
        pytest.param("processors: []\nmemory: []", {"cpus": {}, "memory": {}}, id="an empty list clears"),
        pytest.param("processors:\nlabels:", None, id="null inherits"),
        pytest.param("administrativeState: locked", {"locked": True}, id="locked"),
        pytest.param("labels: {version: 1.10}", {"labels": {"version": "1.10"}}, id="labels are text"),
        pytest.param(
            pages("platform, pageSize: 4KB, pageCount: 1792255"),
            {"memory": {"0": {"platform": "7000M"}}},
            id="platform pages round down to MiB",
        ),
        pytest.param(
            pages("vm, pageSize: 2MB, pageCount: 8"), {"memory": {"0": {"vm": {"2M": 8}}}}, id="huge pages"
        ),
    ],
)
def test_a_profile_is_stored_as_its_native_twin(lab, spec, expected):
    apply(lab, profile(spec))
    assert lab.get("/declarations", kind="Profile")[0].get("spec") == expected
    assert changes(apply(lab, profile(spec))) == []


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        pytest.param(
            "procesors: []", "There is no field spec.procesors. Did you mean 'processors'?", id="slip"
        ),
        pytest.param(
            cores("shared, count: 1", "shared, count: 2"), "function shared is listed twice", id="twice"
        ),
        pytest.param(cores("isolated, count: 1"), "function is not known.", id="unknown function"),
        pytest.param(
            pages("vm, pageSize: 4KB, pageCount: 1"), "counted in 4KB pages", id="small guest pages"
        ),
        pytest.param(pages("vm, page_size: 2MB, pageCount: 1"), "Did you mean 'pageSize'?", id="snake case"),
        pytest.param("base: p", "cycle: p -> p", id="cycle"),
    ],
)
def test_a_fault_is_reported_once_at_its_line(lab, spec, expected):
    (problem,) = problems(lab, profile(spec))
    assert problem.startswith("1.yaml:6: ")
    assert expected in problem


def test_what_has_no_use_is_listed_and_secrets_go_nowhere(lab):
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: bmc}\nstringData: {password: hunter2}\n"
    reply = apply(lab, secret + profile("console: tty0\nboardManagement: {password: hunter2}"))
    assert reply["warnings"] == [
        "1.yaml:1: ignored Secret 'bmc'",
        "1.yaml:6: ignored in HostProfile 'p': spec.console, spec.boardManagement",
    ]
    assert "hunter2" not in str(reply)
    assert not [
        file for file in lab.site.folder.rglob("*") if file.is_file() and b"hunter2" in file.read_bytes()
    ]
