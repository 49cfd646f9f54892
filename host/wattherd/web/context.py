"""What a view can reach."""

from dataclasses import dataclass, field

import flask

from wattherd.alerts import Notifier
from wattherd.rpc.control_client import ControlClient
from wattherd.web.auth.accounts import Accounts, LoginLimiter
from wattherd.web.previews import Previews
from wattherd.web.rules import Changes
from wattherd.web.studies import Studies


@dataclass(frozen=True)
class Services:
    host: ControlClient
    accounts: Accounts
    changes: Changes
    previews: Previews
    studies: Studies
    notifier: Notifier
    listen_name: str | None
    throttle: LoginLimiter = field(default_factory=LoginLimiter)


def services() -> Services:
    found: Services = flask.current_app.extensions["wattherd"]
    return found


def host() -> ControlClient:
    return services().host
