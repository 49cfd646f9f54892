"""The objects that all views share."""

from typing import NamedTuple

import flask

from wattherd.alerts import Notifier
from wattherd.rpc.control_client import ControlClient
from wattherd.web.auth.accounts import Accounts, LoginLimiter
from wattherd.web.background import BackgroundRunner
from wattherd.web.form_memory import FormMemory
from wattherd.web.previews import PreviewResult, PreviewTask
from wattherd.web.rules import RuleEditor
from wattherd.web.simulated_reports import FinishedReport, ReportTask


class Services(NamedTuple):
    host: ControlClient
    accounts: Accounts
    forms: FormMemory
    rule_editor: RuleEditor
    notifier: Notifier
    listen_name: str | None
    """The host name in the address on which the server listens."""
    login_limiter: LoginLimiter
    preview_runner: BackgroundRunner[PreviewTask, PreviewResult]
    report_runner: BackgroundRunner[ReportTask, FinishedReport]


def services() -> Services:
    """Return the services of the application that handles this request."""
    found: Services = flask.current_app.extensions["wattherd"]
    return found


def host() -> ControlClient:
    """Return the client of the control process."""
    return services().host
