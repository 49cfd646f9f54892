"""Chat services, as a server on loopback that refuses what each of them is reported to refuse."""

import io
import json
import logging
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

import pytest
import requests

from tests.alerts.test_alerts import SILENT, host_with, run
from tests.web.standin import SITE
from wattherd.site import SiteError, parse_site

SECRET = "hush" * 10
URLS = {
    "Teams": "https://lab.05.environment.api.powerplatform.com:443/powerautomate/automations/direct/workflows/"
    f"0123456789abcdef/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={SECRET}",
    "Discord": f"https://discord.com/api/webhooks/1234567890/{SECRET}",
    "Google Chat": f"https://chat.googleapis.com/v1/spaces/AAAA/messages?key=abc&token={SECRET}",
    "ntfy": f"https://ntfy.sh/{SECRET}",
}


def teams(message):
    """It answers 202 to anything, and shows only an Adaptive Card."""
    cards = [each for each in message.get("attachments", ()) if each["contentType"].endswith("card.adaptive")]
    return 202, "\n".join(block.get("text", "") for card in cards for block in card["content"]["body"])


def discord(message):
    text = message.get("content", "")
    return (204, text) if 0 < len(text) <= 2000 else (400, "")


def google_chat(message):
    is_known = message.keys() <= {"text", "thread", "cardsV2"}
    return (200, message["text"]) if is_known and len(message["text"]) <= 4096 else (400, "")


def ntfy(message):
    fits = message.get("topic") == SECRET and len(message["message"].encode()) <= 4096
    return (200, f"{message['title']}\n{message['message']}") if fits else (400, "")


SERVICES = dict(zip(URLS, (teams, discord, google_chat, ntfy), strict=True))


@pytest.fixture
def chat(monkeypatch):
    """Whatever its address, every request goes to this server."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            name = next(name for name, url in URLS.items() if urlsplit(url).hostname == self.path[1:])
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, text = (404, "") if name in server.deleted else SERVICES[name](message)
            server.shown[name] += [text] if text else []
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    def send_here(adapter, request, **options):
        request.url = f"http://127.0.0.1:{server.server_port}/{urlsplit(request.url).hostname}"
        return send(adapter, request, **options | {"proxies": {}})

    send = requests.adapters.HTTPAdapter.send
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send_here)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.shown, server.deleted = {name: [] for name in URLS}, set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def log(monkeypatch):
    """What the host's log would get. `caplog` also takes what does not reach that."""
    monkeypatch.setattr(logging.root, "handlers", [logging.StreamHandler(text := io.StringIO())])
    return text


@pytest.fixture
def site(chat, tmp_path, monkeypatch):
    monkeypatch.setenv("NTFY", URLS["ntfy"] + "\n")
    written = ", ".join(f'"{name}" = "{url}"' for name, url in URLS.items() if name != "ntfy")
    return host_with(tmp_path, f'chat_urls = {{ {written} }}\nchat_urls_env = {{ ntfy = "NTFY" }}')


def test_each_service_shows_the_alarm_and_one_that_fails_repeats_nothing_in_the_others(chat, site, log):
    chat.deleted = {"Discord", "ntfy"}
    run(*site, 10, SILENT)
    assert [each.error for each in site[1].channels()] == [
        *("", "Discord answered with error 404", "", "ntfy answered with error 404")
    ]
    chat.deleted = set()
    run(*site, 30, SILENT)
    for name, [text] in chat.shown.items():
        assert "Materials lab" in text, name
        assert "Needs attention: Meter mains is silent" in text, name
    assert "hush" not in log.getvalue()


@pytest.mark.parametrize(("alarms", "length"), [(1000, 1), (1, 5000)])
def test_a_flood_fits_each_service_and_calls_nobody(chat, site, alarms, length):
    run(*site, 5, {f"job:{n}": "@everyone <users/all> " + "é*_" * length for n in range(alarms)})
    for name, [text] in chat.shown.items():
        assert ("@everyone" in text, "<users/all>" in text) == (False, False), name
        assert alarms == 1 or f"and {alarms - text.count('Needs attention')} others" in text, name


def test_an_address_of_no_service_is_told_without_being_repeated(chat, tmp_path, log):
    _, notifier = host_with(tmp_path, 'chat_urls = { room = "https://127.0.0.1/hush" }')
    [channel] = notifier.send_test("ann")
    assert "no service that Apprise knows" in channel.error
    assert "hush" not in channel.error + log.getvalue()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('chat_urls = { webhook = "ntfy://a/b" }', "name of another channel"),
        ('chat_urls = { a = "ntfy://a/b" }\nchat_urls_env = { a = "A" }', "name of another channel"),
        ('chat_urls = { a = "hush" }', "whole address"),
        ('chat_urls_env = { a = "ntfy://a/hush" }', "environment variable"),
    ],
)
def test_a_wrong_table_is_refused(keys, said):
    with pytest.raises(SiteError, match=said) as caught:
        parse_site(f"{SITE}\n[alerts]\n{keys}\n")
    assert "hush" not in str(caught.value)
