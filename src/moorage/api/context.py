"""What route functions are handed: the site, the caller and the page that is asked for."""

from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from moorage.services import access
from moorage.services.site import Site

PAGE = 1000

_bearer = HTTPBearer(auto_error=False, description="A token from `moorage token add` or `POST /v1/login`.")


async def _site(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


async def _token(credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> str | None:
    return credentials.credentials if credentials else None


TheSite = Annotated[Site, Depends(_site)]
Token = Annotated[str | None, Depends(_token)]


def authenticated(site: TheSite, token: Token) -> access.Caller:
    return access.authenticate(site, token)


TheCaller = Annotated[access.Caller, Depends(authenticated)]
Limit = Annotated[int, Query(ge=1, le=PAGE, description="A shorter page is the last.")]
After = Annotated[str | None, Query(description="The id of the last item of the page before.")]
