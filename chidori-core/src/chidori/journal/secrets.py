"""Keeps credentials out of everything that Chidori writes.

There are three kinds.

- The values of secret-looking variables. Wherever one appears it becomes a placeholder, and the
  entry's ``secrets`` key says where, so that a resume can put today's value back.
- Credentials in a request's headers and URL. They are dropped, since the agent supplies them again.
- Credentials that a response hands out. The journal needs them; exports and events mask them.
"""

import base64
import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus

import orjson

from chidori.errors import ConfigError
from chidori.journal import Entry
from chidori.journal.walking import Path as JsonPath
from chidori.journal.walking import get_at, map_strings, set_at
from chidori.wire.values import canonical

MASK = "[redacted by chidori]"

_SECRET_VARIABLE = re.compile(r"(?i)(KEYS?|TOKEN|SECRET|PASSWORD|PASSWD|_PASS|CREDENTIALS?)$")
_SERVER_KEYS = "CHIDORI_API_KEY"
_URL_PASSWORD = re.compile(r"(?<=://)[^/?#@\s:]*:([^/?#\s]+)@")
_PLACEHOLDER = re.compile(rb"__redacted_\w+?__")
_SPELLINGS: dict[str, Callable[[str], str]] = {
    "": str,
    "url": lambda value: quote(value, safe=""),
    "form": quote_plus,
    "quoted": lambda value: orjson.dumps(value).decode()[1:-1],
}


def _is_long(value: str) -> bool:
    """A short or wordlike value, such as "postgres", would be found all over ordinary text."""
    return "".join(value.split()).isprintable() and (
        len(value) >= 12 or (len(value) >= 8 and not value.isalpha())
    )


def find_secrets(variables: Mapping[str, str | None], origin: str = "") -> dict[str, str]:
    """Return the secrets among *variables*, each under the name by which entries refer to it."""
    found = {}
    for name, value in variables.items():
        value = (value or "").strip()
        members = _server_keys(value) if name == _SERVER_KEYS else _secret_members(value)
        for inner, secret in members.items():
            found[f"{inner}#{name}@{origin}" if origin else f"{inner}#{name}"] = secret
        if "://" in value and (password := _URL_PASSWORD.search(value)):
            name, value = f"{name}#password", password[1]
        elif not _SECRET_VARIABLE.search(name):
            continue
        if _is_long(value):
            found[f"{name}@{origin}" if origin else name] = value
    return found


def _server_keys(value: str) -> dict[str, str]:
    """Each is named by its digest, so a client's withdrawn key never comes back as another's."""
    keys = filter(_is_long, map(str.strip, value.split(",")))
    return {f"API_KEY_{hashlib.sha256(key.encode()).hexdigest()[:8]}": key for key in keys}


def _secret_members(value: str) -> dict[str, str]:
    """Members are given to agents for their requests, so the rules for requests apply too."""
    members = _members(value)
    found = find_secrets(members)
    for name, member in members.items():
        rest = _URL_PASSWORD.sub("", member := member.strip())
        if (is_credential(name) or url_without_credentials(rest) != rest) and _is_long(member):
            found[name] = member
    return found


def _members(value: str) -> dict[str, str]:
    """A variable may hold a JSON object of further variables, as CHIDORI_AGENT_ENV does."""
    if value.startswith("{"):
        with contextlib.suppress(ValueError):
            return {name: each for name, each in orjson.loads(value).items() if type(each) is str}
    return {}


def _placeholder(name: str) -> str:
    return f"__redacted_{re.split('[#@]', name)[0]}__"


class Redactor:
    def __init__(self, secrets: Mapping[str, str], project: Path | None = None) -> None:
        self._project = project
        self._secrets: dict[str, str] = {}
        self._forms: list[tuple[str, str, str]] = []
        self._needles: list[bytes] = []
        self._files: dict[str, int | None] = {}
        self._learn(secrets)
        # As `load_dotenv` does, look in the folders above too.
        for depth in range(len(project.parents) + 1 if project else 0):
            self.learn_file("../" * depth + ".env")

    def is_stale(self) -> bool:
        return any(_changed_at(path) != then for path, then in self._files.items())

    def learn_file(self, name: str) -> None:
        """Learn the secrets in a project file, if it is a dotenv file."""
        base = name.rpartition("/")[2]
        if self._project and (base.startswith(".env") or base.endswith(".env")):
            path = f"{self._project}/{name}"
            earlier, self._files[path] = self._files.get(path), _changed_at(path)
            if earlier == self._files[path]:
                return
            with (
                contextlib.suppress(OSError, ValueError),
                open(self._project / name, encoding="utf-8-sig") as file,
            ):
                from dotenv import dotenv_values

                self._learn(find_secrets(dotenv_values(stream=file, interpolate=False), name))

    def _learn(self, secrets: Mapping[str, str]) -> None:
        for name, value in secrets.items():
            self._secrets[name] = value
            spelled = {spell(value): how for how, spell in reversed(_SPELLINGS.items())}
            self._forms += [(text, name, how) for text, how in spelled.items()]
        # The longest first, in case one secret contains another.
        self._forms.sort(key=lambda form: (-len(form[0]), form[1]))
        self._needles = [orjson.dumps(text)[1:-1] for text, _, _ in self._forms]
        if self._needles:
            self._needles.append(b'{"$bytes"')

    def may_be_in(self, serialised: bytes) -> bool:
        for needle in self._needles:  # noqa: SIM110 (any() is slower, and this sees every entry)
            if needle in serialised:
                return True
        return False

    def text(self, text: str) -> str:
        for secret, name, _ in self._forms:
            text = text.replace(secret, _placeholder(name))
        return text

    def redact(self, entry: Entry) -> Entry:
        """Return *entry* without secrets, and with references to where they stood."""
        references = []
        # Where two variables hold one value, a read refers to the one that was read.
        forms = sorted(self._forms, key=lambda form: form[1] != entry.get("name"))

        def hide(text: str, path: JsonPath) -> str:
            for secret, name, how in forms:
                if (hidden := _replace(text, path, secret, _placeholder(name))) != text:
                    references.append([list(path), name, how])
                    text = hidden
            return text

        clean: Entry = map_strings(self._expose_keys(entry), hide)
        return (
            {**clean, "secrets": [*entry.get("secrets", ()), *references]} if references else entry
        )

    def hide(self, value: Any) -> Any:
        """Return a packed value without secrets, for showing: nothing says where they were."""
        return (
            self.redact({"value": value})["value"] if self.may_be_in(orjson.dumps(value)) else value
        )

    def _expose_keys(self, value: Any) -> Any:
        """Write a dict that has a secret in a key as pairs, so that a path can reach the key."""
        if isinstance(value, list | tuple):
            return [self._expose_keys(item) for item in value]
        if not isinstance(value, dict):
            return value
        items = {key: self._expose_keys(item) for key, item in value.items()}
        if any(secret in key for key in value for secret, _, _ in self._forms):
            return {"$dict": [[key, item] for key, item in items.items()]}
        return items

    def restore(self, entry: Entry, *, required: bool) -> Entry:
        """Put today's values back. One that is unset stays a placeholder, unless *required*."""
        if "secrets" not in entry:
            return entry
        restored: Entry = orjson.loads(orjson.dumps(entry))
        for path, name, how in restored.pop("secrets"):
            variable, _, file = name.partition("@")
            if file and name not in self._secrets:
                self.learn_file(file)
            if name in self._secrets:
                secret = _SPELLINGS[how](self._secrets[name])
                text = _replace(get_at(restored, path), path, _placeholder(name), secret)
                set_at(restored, path, text)
            elif required and not variable.endswith(f"#{_SERVER_KEYS}"):
                place = file or "the environment"
                raise ConfigError(
                    f"This run used {variable.partition('#')[0]}, whose value is not kept in the "
                    f"journal. Set it in {place} and try again."
                )
        return restored

    def fingerprint(self, value: Any) -> bytes:
        """Return bytes that are equal for two packed values that differ at most in secrets."""
        return _PLACEHOLDER.sub(b"__redacted__", canonical(self.hide(value)))


def _changed_at(path: str) -> int | None:
    return os.stat(path).st_ctime_ns if os.access(path, os.F_OK) else None


def _replace(text: str, path: JsonPath, old: str, new: str) -> str:
    if path[-1:] != ["$bytes"]:
        return text.replace(old, new)
    with contextlib.suppress(ValueError):
        content = base64.b64decode(text, validate=True)
        return base64.b64encode(content.replace(old.encode(), new.encode())).decode()
    return text.replace(old, new)


# Credentials in requests

_CREDENTIAL_FIELD = re.compile(
    r"(?i)(^|[-_.])(authorization|auth|cookie|(api|access|secret|private)?[-_]?key|"
    r"(access|auth|api|refresh)?token|secret|password|passwd|signature|sig|credentials?|appid)$"
)
# These only look like credentials, and tell one request from another.
_HARMLESS_FIELD = re.compile(
    r"(?i)(idempotency|sort|partition|page|next|continuation|sync)[-_]?(key|token)$"
)
_QUERY_FIELD = re.compile(r"(?<=[?&])([^=&#]+)=[^&#]*")
_USER_INFO = re.compile(r"^(\w+://)[^/?#]*@")


def is_credential(name: str) -> bool:
    """Return whether a header or query field of this name carries a credential."""
    return bool(_CREDENTIAL_FIELD.search(name)) and not _HARMLESS_FIELD.search(name)


def without_credentials(function: str, args: Any) -> Any:
    """Return a call's packed arguments as they are journaled and matched."""
    if function != "http" or not isinstance(args, dict):
        return args
    clean = dict(args)
    for part in ("headers", "params"):
        if isinstance(fields := args.get(part), dict):
            clean[part] = {k: MASK if is_credential(k) else v for k, v in fields.items()}
    if isinstance(url := args.get("url"), str):
        clean["url"] = url_without_credentials(url)
    return clean


def url_without_credentials(url: str) -> str:
    url = _USER_INFO.sub(r"\1redacted@", url)
    return _QUERY_FIELD.sub(lambda m: f"{m[1]}=redacted" if is_credential(m[1]) else m[0], url)


# Credentials in responses

_TOKEN_FIELDS = ("access_token", "refresh_token", "id_token", "client_secret")
_TOKEN_IN_TEXT = re.compile(rf"""\b(?:{"|".join(_TOKEN_FIELDS)})(?:"\s*:\s*"|=)([^"&\s\\]+)""")
_COOKIE_VALUE = re.compile(r'[^=]*=\s*"?([^;"]*)')


class HandedOut:
    """Masks, wherever they turn up later, the cookies and tokens that a run's results held."""

    def __init__(self) -> None:
        self._values: dict[str, str] = {}

    def learn(self, result: Any) -> None:
        def look(text: str, path: JsonPath) -> None:
            for value in _credentials_in(text, path):
                if _is_long(value):
                    self._values.setdefault(value, f"__redacted_credential{len(self._values)}__")

        map_strings(result, look)

    def mask(self, value: Any) -> Any:
        def hide(text: str, _: JsonPath) -> str:
            for credential, placeholder in self._values.items():
                text = text.replace(credential, placeholder)
            return text

        return map_strings(value, hide) if self._values else value


def _credentials_in(text: str, path: JsonPath) -> Iterator[str]:
    names = [str(key).lower() for key in path[-2:]]
    if "set-cookie" in names:
        if cookie := _COOKIE_VALUE.match(text):
            yield cookie[1]
    elif names and names[-1] in _TOKEN_FIELDS:
        yield text
    elif "_token" in text or "_secret" in text:
        yield from _TOKEN_IN_TEXT.findall(text)
