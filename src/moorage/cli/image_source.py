"""Reading an image from a file or a URL, to send it on."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx2

from moorage.cli.progress import progress_bar
from moorage.core.errors import Unavailable

_MIB = 2**20


class _Source(NamedTuple):
    chunks: Iterable[bytes]
    size_bytes: int | None


@contextmanager
def chunks_of(source: str) -> Iterator[Iterable[bytes]]:
    """Yield the bytes of a file or a URL, with a progress bar on a terminal."""
    opener = _download if "://" in source else _read
    with opener(source) as opened, progress_bar("Uploading") as show:
        yield _counted(opened, show)


@contextmanager
def _read(location: str) -> Iterator[_Source]:
    file = Path(location).expanduser()
    with file.open("rb") as stream:
        yield _Source(iter(partial(stream.read, _MIB), b""), file.stat().st_size or None)


@contextmanager
def _download(url: str) -> Iterator[_Source]:
    with httpx2.Client(follow_redirects=True, timeout=httpx2.Timeout(60, connect=10)) as http:
        with _fetching(url):
            response = http.send(http.build_request("GET", url), stream=True)
        with closing(response):
            if not response.is_success:
                raise _unfetchable(url, f"it answered {response.status_code} {response.reason_phrase}")
            length = response.headers.get("Content-Length", "")
            yield _Source(_body(url, response), int(length) if length.isdigit() else None)


def _body(url: str, response: httpx2.Response) -> Iterator[bytes]:
    # Caught here, or the upload that drives this would blame the service.
    with _fetching(url):
        yield from response.iter_bytes(_MIB)


@contextmanager
def _fetching(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _unfetchable(url, str(error).rstrip(".") or type(error).__name__) from error


def _unfetchable(url: str, cause: str) -> Unavailable:
    return Unavailable(
        "image.unfetchable",
        f"Cannot fetch {url}: {cause}.",
        "No image was added. Check the URL, or download the file and give its path.",
    )


def _counted(source: _Source, show: Callable[[int, int | None], None]) -> Iterator[bytes]:
    done_bytes = 0
    for chunk in source.chunks:
        yield chunk
        done_bytes += len(chunk)
        show(done_bytes, source.size_bytes)
