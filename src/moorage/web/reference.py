"""The API reference, laid out from the same schema that `/openapi.json` serves."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from moorage.web.visit import Anyone

Schema = Mapping[str, Any]

router = APIRouter()


class Word(NamedTuple):
    """A piece of a type's description."""

    text: str
    is_model: bool = False


@router.get("/api")
def show_reference(visit: Anyone) -> Response:
    schema = visit.request.app.state.api_schema()
    by_tag = defaultdict(list)
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            by_tag[operation.get("tags", ["other"])[0]].append((method.upper(), path, operation))
    return visit.render(
        "reference",
        info=schema["info"],
        by_tag=by_tag,
        models=schema["components"]["schemas"],
        words_of=words_of,
        base_url=visit.base_url,
    )


def words_of(schema: Schema) -> Iterator[Word]:
    if "$ref" in schema:
        yield Word(schema["$ref"].rpartition("/")[2], is_model=True)
    elif choices := schema.get("anyOf") or schema.get("oneOf"):
        for position, choice in enumerate(choices):
            yield from [Word(" or ")] * bool(position)
            yield from words_of(choice)
    elif "enum" in schema or "const" in schema:
        yield Word(" or ".join(map(json.dumps, schema.get("enum") or [schema["const"]])))
    elif isinstance(inner := schema.get("items") or schema.get("additionalProperties"), dict):
        yield Word("list of " if "items" in schema else "map to ")
        yield from words_of(inner)
    else:
        yield Word(schema.get("format") or schema.get("type", "any"))
