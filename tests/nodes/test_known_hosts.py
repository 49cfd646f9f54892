import paramiko
import pytest

from wattherd_scheduler.ssh.known_hosts import host_label, known_keys

KEY = paramiko.ECDSAKey.generate()
TEXT = f"{KEY.get_name()} {KEY.get_base64()}"
CLUTTER = f"# a comment\n\n@cert-authority * {TEXT}\npc1 ssh-ed25519 !!!\npc1 sk-future AAAA\n|1|x|y {TEXT}\npc1\n"


@pytest.mark.parametrize(
    ("text", "port", "known"),
    [
        (f"pc1 {TEXT}", 22, True),
        (f"10.0.0.1,PC1\t{TEXT} root@pc1\r\n", 22, True),
        (f"{paramiko.HostKeys.hash_host('pc1')} {TEXT}", 22, True),
        (f"[pc1]:2222 {TEXT}", 2222, True),
        (f"pc? {TEXT}", 22, True),
        (f"{CLUTTER}pc1 {TEXT}", 22, True),
        (CLUTTER, 22, False),
        (f"pc1 {TEXT}", 2222, False),
        (f"pc10 {TEXT}", 22, False),
        (f"pc*,!pc1 {TEXT}", 22, False),
        (f"#old,pc1 {TEXT}", 22, False),
        (f"pc1 {TEXT}\n@revoked * {TEXT}", 22, False),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_read_as_openssh_reads_it(tmp_path, text, port, known, encoding):
    (tmp_path / "hosts").write_text(text, encoding=encoding)
    assert known_keys([tmp_path / "missing", tmp_path / "hosts"], host_label("pc1", port)) == [KEY] * known


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_comment_in_any_encoding_hides_no_key(tmp_path, encoding):
    (tmp_path / "hosts").write_text(f"# Büro\n{CLUTTER * 200}pc1 {TEXT} René\n", encoding=encoding)
    assert known_keys([tmp_path / "hosts"], "pc1") == [KEY]
