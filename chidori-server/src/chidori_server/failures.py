"""The response for each thing that can go wrong in a handler."""

import errno
import logging

from aiohttp import web

import chidori
from chidori_server.receiving import Stalled
from chidori_server.responses import Refusal, json_response
from chidori_server.served import RUN_ID, SERVED
from chidori_server.starting import RUN_ID_HEADER

_RETRY_SOON = {"Retry-After": "1"}
_STATUSES: dict[type[Exception], int] = {
    chidori.UsageError: 400,
    chidori.ValueRefused: 400,
    chidori.RunNotFound: 404,
    chidori.Conflict: 409,
    chidori.Divergence: 409,
    chidori.RunBusy: 409,
    chidori.InvalidAnswer: 422,
}


def stopping() -> Refusal:
    return Refusal(503, "The server is stopping. Open sessions go on once it is back.", _RETRY_SOON)


def failure_response(request: web.Request, error: Exception) -> web.Response:
    served = request.app[SERVED]
    if isinstance(error, chidori.Overloaded):
        body = {"error": str(error), "acquire_timeout_ms": served.acquire_timeout_ms}
        return json_response(body, 503, _RETRY_SOON)
    refusal = _refusal_for(request, error)
    response = json_response({"error": str(refusal)}, refusal.status, refusal.headers)
    if RUN_ID in request:
        response.headers[RUN_ID_HEADER] = request[RUN_ID]
    return response


def _refusal_for(request: web.Request, error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, web.HTTPMethodNotAllowed):
        allowed = error.headers["Allow"]
        return Refusal(405, f"This path takes {allowed}, not {error.method}.", {"Allow": allowed})
    if isinstance(error, web.HTTPRequestEntityTooLarge):
        limit = request.client_max_size
        return Refusal(413, f"The body is over {limit} bytes. See CHIDORI_MAX_BODY_BYTES.")
    if isinstance(error, Stalled):
        reason = "The body stopped arriving. Send it again, or see CHIDORI_READ_TIMEOUT_MS."
        return Refusal(408, reason, {"Connection": "close"})
    if isinstance(error, web.RequestPayloadError | ConnectionResetError):
        return Refusal(400, "The body is cut short, or not in the encoding that it names.")
    if isinstance(error, chidori.RunNotFound) and "session" in request.match_info:
        return Refusal(404, "Session not found")
    if isinstance(error, chidori.UsageError) and request.app[SERVED].draining:
        return stopping()
    # A run that was started but is not found was lost with its lease, before its first sync.
    never_stored = isinstance(error, chidori.RunNotFound) and RUN_ID in request
    if never_stored or isinstance(error, chidori.StoreUnavailable):
        # The cause names the database, so it goes only to the log.
        return Refusal(503, "The store is unavailable. Try again.", _RETRY_SOON)
    if type(error) in _STATUSES:
        return Refusal(_STATUSES[type(error)], str(error))
    log = logging.getLogger("chidori.serve")
    asked = f"{request.method} {request.app[SERVED].access.path_for_log(request)}"
    if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
        log.error("%s failed: %s. Raise `ulimit -n`.", asked, error.strerror)
        return Refusal(503, "The server has too many files open. Try again.", _RETRY_SOON)
    if isinstance(error, chidori.ChidoriError):
        log.error("%s failed: %s", asked, error)
        return Refusal(500, str(error))
    log.error("%s failed", asked, exc_info=error)
    return Refusal(500, "The server failed unexpectedly. Its log has the details.")
