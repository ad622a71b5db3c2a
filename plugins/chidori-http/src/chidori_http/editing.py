"""Applies a person's changes to a request that they were asked to approve."""

from typing import Any

from yarl import URL

from chidori import UsageError
from chidori.plugin import url_without_credentials
from chidori_http.arguments import read_method, read_request, read_url
from chidori_http.urls import same_origin


def apply_edit(args: dict[str, Any], edited: dict[str, Any]) -> dict[str, Any]:
    if others := sorted(edited.keys() - {"url", "method"}):
        raise UsageError(
            f"The request was not sent: its approval changed {', '.join(others)}, "
            "and only url and method can be changed."
        )
    asked = read_request(args)
    wanted = {**asked.gate.args, **edited}
    url = _unmasked(read_url(wanted["url"]), asked.url)
    request = asked.turned(read_method(wanted), url)
    return args | {
        "url": str(url),
        "method": request.method,
        "headers": request.headers,
        "body": request.body,
        # The person saw the params as part of the URL.
        "params": None,
        "url_was_edited": url != asked.url or args.get("url_was_edited", False),
    }


def _unmasked(url: URL, asked: URL) -> URL:
    """The person saw the query's credentials masked. Put back those that they left so."""
    if not url.raw_query_string or not same_origin(url, asked):
        return url
    originals = {
        url_without_credentials(f"?{field}")[1:]: field
        for field in asked.raw_query_string.split("&")
    }
    address, _, query = str(url).partition("?")
    fields = (originals.get(field, field) for field in query.split("&"))
    return URL(f"{address}?{'&'.join(fields)}", encoded=True)
