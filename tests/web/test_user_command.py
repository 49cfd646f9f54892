import json
from urllib.parse import urlsplit

from click.testing import CliRunner

from tests.helpers import wattherd
from wattherd.cli.user import user
from wattherd.store.recorder import Recorder


def test_users_links_and_tokens_from_the_terminal(web):
    def run(*arguments):
        result = CliRunner().invoke(user, [*arguments, "--data", str(web.host.data), "--json"], catch_exceptions=False)
        return json.loads(result.stdout)

    def opened(reply):
        return web.stranger().get(urlsplit(reply["link"]).path, follow_redirects=True).text

    assert "Welcome, ada" in opened(run("add", "ada"))
    assert "Welcome, ada" in opened(run("reset", "ada"))
    assert "Materials lab" in opened(run("link"))
    run("role", "ada", "viewer")
    headers = {"Authorization": "Bearer " + run("token", "ada", "--label", "metrics")["token"]}
    assert web.stranger().get("/api/me", headers=headers).json["role"] == "viewer"
    run("revoke", str(run("list")[0]["tokens"][0]["id"]))
    assert web.stranger().get("/api/me", headers=headers).status_code == 401
    run("remove", "ada")
    assert [each["name"] for each in run("list")] == ["manager"]


def test_a_wrong_folder_is_named_and_not_made(tmp_path):
    done = wattherd("user", "link", "--data", tmp_path / "typo")
    assert (done.returncode, "is not a host's data folder" in done.stderr) == (2, True)
    assert not (tmp_path / "typo").exists()


def test_each_command_that_changes_something_is_in_the_audit_log(web):
    Recorder(web.host.data).close()
    for command in ("add ada", "role ada viewer", "token ada --label x", "reset ada", "remove ada"):
        CliRunner().invoke(user, [*command.split(), "--data", str(web.host.data)], catch_exceptions=False)
    assert [note.what.removesuffix(", with wattherd user") for note in reversed(web.host.history.audit())] == [
        "added ada as a user",
        "made ada a viewer",
        'made the token "x" for ada',
        "reset the password of ada",
        "removed the user ada",
    ]
