"""The objects that all views share."""

from dataclasses import dataclass, field

import flask

from wattherd.alerts import Notifier
from wattherd.rpc.control_client import ControlClient
from wattherd.web import previews, simulated_reports
from wattherd.web.auth.accounts import Accounts, LoginLimiter
from wattherd.web.background import BackgroundRunner
from wattherd.web.rules import RuleEditor


@dataclass(frozen=True)
class Services:
    host: ControlClient
    accounts: Accounts
    rule_editor: RuleEditor
    notifier: Notifier
    listen_name: str | None
    """The host name in the address on which the server listens."""
    login_limiter: LoginLimiter = field(default_factory=LoginLimiter)
    preview_runner: BackgroundRunner[previews.PreviewTask, previews.PreviewResult] = field(
        default_factory=lambda: BackgroundRunner(previews.RUN_KIND)
    )
    report_runner: BackgroundRunner[simulated_reports.ReportTask, simulated_reports.FinishedReport] = field(
        default_factory=lambda: BackgroundRunner(simulated_reports.RUN_KIND)
    )


def services() -> Services:
    """Return the services of the application that handles this request."""
    found: Services = flask.current_app.extensions["wattherd"]
    return found


def host() -> ControlClient:
    """Return the client of the control process."""
    return services().host
