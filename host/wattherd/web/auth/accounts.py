"""People and their credentials. Only hashes are stored, so a copy of the database signs nobody in."""

import hashlib
import re
import secrets
import threading
import time
import unicodedata
from collections import deque
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from werkzeug.security import check_password_hash, generate_password_hash

from wattherd.client.http import TOKEN_FILE
from wattherd.common.files import replace_file
from wattherd.errors import UserError
from wattherd.web.auth.database import Database

Role = Literal["viewer", "user", "manager"]
ROLES: tuple[Role, ...] = get_args(Role)
CredentialKind = Literal["token", "session", "link", "invitation"]
"""A link signs in at once. An invitation asks for a new password first, so a mail scanner cannot use it up."""

HOST = "host"
"""The manager as whom commands on the host act, through the data folder's token."""
DAY = 86400
LIFE: dict[CredentialKind, float | None] = {"token": None, "session": 30 * DAY, "link": DAY, "invitation": 7 * DAY}
MIN_PASSWORD, MAX_PASSWORD = 10, 200
MAX_TOKENS = 100
SCHEMA = """
CREATE TABLE users (name TEXT PRIMARY KEY, role TEXT NOT NULL, password TEXT);
CREATE TABLE credentials (
    id INTEGER PRIMARY KEY AUTOINCREMENT, digest TEXT NOT NULL UNIQUE, kind TEXT NOT NULL,
    user TEXT NOT NULL REFERENCES users ON DELETE CASCADE, label TEXT NOT NULL, created REAL NOT NULL, ends REAL
);
"""


class User(NamedTuple):
    name: str
    role: Role
    has_password: bool = False

    def may(self, role: Role) -> bool:
        """Whether their role is this one or a higher one."""
        return ROLES.index(self.role) >= ROLES.index(role)


class Token(NamedTuple):
    id: int
    user: str
    label: str
    created: float


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _typed(password: str) -> str:
    """The same text from every keyboard."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace").decode()


class Accounts:
    """Safe to use from several threads and processes at once."""

    def __init__(self, data: Path) -> None:
        self._token_path = data / TOKEN_FILE
        self._db = Database(data / "accounts.db", SCHEMA)

    def users(self) -> list[User]:
        rows = self._db.read("SELECT name, role, password FROM users WHERE name != ? ORDER BY name", HOST)
        return [User(name, role, bool(password)) for name, role, password in rows]

    def user(self, name: str) -> User:
        for user in self.users():
            if user.name == name:
                return user
        raise UserError(f"There is no user called {name[:40]!r}.")

    def first_manager(self) -> User:
        """Where there is none, one called "manager" is added."""
        return next((user for user in self.users() if user.role == "manager"), None) or self.add("manager", "manager")

    def add(self, name: str, role: Role) -> User:
        name = name.strip().lower()
        if not re.fullmatch(r"[a-z_][a-z0-9_.-]{0,31}", name):
            raise UserError("A user name starts with a letter and has up to 32 letters, digits, dots and dashes.")
        with self._db.write() as db:
            if name == HOST or db.execute("SELECT 1 FROM users WHERE name = ?", (name,)).fetchone():
                raise UserError(f"The name {name} is taken; choose another.")
            db.execute("INSERT INTO users VALUES (?, ?, NULL)", (name, role))
        return User(name, role)

    def change(self, name: str, role: Role | None) -> None:
        """Give the user another role, or with None remove them and all their credentials."""
        was = self.user(name).role
        with self._db.write() as db:
            others = db.execute("SELECT 1 FROM users WHERE role = 'manager' AND name NOT IN (?, ?)", (name, HOST))
            if was == "manager" and role != "manager" and not others.fetchone():
                raise UserError(f"{name} is the only manager; make someone else a manager first.")
            if role:
                db.execute("UPDATE users SET role = ? WHERE name = ?", (role, name))
            else:
                db.execute("DELETE FROM users WHERE name = ?", (name,))

    def set_password(self, name: str, password: str | None) -> None:
        """Set or clear the password. Every browser of theirs is signed out, and every link of theirs ends."""
        if password is not None and not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
            raise UserError(f"A password has {MIN_PASSWORD} to {MAX_PASSWORD} characters; a few words make a good one.")
        hashed = password and generate_password_hash(_typed(password))
        with self._db.write() as db:
            db.execute("UPDATE users SET password = ? WHERE name = ?", (hashed, name))
            db.execute("DELETE FROM credentials WHERE user = ? AND kind != 'token'", (name,))

    def check_password(self, name: str, password: str) -> bool:
        """Takes as long for a name that does not exist."""
        rows = self._db.read("SELECT password FROM users WHERE name = ? AND password IS NOT NULL", name)
        if not rows:
            generate_password_hash(_typed(password))
        return bool(rows) and check_password_hash(rows[0][0], _typed(password))

    def reset(self, name: str) -> str:
        """Clear the password, and return an invitation to choose a new one."""
        self.set_password(self.user(name).name, None)
        return self.issue(name, "invitation")

    def issue(self, name: str, kind: CredentialKind, label: str = "") -> str:
        """A new secret for the user. It cannot be had again."""
        if len(label) > 80 or not label.isprintable():
            raise UserError("A token's label is one line of up to 80 characters.")
        if kind == "token" and len(self.tokens(name)) >= MAX_TOKENS:
            raise UserError(f"{name} has {MAX_TOKENS} tokens, which is the limit; revoke one first.")
        secret, now, life = "wh_" + secrets.token_urlsafe(32), time.time(), LIFE[kind]
        with self._db.write() as db:
            db.execute("DELETE FROM credentials WHERE ends < ?", (now,))
            row = (_digest(secret), kind, name, label, now, life and now + life)
            db.execute("INSERT INTO credentials VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
        return secret

    def holder(self, secret: str, kind: CredentialKind) -> User | None:
        rows = self._db.read(
            "SELECT name, role, password FROM credentials JOIN users ON user = name"
            " WHERE digest = ? AND kind = ? AND (ends IS NULL OR ends > ?)",
            *(_digest(secret), kind, time.time()),
        )
        return next((User(name, role, bool(password)) for name, role, password in rows), None)

    def use_up(self, secret: str, kind: CredentialKind) -> User | None:
        """End a credential. Of several who try at once, one gets its holder."""
        user = self.holder(secret, kind)
        with self._db.write() as db:
            ended = db.execute("DELETE FROM credentials WHERE digest = ? AND kind = ?", (_digest(secret), kind))
            return user if ended.rowcount else None

    def tokens(self, name: str | None = None) -> list[Token]:
        """One user's, or everybody's."""
        query = "SELECT id, user, label, created FROM credentials WHERE kind = 'token' AND user = coalesce(?, user)"
        return [Token(*row) for row in self._db.read(f"{query} AND user != ? ORDER BY id", name, HOST)]

    def revoke(self, number: int, name: str | None = None) -> Token:
        """End a token of this user's, or of anybody's."""
        for token in self.tokens(name):
            if token.id == number:
                with self._db.write() as db:
                    db.execute("DELETE FROM credentials WHERE id = ?", (number,))
                return token
        raise UserError(f"There is no token number {number}{f' that belongs to {name}' if name else ''}.")

    def host_token(self) -> str:
        """The token in the data folder. If the file is gone, the old token ends and a new one is written."""
        known = self._token_path.read_text(errors="replace").strip() if self._token_path.exists() else ""
        if self.holder(known, "token") == User(HOST, "manager"):
            return known
        with self._db.write() as db:
            db.execute("DELETE FROM users WHERE name = ?", (HOST,))
            db.execute("INSERT INTO users VALUES (?, 'manager', NULL)", (HOST,))
        token = self.issue(HOST, "token")
        replace_file(self._token_path, f"{token}\n".encode(), private=True)
        return token


def link_url(base_url: str, secret: str, kind: CredentialKind = "link") -> str:
    return f"{base_url.rstrip('/')}/{'sign-in' if kind == 'link' else 'welcome'}/{secret}"


def sign_in_link(data: Path, base_url: str, always: bool = False) -> str | None:
    """A one-time link for the first manager, or None once a manager has a password, unless `always`."""
    accounts = Accounts(data)
    if not always and any(user.role == "manager" and user.has_password for user in accounts.users()):
        return None
    return link_url(base_url, accounts.issue(accounts.first_manager().name, "link"))


FAILURE_PERIOD_SECONDS = 300.0
MAX_FAILURES = {"pair": 5, "address": 30, "name": 30}
"""Failures in one period. A guesser at one address is stopped long before they can lock a name for everyone."""


class LoginLimiter:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tries: deque[tuple[float, str, str]] = deque()

    def attempt(self, now: float, address: str, name: str) -> float:
        """Count an attempt as failed and return 0, or return the seconds that it must wait."""
        with self._lock:
            while self._tries and self._tries[0][0] <= now - FAILURE_PERIOD_SECONDS:
                self._tries.popleft()
            times = {
                "pair": [t for t, a, n in self._tries if (a, n) == (address, name)],
                "address": [t for t, a, _ in self._tries if a == address],
                "name": [t for t, _, n in self._tries if n == name],
            }
            waits = [
                found[0] + FAILURE_PERIOD_SECONDS - now
                for key, found in times.items()
                if len(found) >= MAX_FAILURES[key]
            ]
            if not waits:
                self._tries.append((now, address, name))
            return max(waits, default=0.0)

    def succeeded(self, address: str, name: str) -> None:
        with self._lock:
            self._tries = deque(entry for entry in self._tries if entry[1:] != (address, name))
