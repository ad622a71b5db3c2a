"""Works out the request that a redirect asks for."""

from urllib.parse import urljoin

from chidori import FetchError
from chidori_http.request import Request
from chidori_http.urls import BadUrl, wire_url

MAX_REDIRECTS = 10
STATUSES = (301, 302, 303, 307, 308)


def redirected(request: Request, status: int, location: str) -> Request:
    try:
        url = wire_url(urljoin(str(request.url), location))
    except (BadUrl, ValueError) as error:
        problem = error if isinstance(error, BadUrl) else "its host is not valid"
        raise FetchError(
            f"{request.url.origin()} redirected to a URL that cannot be fetched: {problem}."
        ) from None
    becomes_get = (status == 303 and request.method != "HEAD") or (
        status in (301, 302) and request.method == "POST"
    )
    return request.turned("GET" if becomes_get else request.method, url)
