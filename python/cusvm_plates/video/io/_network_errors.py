"""Describes the network errors of FFmpeg and Python, whose own messages contain the full URL."""

import contextlib
import http.client
import ssl
from collections.abc import Generator
from urllib.error import HTTPError, URLError

import av

REQUEST_ERRORS = (av.FFmpegError, OSError, ValueError, http.client.HTTPException)
CONNECTION_ERRORS = (OSError, EOFError, av.error.ExitError, http.client.IncompleteRead)
HTTP_STATUSES: dict[type, int] = {
    av.error.HTTPUnauthorizedError: 401,
    av.error.HTTPForbiddenError: 403,
    av.error.HTTPNotFoundError: 404,
    av.error.HTTPTooManyRequestsError: 429,
    av.error.HTTPServerError: 500,
}


def describe_network_error(error: Exception, is_rtsp: bool) -> tuple[str, bool]:
    """Return the cause of `error`, and whether a later attempt may succeed."""
    status = error.code if isinstance(error, HTTPError) else HTTP_STATUSES.get(type(error), 0)
    error = _unwrap_error(error)
    if isinstance(error, ssl.SSLCertVerificationError):
        return (
            f"its certificate is not trusted ({error.verify_message.rstrip('.')}). To trust a "
            "camera's own certificate, pass its PEM file with the option --certificate"
        ), False
    if status in (401, 403):
        return f"it rejects the login (status {status})", False
    if status == 429 or status >= 500:
        return "the server is overloaded, or reports an error", True
    if status:
        return f"the server has no such stream (status {status})", False
    # FFmpeg reports invalid data if an RTSP server closes the connection without a response.
    if isinstance(error, CONNECTION_ERRORS) or (
        is_rtsp and isinstance(error, av.error.InvalidDataError)
    ):
        return f"it does not respond ({get_reason(error)})", True
    if isinstance(error, av.FFmpegError):
        return f"it sends no video ({get_reason(error)})", False
    return "the URL is malformed. Percent-encode any of / ? # @ in a password", False


def get_reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or type(error).__name__


@contextlib.contextmanager
def suppress_request_errors() -> Generator[None]:
    """Suppress every error of an auxiliary request, except a refused certificate."""
    try:
        yield
    except REQUEST_ERRORS as error:
        if isinstance(_unwrap_error(error), ssl.SSLCertVerificationError):
            raise


def _unwrap_error(error: Exception) -> Exception:
    is_wrapper = isinstance(error, URLError) and isinstance(error.reason, Exception)
    return error.reason if is_wrapper else error
