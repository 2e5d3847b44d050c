import pytest

from moorage.files import replacing


@pytest.mark.parametrize("sole_writer", [False, True])
def test_a_writer_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, sole_writer):
    (file := tmp_path / "state").write_text("old")
    with pytest.raises(TypeError), replacing(file, sole_writer=sole_writer) as sink:
        sink.writelines([b"half", None])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"state": "old"}


def test_of_two_writers_at_once_the_later_wins_whole(tmp_path):
    file = tmp_path / "state"
    with replacing(file, 0o640) as later:
        later.write(b"later")
        with replacing(file) as earlier:
            earlier.write(b"the earlier")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("later", 0o640)


def test_a_sole_writer_clears_what_a_crash_left(tmp_path):
    (tmp_path / "state.part").write_text("a long half")
    with replacing(tmp_path / "state", sole_writer=True) as sink:
        sink.write(b"new")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"state": "new"}
