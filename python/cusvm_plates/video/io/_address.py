"""Separates the credentials of a URL, and names a source without its secrets."""

import os
import re
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPPasswordMgr

# A password may contain any character. So the host is known only if no "@" follows it.
_HOST_PATTERN = re.compile(
    r"(\w+://)(?:[^/?#]*@)?((?:[\w.-]+|\[[\da-fA-F:.]+\])(?::\d+)?)([/?#][^@]*)?"
)
_MISTYPED_URL_PATTERN = re.compile(r"^[a-z]{2,}(:|//)|:.*@|(pass|pwd|token).*=", re.I)


def redact_location(location: str) -> str:
    """Return the scheme, host and port of a URL, because any other part may contain a secret.

    A path is returned unchanged, unless it does not exist and resembles a URL.
    """
    if match := _HOST_PATTERN.fullmatch(location):
        return match[1] + match[2]
    is_url = "://" in location or _MISTYPED_URL_PATTERN.search(location)
    return "the given address" if is_url and not os.path.exists(location) else location


def extract_credentials(url: str, passwords: HTTPPasswordMgr) -> str:
    """Return `url` without its user info, which is added to `passwords` for the URL's origin."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    if parts.username is not None:
        credentials = unquote(parts.username), unquote(parts.password or "")
        passwords.add_password(None, f"{parts.scheme}://{host}", *credentials)  # ty: ignore[invalid-argument-type]
    return parts._replace(netloc=host).geturl()
