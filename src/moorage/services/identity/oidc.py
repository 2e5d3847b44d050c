"""Speaking OpenID Connect to the site's provider. Nothing here touches the database, or may run under its lock."""

import base64
import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from urllib.parse import quote_plus

import httpx2
import msgspec
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet

from moorage.core.clock import Clock
from moorage.core.errors import Conflict, Unauthenticated, Unavailable
from moorage.core.sign_on import SignOn

T = TypeVar("T")

TIMEOUT_S = 10
CLOCK_SKEW_S = 60
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
"""Only those with public keys: a token that is unsigned, or signed with the client's secret, is refused."""
_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_CHECK_SETTINGS = (
    "An administrator should check the oidc settings. A local account can still use its password."
)


class _Metadata(msgspec.Struct):
    issuer: str
    authorization_endpoint: str
    token_endpoint: str
    jwks_uri: str
    userinfo_endpoint: str | None = None
    device_authorization_endpoint: str | None = None


class _Tokens(msgspec.Struct):
    access_token: str
    id_token: str | None = None
    refresh_token: str | None = None


class _Failure(msgspec.Struct):
    error: str = "invalid_grant"


class DeviceCode(msgspec.Struct):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: int
    verification_uri_complete: str | None = None
    interval: int = 5


@dataclass(frozen=True, slots=True)
class Person:
    """What the provider says of a user."""

    subject: str
    name: str | None
    mail: str | None
    groups: frozenset[str] | None
    """None if this answer does not tell."""
    refresh_token: str | None = field(repr=False)


class Declined(Unauthenticated):
    """The provider has answered, and said no."""

    def __init__(self, reason: str) -> None:
        super().__init__("sign_on.declined", f"The provider declined: {reason[:100]}.", "Log in again.")
        self.reason = reason


class Provider:
    """One conversation with the provider. Its description and keys are read afresh in each, so none grows stale."""

    def __init__(self, trust: SignOn, clock: Clock, http: httpx2.Client) -> None:
        self.trust, self._clock, self._http = trust, clock, http

    def require_up(self) -> None:
        _ = self._metadata

    def authorization_url(self, redirect_uri: str, state: str, nonce: str, verifier: str) -> str:
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
        query = {
            "response_type": "code",
            "client_id": self.trust.client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(self.trust.scopes),
            "state": state,
            "nonce": nonce,
            "code_challenge": challenge.decode(),
            "code_challenge_method": "S256",
        }
        with self._explaining():
            return str(httpx2.URL(self._metadata.authorization_endpoint).copy_merge_params(query))

    def by_code(self, code: str, redirect_uri: str, nonce: str, verifier: str) -> Person:
        tokens = self._grant(
            "authorization_code", code=code, redirect_uri=redirect_uri, code_verifier=verifier
        )
        return self._person(tokens, self._verified(tokens.id_token, nonce))

    def device_code(self) -> DeviceCode:
        if (endpoint := self._metadata.device_authorization_endpoint) is None:
            raise Conflict(
                "sign_on.no_terminal",
                "This site's provider does not let a terminal log in.",
                "Log in on the pages, make a token under Account, and give it to `moorage login --token -`.",
            )
        return self._post(endpoint, {"scope": " ".join(self.trust.scopes)}, DeviceCode)

    def by_device_code(self, device_code: str) -> Person:
        tokens = self._grant(_DEVICE_GRANT, device_code=device_code)
        return self._person(tokens, self._verified(tokens.id_token))

    def by_refresh_token(self, refresh_token: str, subject: str) -> Person:
        tokens = self._grant("refresh_token", refresh_token=refresh_token)
        tokens.refresh_token = tokens.refresh_token or refresh_token
        claims = self._verified(tokens.id_token) if tokens.id_token else {"sub": subject}
        if claims["sub"] != subject:
            raise _forged("it is for another user")
        return self._person(tokens, claims)

    def _person(self, tokens: _Tokens, claims: Mapping[str, Any]) -> Person:
        trust = self.trust
        if not claims.keys() >= {trust.name_claim, trust.groups_claim} and self._metadata.userinfo_endpoint:
            more = self._get(self._metadata.userinfo_endpoint, dict[str, Any], tokens.access_token)
            if more.get("sub") != claims["sub"]:
                raise _forged("its user info is for another user")
            claims = {**more, **claims}
        # Some providers leave out an empty list, and some tell of groups only in an ID token.
        groups = claims.get(trust.groups_claim, [] if tokens.id_token else None)
        name, mail = claims.get(trust.name_claim), claims.get("email")
        return Person(
            claims["sub"],
            name if isinstance(name, str) else None,
            mail if isinstance(mail, str) and claims.get("email_verified", True) is True else None,
            None if groups is None else frozenset(map(str, groups if isinstance(groups, list) else [groups])),
            tokens.refresh_token,
        )

    def _verified(self, id_token: str | None, nonce: str | None = None) -> Mapping[str, Any]:
        """Return the claims of an ID token that this provider made for this site, and that is still good."""
        keys, client_id = self._get(self._metadata.jwks_uri, dict[str, Any]), self.trust.client_id
        expected: dict[str, Any] = {
            "iss": {"essential": True, "value": self.trust.issuer},
            "aud": {"essential": True, "value": client_id},
            "azp": {"value": client_id},
            **{claim: {"essential": True} for claim in ("sub", "exp", "iat")},
            **({"nonce": {"essential": True, "value": nonce}} if nonce else {}),
        }
        try:
            claims = jwt.decode(id_token or "", KeySet.import_key_set(keys), _ALGORITHMS).claims  # type: ignore[arg-type]
            jwt.JWTClaimsRegistry(int(self._clock()), CLOCK_SKEW_S, **expected).validate(claims)
        except (JoseError, ValueError, KeyError, TypeError) as error:
            raise _forged(str(error).removesuffix(": ")) from None
        return claims

    @cached_property
    def _metadata(self) -> _Metadata:
        found = self._get(f"{self.trust.issuer.rstrip('/')}/.well-known/openid-configuration", _Metadata)
        if found.issuer != self.trust.issuer:
            raise self._trouble(f"calls itself {found.issuer}")
        return found

    def _grant(self, grant_type: str, **fields: str) -> _Tokens:
        return self._post(self._metadata.token_endpoint, {"grant_type": grant_type, **fields}, _Tokens)

    def _post(self, url: str, form: Mapping[str, str], kind: type[T]) -> T:
        client_id, secret = self.trust.client_id, self.trust.client_secret
        auth = (quote_plus(client_id), quote_plus(secret)) if secret else httpx2.USE_CLIENT_DEFAULT
        with self._explaining():
            reply = self._http.post(url, data={**form, "client_id": client_id}, auth=auth)
            if reply.status_code in (400, 401, 403):
                reason = msgspec.json.decode(reply.content or b"{}", type=_Failure).error
                if reason in ("invalid_client", "unauthorized_client"):
                    raise self._trouble(f"does not accept the client {client_id} ({reason})")
                raise Declined(reason)
            return msgspec.json.decode(reply.raise_for_status().content, type=kind)

    def _get(self, url: str, kind: type[T], access_token: str | None = None) -> T:
        with self._explaining():
            reply = self._http.get(
                url, headers={"authorization": f"Bearer {access_token}"} if access_token else {}
            )
            return msgspec.json.decode(reply.raise_for_status().content, type=kind)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except httpx2.HTTPStatusError as error:
            raise self._trouble(
                f"answers {error.request.url.path} with {error.response.status_code}"
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise self._trouble(f"cannot be reached ({str(error) or type(error).__name__})") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._trouble(f"gave an answer that cannot be read ({error})") from None

    def _trouble(self, predicate: str) -> Unavailable:
        return Unavailable(
            "sign_on.provider", f"The provider {self.trust.issuer} {predicate}.", _CHECK_SETTINGS
        )


@contextmanager
def speaking_to(trust: SignOn, clock: Clock) -> Iterator[Provider]:
    with httpx2.Client(timeout=TIMEOUT_S) as http:
        yield Provider(trust, clock, http)


def _forged(why: str) -> Unauthenticated:
    return Unauthenticated("sign_on.bad_token", f"The provider's token is refused: {why}.", _CHECK_SETTINGS)
