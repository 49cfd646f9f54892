"""Users, their credentials, and the limit on wrong passwords.

Only hashes are stored, so a copy of the database signs nobody in.
"""

import hashlib
import re
import secrets
import threading
import time
import unicodedata
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from werkzeug.security import check_password_hash, generate_password_hash

from wattherd.client.http import TOKEN_FILE
from wattherd.errors import UserError
from wattherd.web.database import ThreadedDatabase
from wattherd_scheduler.util.files import write_atomically

Role = Literal["viewer", "user", "manager"]
ROLES: tuple[Role, ...] = get_args(Role)
CredentialKind = Literal["token", "session", "link", "invitation"]
"""A link signs in at once. An invitation asks for a new password first, so a mail scanner cannot use it up."""

HOST_USER = "host"
"""The manager as whom commands on the host act, through the data folder's token."""
DAY = 86400
LIFETIMES: dict[CredentialKind, float | None] = {"token": None, "session": 30 * DAY, "link": DAY, "invitation": 7 * DAY}
MIN_PASSWORD_LENGTH, MAX_PASSWORD_LENGTH = 10, 200
MAX_TOKENS = 100
FAILURE_PERIOD_SECONDS = 300.0
MAX_FAILURES = {"pair": 5, "address": 30, "name": 30}
"""The wrong passwords allowed in a period. A guesser at one address is stopped before locking a name for everyone."""
MIGRATIONS = [
    """
CREATE TABLE users (name TEXT PRIMARY KEY, role TEXT NOT NULL, password TEXT);
CREATE TABLE credentials (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE, kind TEXT NOT NULL,
    user TEXT NOT NULL REFERENCES users ON DELETE CASCADE, label TEXT NOT NULL, created REAL NOT NULL, ends REAL
);
""",
    # Removals were not recorded before this, so the empty name stands for every name that was free until then.
    """
ALTER TABLE users ADD COLUMN top_tier INTEGER NOT NULL DEFAULT 0;
CREATE TABLE name_uses (name TEXT PRIMARY KEY, since REAL NOT NULL);
INSERT INTO name_uses SELECT '', CAST(strftime('%s') AS REAL) WHERE EXISTS (SELECT 1 FROM users);
CREATE TABLE requests (id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE, location TEXT NOT NULL);
CREATE TABLE drafts (user TEXT PRIMARY KEY REFERENCES users ON DELETE CASCADE, time REAL NOT NULL, text TEXT NOT NULL);
""",
]
_USERS = "SELECT name, role, password, coalesce(since, 0), top_tier FROM users LEFT JOIN name_uses USING (name)"


class User(NamedTuple):
    name: str
    role: Role
    has_password: bool = False
    since: float = 0.0
    """Jobs from before this time belong to an earlier user of the same name."""
    top_tier: bool = False
    """Whether a manager has let them give jobs the tier that is slowed last. Managers always may."""

    def may(self, role: Role) -> bool:
        """Return whether the user's role is this one or a higher one."""
        return ROLES.index(self.role) >= ROLES.index(role)


class Token(NamedTuple):
    id: int
    user: str
    label: str
    created: float


def _user(row: tuple[str, Role, str | None, float, int]) -> User:
    name, role, password, since, top_tier = row
    return User(name, role, bool(password), since, bool(top_tier))


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _normalized(password: str) -> str:
    """Return the password in a form that is the same from every keyboard."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace").decode()


class Accounts:
    """The store of users and credentials. Several threads and processes may use it at once."""

    def __init__(self, data: Path) -> None:
        self._token_path = data / TOKEN_FILE
        self.database = self._db = ThreadedDatabase(data / "accounts.db", MIGRATIONS)

    def users(self) -> list[User]:
        rows = self._db.read(f"{_USERS} WHERE name != ? ORDER BY name", HOST_USER)
        return list(map(_user, rows))

    def user(self, name: str) -> User:
        for user in self.users():
            if user.name == name:
                return user
        raise UserError(f"There is no user called {name[:40]!r}.")

    def first_manager(self) -> User:
        """Return the first manager by name. Where there is none, add one called "manager"."""
        return next((user for user in self.users() if user.role == "manager"), None) or self.add("manager", "manager")

    def add(self, name: str, role: Role) -> User:
        name = name.strip().lower()
        if not re.fullmatch(r"[a-z_][a-z0-9_.-]{0,31}", name):
            raise UserError("A user name starts with a letter and has up to 32 letters, digits, dots and dashes.")
        with self._db.write() as db:
            if name == HOST_USER or db.execute("SELECT 1 FROM users WHERE name = ?", (name,)).fetchone():
                raise UserError(f"The name {name} is taken; choose another.")
            db.execute("INSERT INTO users (name, role) VALUES (?, ?)", (name, role))
            db.execute("UPDATE name_uses SET since = ? WHERE name = ?", (time.time(), name))
            db.execute("INSERT OR IGNORE INTO name_uses SELECT ?, since FROM name_uses WHERE name = ''", (name,))
        return self.user(name)

    def set_role(self, name: str, role: Role) -> None:
        with self._db.write() as db:
            self._check_a_manager_stays(name, role)
            db.execute("UPDATE users SET role = ? WHERE name = ?", (role, name))

    def set_top_tier(self, name: str, is_allowed: bool) -> None:
        with self._db.write() as db:
            db.execute("UPDATE users SET top_tier = ? WHERE name = ?", (is_allowed, self.user(name).name))

    def remove(self, name: str) -> None:
        """Remove the user with all their credentials. Whoever gets the name next does not get their jobs."""
        with self._db.write() as db:
            self._check_a_manager_stays(name, None)
            db.execute("DELETE FROM users WHERE name = ?", (name,))
            db.execute("REPLACE INTO name_uses VALUES (?, ?)", (name, time.time()))

    def _check_a_manager_stays(self, name: str, new_role: Role | None) -> None:
        managers = [user for user in self.users() if user.role == "manager"]
        if managers == [self.user(name)] and new_role != "manager":
            raise UserError(f"{name} is the only manager; make someone else a manager first.")

    def set_password(self, name: str, password: str | None) -> None:
        """Set or clear the password. Every browser of theirs is signed out, and every link of theirs ends."""
        if password is not None and not MIN_PASSWORD_LENGTH <= len(password) <= MAX_PASSWORD_LENGTH:
            lengths = f"{MIN_PASSWORD_LENGTH} to {MAX_PASSWORD_LENGTH}"
            raise UserError(f"A password has {lengths} characters; a few words make a good one.")
        hashed = password and generate_password_hash(_normalized(password))
        with self._db.write() as db:
            db.execute("UPDATE users SET password = ? WHERE name = ?", (hashed, name))
            db.execute("DELETE FROM credentials WHERE user = ? AND kind != 'token'", (name,))

    def check_password(self, name: str, password: str) -> bool:
        """Return whether the password is right. It takes as long for a name that does not exist."""
        rows = self._db.read("SELECT password FROM users WHERE name = ? AND password IS NOT NULL", name)
        if not rows:
            generate_password_hash(_normalized(password))
        return bool(rows) and check_password_hash(rows[0]["password"], _normalized(password))

    def password_stamp(self, name: str) -> str:
        """Return a value that changes whenever the user's password is set."""
        return _digest(
            "".join(row[0] or "" for row in self._db.read("SELECT password FROM users WHERE name = ?", name))
        )

    def reset_password(self, name: str) -> str:
        """End the password and every credential, tokens included, and return an invitation to choose a new one."""
        with self._db.write() as db:
            db.execute("UPDATE users SET password = NULL WHERE name = ?", (self.user(name).name,))
            db.execute("DELETE FROM credentials WHERE user = ?", (name,))
        return self.issue(name, "invitation")

    def issue(self, name: str, kind: CredentialKind, label: str = "") -> str:
        """Return a new secret for the user. Only its hash is kept, so it cannot be shown again."""
        if len(label) > 80 or not label.isprintable():
            raise UserError("A token's label is one line of up to 80 characters.")
        if kind == "token" and len(self.tokens(name)) >= MAX_TOKENS:
            raise UserError(f"{name} has {MAX_TOKENS} tokens, which is the limit; revoke one first.")
        secret, now, life = "wh_" + secrets.token_urlsafe(32), time.time(), LIFETIMES[kind]
        with self._db.write() as db:
            db.execute("DELETE FROM credentials WHERE ends < ?", (now,))
            db.execute(
                "INSERT INTO credentials (digest, kind, user, label, created, ends) VALUES (?, ?, ?, ?, ?, ?)",
                (_digest(secret), kind, name, label, now, None if life is None else now + life),
            )
        return secret

    def authenticate(self, secret: str, kind: CredentialKind) -> User | None:
        """Return the user whose secret this is, unless it has expired."""
        rows = self._db.read(
            f"{_USERS} JOIN credentials ON user = name WHERE digest = ? AND kind = ? AND (ends IS NULL OR ends > ?)",
            _digest(secret),
            kind,
            time.time(),
        )
        return next(map(_user, rows), None)

    def consume(self, secret: str, kind: CredentialKind) -> User | None:
        """End a credential and return its user. Of several callers at once, only one gets the user."""
        user = self.authenticate(secret, kind)
        with self._db.write() as db:
            ended = db.execute("DELETE FROM credentials WHERE digest = ? AND kind = ?", (_digest(secret), kind))
            return user if ended.rowcount else None

    def tokens(self, name: str | None = None) -> list[Token]:
        """Return one user's tokens, or everybody's."""
        query = "SELECT id, user, label, created FROM credentials WHERE kind = 'token' AND user = coalesce(?, user)"
        return [Token(*row) for row in self._db.read(f"{query} AND user != ? ORDER BY id", name, HOST_USER)]

    def revoke(self, number: int, name: str | None = None) -> Token:
        """End a token of this user's, or of anybody's."""
        for token in self.tokens(name):
            if token.id == number:
                with self._db.write() as db:
                    db.execute("DELETE FROM credentials WHERE id = ?", (number,))
                return token
        raise UserError(f"There is no token number {number}{f' that belongs to {name}' if name else ''}.")

    def ensure_host_token(self) -> str:
        """Return the token in the data folder. If the file is gone, end the old token and write a new one."""
        known = self._token_path.read_text(errors="replace").strip() if self._token_path.exists() else ""
        if self.authenticate(known, "token") == User(HOST_USER, "manager"):
            return known
        with self._db.write() as db:
            db.execute("DELETE FROM users WHERE name = ?", (HOST_USER,))
            db.execute("INSERT INTO users (name, role) VALUES (?, 'manager')", (HOST_USER,))
        token = self.issue(HOST_USER, "token")
        write_atomically(self._token_path, f"{token}\n".encode(), mode=0o600)
        return token


def link_url(base_url: str, secret: str, kind: CredentialKind = "link") -> str:
    return f"{base_url.rstrip('/')}/{'sign-in' if kind == 'link' else 'welcome'}/{secret}"


def sign_in_link(data: Path, base_url: str, always: bool = False) -> str | None:
    """Return a one-time link for the first manager, or None once a manager has a password, unless `always`."""
    accounts = Accounts(data)
    if not always and any(user.role == "manager" and user.has_password for user in accounts.users()):
        return None
    return link_url(base_url, accounts.issue(accounts.first_manager().name, "link"))


class _FailedLogin(NamedTuple):
    time: float
    address: str
    name: str


class LoginLimiter:
    """Slows down the guessing of passwords."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: list[_FailedLogin] = []

    def attempt(self, now: float, address: str, name: str) -> float:
        """Count an attempt as failed and return 0, or return the seconds that it must wait."""
        with self._lock:
            self._failures = [each for each in self._failures if each.time > now - FAILURE_PERIOD_SECONDS]
            failures = {
                "pair": [each for each in self._failures if each.address == address and each.name == name],
                "address": [each for each in self._failures if each.address == address],
                "name": [each for each in self._failures if each.name == name],
            }
            oldest = [found[0].time for key, found in failures.items() if len(found) >= MAX_FAILURES[key]]
            if oldest:
                return max(oldest) + FAILURE_PERIOD_SECONDS - now
            self._failures.append(_FailedLogin(now, address, name))
            return 0.0

    def succeeded(self, address: str, name: str) -> None:
        """Forget the failures of this name at this address."""
        with self._lock:
            self._failures = [each for each in self._failures if (each.address, each.name) != (address, name)]
