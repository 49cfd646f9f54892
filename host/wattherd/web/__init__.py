"""The web page and the JSON API."""

from wattherd.web.app import create_app
from wattherd.web.auth.accounts import sign_in_link

__all__ = ["create_app", "sign_in_link"]
