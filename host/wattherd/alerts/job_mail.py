"""Sends the mail that jobs' owners ask for with --mail-type, through the site's mail server."""

import logging
import smtplib

from wattherd.alerts import channels
from wattherd.common.formatting import one_line
from wattherd.errors import UserError
from wattherd.jobs import show
from wattherd.rpc.control_client import ControlClient
from wattherd_scheduler.api.jobs import ENDED, JobError, JobMail
from wattherd_scheduler.util.worker import Worker

INTERVAL_SECONDS = 2.0
RETRY_SECONDS = 60.0
_NEWS = {"BEGIN": "has begun", "REQUEUE": "starts again", "TIME_LIMIT": "has reached its time limit"}
log = logging.getLogger(__name__)


class JobMailer(Worker):
    """Asks the engine for the mail that is due. What cannot be sent stays there, and is tried again."""

    def __init__(self, host: ControlClient) -> None:
        super().__init__("job mail", self._send_due, INTERVAL_SECONDS, retry=RETRY_SECONDS)
        self._host = host

    def _send_due(self) -> float | None:
        try:
            for mail in self._host.jobs.mail_due() if self._host.site.alerts.smtp_host else ():
                self._send(mail)
                self._host.jobs.mail_sent(mail.key)
        except (OSError, channels.SendError, JobError, UserError) as error:
            log.warning("Mail about a job could not be sent, and will be tried again: %s", one_line(str(error))[:200])
            return RETRY_SECONDS
        return None

    def _send(self, mail: JobMail) -> None:
        job = mail.job
        news = show.ending(job) if job.state in ENDED and mail.event == "END" else f"job {job.id} {_news(mail)}"
        try:
            channels.send_mail(self._host.site, [mail.to], f"{job.name[:40]}: {news}", show.details(job).splitlines())
        except smtplib.SMTPRecipientsRefused as error:
            if any(code < 500 for code, _ in error.recipients.values()):
                raise
            log.warning("The mail server refuses the address that job %s gave, so it gets no mail.", job.id)


def _news(mail: JobMail) -> str:
    return _NEWS.get(mail.event, "has ended, and was requeued")
