import pytest

from moorage.core.errors import Invalid
from moorage.services.base import access
from moorage.services.leases import booking
from moorage.services.series.booking import preview_series
from moorage.wire.leases import Booking
from moorage.wire.series import NewSeries
from tests.support.lab import at


def test_a_preview_refuses_an_empty_request_as_a_booking_does(lab):
    lab.add_host("h")
    caller = access.authenticate(lab.site, lab.token)
    with pytest.raises(Invalid) as refused:
        booking.preview(lab.site, caller, Booking(name="nothing", length_s=3600))
    assert refused.value.code == "request.empty"


@pytest.mark.parametrize(
    ("preview", "model", "rule"),
    [
        pytest.param(booking.preview, Booking, {}, id="a lease"),
        pytest.param(
            preview_series,
            NewSeries,
            {"repeat": "weekly", "until": "2027-03-23", "time_zone": "UTC"},
            id="a series",
        ),
    ],
)
def test_a_preview_acts_in_the_project_that_the_order_names(lab, preview, model, rule):
    lab.add_host("h")
    lab.post("/projects", name="vision")
    ada = lab.add_user("ada", "course", "reader")
    lab.call("PUT", "/users/ada/projects/vision", {"role": "member"})
    order = model(name="thesis", project="vision", cores=1, length_s=3600, **rule)

    assert preview(lab.site, access.authenticate(lab.site, ada.token), order).start == at(9)
