from ._app import create_app
from ._auth import is_loopback

__all__ = ["create_app", "is_loopback"]
