"""One SSH connection that runs one command. Errors are OSErrors whose words follow the node's name."""

import contextlib
import logging
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import paramiko
from paramiko.pkey import UnknownKeyType

from wattherd_scheduler.ssh.known_hosts import host_label, known_keys
from wattherd_scheduler.util.text import one_line

CONNECT_SECONDS = 4.0
LOGIN_SECONDS = 20.0
KEEP_ALIVE_SECONDS = 5
DEAD_SECONDS = 20
"""A connection ends when what was sent, a keep-alive included, has gone this long without acknowledgement."""
KEPT_BYTES = 4096

QUIET = "wattherd.paramiko"  # paramiko logs a traceback for every node that goes off
logging.getLogger(QUIET).setLevel(logging.CRITICAL)


class Unreachable(OSError):
    """No SSH server answered."""


class LoginRefused(PermissionError):
    """The server took neither a key nor the password."""


@dataclass(frozen=True)
class Login:
    """Where and as whom to log in."""

    address: str
    port: int = 22
    user: str = "root"
    key: Path | None = None
    """With None, ssh-agent and the usual keys in ~/.ssh are tried."""
    known_hosts: Path | None = None
    password: str | None = field(default=None, repr=False)
    """Tried after the keys. Only a person who sets a node up gives one."""

    @property
    def host_files(self) -> list[Path]:
        usual = [Path("~/.ssh/known_hosts").expanduser(), Path("/etc/ssh/ssh_known_hosts")]
        return [self.known_hosts] if self.known_hosts else usual


class SshSession:
    """A blocking stream to one remote command. One thread may read, another write, and a third close it."""

    def __init__(self, login: Login, command: str) -> None:
        self._client = paramiko.SSHClient()
        self._client.set_log_channel(QUIET)
        self._socket = _connect(login)
        self._errors = b""
        self._unread = b""
        try:
            with self.deadline(LOGIN_SECONDS, "finish logging in"):
                self._channel = self._start(login, command)
        except BaseException:
            self.close()
            raise
        self._drain = threading.Thread(target=self._keep_errors, name=f"ssh {login.address}", daemon=True)
        self._drain.start()

    def recv(self, size: int, /) -> bytes:
        if not self._unread:
            return self._channel.recv(size)
        data, self._unread = self._unread[:size], self._unread[size:]
        return data

    def sendall(self, data: bytes, /) -> None:
        try:
            for start in range(0, len(data), 1 << 16):  # paramiko copies what is left after every packet
                self._channel.sendall(data[start : start + (1 << 16)])
        except (EOFError, paramiko.SSHException) as error:
            raise ConnectionError("broke off the SSH connection") from error

    def shutdown(self, how: int, /) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(how)

    def close(self) -> None:
        self.shutdown(socket.SHUT_RDWR)
        self._client.close()
        self._socket.close()

    def read_after(self, mark: bytes) -> bytes | None:
        """Return the rest of the next line that holds `mark`, or None if the output ends first."""
        seen, self._unread = self._unread, b""
        while True:
            _, found, rest = seen.partition(mark)
            line, ended, self._unread = rest.partition(b"\n")
            if ended:
                return line
            if len(rest) > 1_000_000 or not (more := self._channel.recv(1 << 16)):
                return None
            seen = (found + rest if found else seen[-len(mark) :]) + more

    def ending(self) -> tuple[int | None, str]:
        """Return the exit status, or None if the connection was cut, and the last line of errors."""
        self._channel.status_event.wait(2)
        self._drain.join(2)
        last = self._errors.decode(errors="replace").strip().rpartition("\n")[2][-300:]
        status = self._channel.exit_status
        return None if status < 0 else status, printable(last)

    @contextlib.contextmanager
    def deadline(self, seconds: float, what: str) -> Iterator[None]:
        """Cut the connection if the block takes longer. Some of paramiko's waits have no time-out of their own."""
        late = threading.Event()

        def cut() -> None:
            late.set()
            self.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.daemon = True
        timer.start()
        try:
            yield
        except OSError:
            if not late.is_set():
                raise
        finally:
            timer.cancel()
        if late.is_set():
            raise TimeoutError(f"did not {what} within {seconds:g} s")

    def _start(self, login: Login, command: str) -> paramiko.Channel:
        self._client.set_missing_host_key_policy(check := _HostKeyCheck(login))
        try:
            self._client.connect(
                login.address,
                login.port,
                login.user,
                login.password,
                pkey=private_key(login.key) if login.key else None,
                allow_agent=login.key is None,
                look_for_keys=login.key is None,
                sock=self._socket,
                banner_timeout=LOGIN_SECONDS,
                transport_factory=check.transport,
            )
            transport = self._client.get_transport()
            assert transport is not None
            transport.set_keepalive(KEEP_ALIVE_SECONDS)
            channel = transport.open_session(timeout=LOGIN_SECONDS)
            channel.exec_command(command)
        except (paramiko.SSHException, EOFError) as error:
            if isinstance(error, paramiko.AuthenticationException) or self._awaits_login():
                key = f"the key {login.key}" if login.key else "any key of ssh-agent or ~/.ssh"
                key += "" if login.password is None else ", or with the password"
                cure = f"add the public key to {login.user}'s authorized_keys there, or set ssh_key and ssh_user"
                raise LoginRefused(f"does not let {login.user} in with {key}; {cure}") from None
            raise ConnectionError(f"broke off the SSH connection ({error or 'no cause given'})") from None
        return channel

    def _awaits_login(self) -> bool:
        """Say whether all went well up to the login. With no key to try, paramiko raises only its general error."""
        transport = self._client.get_transport()
        if transport is None or not transport.is_active():
            return False
        return transport.session_id is not None and not transport.is_authenticated()

    def _keep_errors(self) -> None:
        """Keep reading the errors, which would otherwise fill the window and stall the command."""
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            while data := self._channel.recv_stderr(1 << 16):
                self._errors = (self._errors + data)[-KEPT_BYTES:]


class _HostKeyCheck(paramiko.MissingHostKeyPolicy):
    """Checks the host key against known_hosts. The client is given no keys, so it brings every one here."""

    def __init__(self, login: Login) -> None:
        self._login = login
        self._label = host_label(login.address, login.port)
        self.known = known_keys(login.host_files, self._label)

    def transport(self, sock: Any, *more: Any, **options: Any) -> paramiko.Transport:
        """Return a transport that asks first for the kinds of key that are known."""
        transport = paramiko.Transport(sock, *more, **options)
        transport.set_log_channel(QUIET)
        kinds = {key.get_name() for key in self.known}
        offer = transport.get_security_options()
        offer.key_types = sorted(offer.key_types, key=lambda k: ("ssh-rsa" if k[:4] == "rsa-" else k) not in kinds)
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key in self.known:
            return
        login, file = self._login, self._login.host_files[0]
        if self.known:
            cure = f"if it was reinstalled, run ssh-keygen -f {file} -R '{self._label}' and add the new key"
            raise PermissionError(f"shows a host key ({key.fingerprint}) that differs from the known one; {cure}")
        port = f" -p {login.port}" if login.port != 22 else ""
        cure = f"if it is the node's, add it with ssh-keyscan{port} {login.address} >> {file}"
        raise PermissionError(f"shows a host key ({key.fingerprint}) that is not in known_hosts; {cure}")


class Greeting(NamedTuple):
    """What a server shows before anyone logs in."""

    address: str
    own_address: str
    """This machine's address on the way there."""
    host_key: paramiko.PKey
    is_known: bool


def greet(login: Login) -> Greeting:
    """Fetch the server's host key, without logging in. One that differs from a known key raises PermissionError."""
    check = _HostKeyCheck(login)
    with _connect(login) as connection, check.transport(connection) as transport:
        try:
            transport.start_client(timeout=LOGIN_SECONDS)
            key = transport.get_remote_server_key()
            ends = connection.getpeername()[0], connection.getsockname()[0]
        except (paramiko.SSHException, EOFError):
            raise ConnectionError(f"does not speak SSH at {login.address} port {login.port}") from None
    if check.known:
        check.missing_host_key(paramiko.SSHClient(), login.address, key)
    return Greeting(*ends, key, bool(check.known))


def printable(text: str) -> str:
    """Return another program's words, made safe for a terminal."""
    return one_line(text[:1000])


def private_key(path: Path) -> paramiko.PKey:
    try:
        return paramiko.PKey.from_path(path)
    except OSError as error:
        cause = f"cannot be read ({error.strerror}); correct ssh_key"
    except (TypeError, paramiko.PasswordRequiredException):
        cause = "has a passphrase; load it into ssh-agent and leave ssh_key out, or use a key without one"
    except (ValueError, paramiko.SSHException, UnknownKeyType):
        cause = "is not a private key; name the file without .pub"
    raise PermissionError(f"has the ssh_key {path}, which {cause}")


def _connect(login: Login) -> socket.socket:
    try:
        connection = socket.create_connection((login.address, login.port), CONNECT_SECONDS)
    except (socket.gaierror, UnicodeError):
        raise OSError(f"has the address {login.address}, which is not a known name; set address in [[nodes]]") from None
    except OSError as error:
        cause = (error.strerror or "timed out").lower()
        raise Unreachable(f"does not answer at {login.address} port {login.port} ({cause})") from None
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_USER_TIMEOUT"):
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, DEAD_SECONDS * 1000)
    return connection
