"""`device`, `alias` and `--device`, against a real service."""


def test_an_alias_is_set_booked_by_and_shown_on_the_device(lab):
    lab.json("alias set big --id 10de:2330 --id 10DE:20B2 --numa-policy required")
    lab.json("book a --device big:1 --on sim-1 --for 1h")

    assert lab.text("alias list").splitlines()[1].split() == [
        "big",
        "10de:2330",
        "or",
        "10de:20b2",
        "required",
        "16",
    ]
    (held,) = (line for line in lab.text("device list --on sim-1").splitlines() if "held" in line)
    assert held.split()[-5:] == ["held", "lease", "a", "(admin)", "big"]
    assert lab.json("alias delete big") == {"deleted": "big"}


def test_an_alias_takes_its_traits_as_a_booking_does(lab):
    alias = lab.json("alias set linked --id 10de:2330 --trait CUSTOM_NVLINK --trait !CUSTOM_LOANED")

    assert set(alias["any_of"][0]["traits"].split(",")) == {"CUSTOM_NVLINK", "!CUSTOM_LOANED"}
