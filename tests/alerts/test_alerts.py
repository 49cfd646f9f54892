"""Alerts, against real HTTP and SMTP servers on loopback."""

import datetime
import email
import email.policy
import ipaddress
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.helpers import free_port, until
from tests.host import rig
from tests.web.standin import SITE, StandIn, Web
from wattherd.alerts import Notifier, channels
from wattherd.site import SiteError, parse_site

SILENT = {"meter:mains": "Meter mains is silent."}


@pytest.fixture
def hook(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if server.status == 200:
                server.got.append(json.loads(body) if body else self.path)
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        do_GET = do_POST

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.url = [], 200, f"http://127.0.0.1:{server.server_port}/hush"
        server.events = lambda: [(each["state"], each["key"]) for got in server.got for each in got["events"]]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def host_with(folder, alerts, site=SITE):
    host = StandIn(folder, f"{site}\n[alerts]\n{alerts}\n")
    return host, Notifier(host, host.data)


def run(host, notifier, seconds, alarms):
    host.alarms = alarms
    for _ in range(0, seconds, 5):
        notifier.turn(host.time)
        host.time += 5


def test_once_when_it_begins_and_once_when_it_clears_however_it_flaps(tmp_path, hook):
    host, notifier = host_with(tmp_path, f'webhook_url = "{hook.url}"')
    for n in range(5):
        run(host, notifier, 20, {"meter:mains": f"silent for {n} min"})
        run(host, notifier, 20, {})
    assert hook.events() == [("raised", "meter:mains")]
    run(host, notifier, 200, {})
    run(host, notifier, 5, SILENT)
    assert [state for state, _ in hook.events()] == ["raised", "cleared", "raised"]
    first, cleared, second = (got["events"][0]["incident"] for got in hook.got)
    assert first == cleared != second
    assert hook.got[0]["text"] == "Materials lab\nNeeds attention: silent for 0 min (since 04 Mar 13:00 CET)"
    assert hook.got[1]["text"].endswith("(after 3 min)")


def test_a_restart_neither_repeats_nor_forgets(tmp_path, hook):
    host, notifier = host_with(tmp_path, f'webhook_url = "{hook.url}"')
    run(host, notifier, 10, SILENT)
    notifier = Notifier(host, host.data)
    run(host, notifier, 30, {})
    run(host, notifier, 100, SILENT)
    run(host, Notifier(host, host.data), 100, {})
    assert hook.events() == [("raised", "meter:mains"), ("cleared", "meter:mains")]


@pytest.mark.parametrize("status", [500, 302])
def test_what_could_not_be_sent_is_shown_kept_and_sent_later(tmp_path, hook, status, caplog):
    host, notifier = host_with(tmp_path, f'webhook_url = "{hook.url}"')
    hook.status = status
    run(host, notifier, 10, SILENT)
    run(host, notifier, 100, {})
    assert notifier.channels() == [("webhook", None, f"its server answered with HTTP {status}", 2)]
    assert "hush" not in caplog.text
    hook.status = 200
    run(host, Notifier(host, host.data), 100, {})
    assert hook.events() == [("raised", "meter:mains"), ("cleared", "meter:mains")]


def test_many_alarms_at_once_are_one_message(tmp_path, hook):
    host, notifier = host_with(tmp_path, f'webhook_url = "{hook.url}"')
    run(host, notifier, 20, {f"node:pc{n}": "<!channel> does not wake" for n in range(1000)})
    (message,) = hook.got
    assert (len(message["events"]), message["text"].splitlines()[-1]) == (1000, "and 950 others")
    assert "<" not in message["text"]


def test_the_heartbeat_stops_when_control_does(tmp_path, hook, monkeypatch):
    monkeypatch.setenv("BEAT", hook.url)
    host, notifier = host_with(tmp_path, f'heartbeat_url_env = "BEAT"\nwebhook_url = "{hook.url}"')
    run(host, notifier, 180, {})
    assert hook.got == ["/hush"] * 3
    hook.got.clear()
    host.turning = False
    run(host, notifier, 180, {})
    assert hook.events() == [("raised", "control")]


@pytest.mark.parametrize("stored", ["{", '{"version": 2}', "[]"])
def test_a_damaged_or_newer_ledger_is_reported_and_left_alone(tmp_path, hook, stored, caplog):
    host, _ = host_with(tmp_path, f'webhook_url = "{hook.url}"')
    (host.data / "alerts.json").write_text(stored)
    run(host, Notifier(host, host.data), 20, SILENT)
    assert ((host.data / "alerts.json").read_text(), len(hook.got)) == (stored, 1)
    assert "alerts.json" in caplog.text


def certificate(path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    day, now = datetime.timedelta(days=1), datetime.datetime.now(datetime.UTC)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context


@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
@pytest.mark.parametrize(("security", "option"), [("starttls", "tls_context"), ("tls", "ssl_context")])
def test_mail_goes_encrypted_to_a_trusted_server_only(tmp_path, monkeypatch, security, option):
    got, port = [], free_port()

    class Mailbox:
        async def handle_DATA(self, _server, _session, envelope):
            got.append(envelope)
            return "250 OK"

    server = Controller(
        Mailbox(),
        "127.0.0.1",
        port,
        ready_timeout=60,
        server_hostname="test",
        auth_required=True,
        auth_require_tls=security == "starttls",
        authenticator=lambda *given: AuthResult(success=tuple(given[-1]) == (b"lab", b"hush")),
        **{option: certificate(tmp_path / "server.pem")},
    )
    keys = f'email_to = ["a@example.org", "b@example.org"]\nsmtp_host = "127.0.0.1"\nsmtp_port = {port}\n'
    keys += f'smtp_security = "{security}"\nsmtp_user = "lab"\nsmtp_password_env = "MAIL"'
    host, notifier = host_with(tmp_path, keys, SITE.replace("Materials lab", r"Étage\r\nBcc: c@example.org"))
    monkeypatch.setenv("MAIL", "hush")
    server.start()
    try:
        run(host, notifier, 5, SILENT)
        assert (got, "certificate is not trusted" in notifier.channels()[0].error) == ([], True)
        other = {"tls": "starttls", "starttls": "tls"}[security]
        mistaken = parse_site(host.path.read_text().replace(f'"{security}"', f'"{other}"'))
        with monkeypatch.context() as patch:
            if other == "starttls":  # each end waits for the other to speak first
                patch.setattr(channels, "TIMEOUT_SECONDS", 0.1)
            with pytest.raises(channels.SendError, match=f'does not answer to "{other}"; smtp_security'):
                channels.send_mail(mistaken, ["a@example.org"], "", [])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.pem"))
        run(host, notifier, 30, SILENT)
    finally:
        server.stop()
    (envelope,) = got
    message = email.message_from_bytes(envelope.content, policy=email.policy.default)
    assert (envelope.rcpt_tos, message["Bcc"]) == (["a@example.org", "b@example.org"], None)
    assert message["Subject"].startswith("[Étage  Bcc: c@example.org] Needs attention: Meter mains is silent.")


def test_a_manager_can_send_a_test(tmp_path, hook):
    web = Web(tmp_path, f'{SITE}[alerts]\nwebhook_url = "{hook.url}"\nheartbeat_url_env = "NOT_SET"\n')
    page = web.as_("manager").post("/devices/test-alert").text
    assert hook.events() == [("test", "test")]
    assert "The webhook was sent." in page
    assert "the environment variable NOT_SET is not set" in page
    assert "hush" not in page


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('webhook_url = "file:///etc/hostname"', "whole address"),
        ('webhook_url = "https://me:hush@example.org"', "no login"),
        ('email_to = "a@example.org"', "needs a mail server"),
        ('email_to = "a@example.org, b@example.org"\nsmtp_host = "mail"', "several in a list"),
        ('email_to = "a@example.org"\nsmtp_host = "mail:25"', "port goes in smtp_port"),
        ('smtp_user = "a"\nsmtp_password_env = "B"\nsmtp_security = "none"', "in the clear"),
    ],
)
def test_bad_settings_name_the_cure(keys, cause):
    with pytest.raises(SiteError, match=cause):
        parse_site(f"{SITE}[alerts]\n{keys}")


def test_a_real_host_tells_of_a_silent_meter(tmp_path, hook):
    # A meter of unknown pace may be silent for minutes before that is an alarm.
    site = rig.SITE.replace("[[meters]]", "[[meters]]\nrefresh_seconds = 1")
    with rig.Rig(tmp_path, f'{site}[alerts]\nwebhook_url = "{hook.url}"\nclear_seconds = 0\n') as host:
        host.meter.watts = None
        until(lambda: ("raised", "meter:office") in hook.events(), "the alert")
        host.meter.watts = 100
        until(lambda: hook.events()[-1] == ("cleared", "meter:office"), "the all-clear")


def test_a_channels_state_follows_a_test_and_a_good_one_sends_what_waits(tmp_path, hook):
    host, notifier = host_with(tmp_path, f'webhook_url = "{hook.url}"')
    assert notifier.send_test("ada") == notifier.channels() == [("webhook", host.time, "", 0)]
    hook.status = 500
    notifier.send_test("ada")
    assert notifier.channels()[0].error == "its server answered with HTTP 500"
    run(host, notifier, 100, SILENT)
    hook.status = 200
    notifier.send_test("ada")
    notifier.turn(host.time - 5)
    assert notifier.channels() == [("webhook", host.time, "", 0)]
    assert hook.events() == [("test", "test"), ("test", "test"), ("raised", "meter:mains")]


def test_a_cleared_alert_leaves_out_what_was_being_done_about_it(tmp_path, hook):
    host, notifier = host_with(tmp_path, f'webhook_url = "{hook.url}"')
    run(host, notifier, 10, {"meter:mains": "Meter mains is silent. Nothing starts and load is shed until it is back."})
    run(host, notifier, 100, {})
    assert hook.got[1]["text"] == "Materials lab\nCleared: Meter mains is silent (after 10 s)"


def test_a_refused_recipient_is_shown_and_the_others_get_the_mail_once(tmp_path):
    got, port = [], free_port()

    class Mailbox:
        async def handle_RCPT(self, _server, _session, envelope, address, _options):
            envelope.rcpt_tos += [address] if address == "a@example.org" else []
            return "250 OK" if address in envelope.rcpt_tos else "550 no such user"

        async def handle_DATA(self, _server, _session, envelope):
            got.append(envelope.rcpt_tos)
            return "250 OK"

    server = Controller(Mailbox(), "127.0.0.1", port, ready_timeout=60, server_hostname="test")
    keys = f'email_to = ["a@example.org", "left@example.org"]\nsmtp_host = "127.0.0.1"\nsmtp_port = {port}\n'
    host, notifier = host_with(tmp_path, keys + 'smtp_security = "none"')
    server.start()
    try:
        run(host, notifier, 60, SILENT)
    finally:
        server.stop()
    [channel] = notifier.channels()
    assert (got, channel.waiting) == ([["a@example.org"]], 0)
    assert channel.error == "the mail server refused left@example.org (550); correct email_to"
