"""Each rule of the audit can fail, and none does so without cause."""

from dataclasses import replace

import pytest

from tests.faults.audit import Evidence, findings
from tests.faults.crowd import Order
from tests.faults.witness import Run

CARD, CPU = "0000:18:00.0", "cpu 2"
KEPT = Order("kept", "native", "vision", 2, "id-1", since=10, has_vm=True)
OVER = Order("over", "placement", "vision", 1, "id-2", since=1, until=5, card=("north", CARD))
REFUSED = Order("refused", "blazar", "vision", 1, refusal="Over quota")
RUN = Run("kept", "north", frozenset({CARD, CPU}), since=11)
RECORDS = [("kept", "id-1"), ("over", "id-2")]
SOUND = Evidence([KEPT, OVER, REFUSED], [RUN], 2, RECORDS, live={"id-1"}, complaints=[])


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        pytest.param({}, [], id="a card may be used again once it is free"),
        pytest.param({"recorded": RECORDS[:1]}, ["lost"], id="a booking is gone"),
        pytest.param({"live": set()}, ["lost"], id="a booking holds nothing"),
        pytest.param({"recorded": [*RECORDS, ("kept", "id-3")]}, ["booked_twice"], id="a repeat booked"),
        pytest.param({"recorded": [*RECORDS, ("refused", "id-3")]}, ["booked_twice"], id="a refusal booked"),
        pytest.param({"live": {"id-1", "id-2"}}, ["left_over"], id="a release freed nothing"),
        pytest.param({"runs": []}, ["not_run_once"], id="a VM never started"),
        pytest.param(
            {"runs": [RUN, replace(RUN, host="south")]}, ["not_run_once"], id="a VM runs on two hosts"
        ),
        pytest.param({"runs": [replace(RUN, since=4)]}, ["held_twice"], id="a VM ran on an allocated card"),
        pytest.param(
            {"runs": [RUN, Run("other", "north", frozenset({CPU}), 2, 12)]},
            ["held_twice"],
            id="two VMs shared a CPU",
        ),
        pytest.param(
            {"orders": [replace(KEPT, since=4), OVER]}, ["over_quota"], id="two APIs passed a quota"
        ),
        pytest.param({"complaints": ["9 GPUs are claimed, of 8."]}, ["complaints"], id="the doctor objects"),
    ],
)
def test_what_the_audit_finds(change, rules):
    assert list(findings(replace(SOUND, **change))) == rules
