import pytest
from starlette.testclient import TestClient

from moorage.openstack.long_lists import ITEMS_A_PIECE, long_list


@pytest.mark.parametrize("count", [0, 1, ITEMS_A_PIECE, 2 * ITEMS_A_PIECE + 1])
def test_the_pieces_are_one_document_of_the_stated_length(count):
    items = [{"name": f"é{number}"} for number in range(count)]
    reply = TestClient(long_list("things", iter(items))).get("/")
    assert reply.json() == {"things": items}
    assert int(reply.headers["Content-Length"]) == len(reply.content)
