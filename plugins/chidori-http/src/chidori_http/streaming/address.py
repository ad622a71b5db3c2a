"""Where a model server is, the way there, and the credentials that go along."""

import base64
import re
import urllib.request
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from chidori import ConfigError
from chidori.plugin import Settings, is_credential, url_without_credentials


class Address:
    """Reads a base URL and a key from the variables of those names.

    *suffixes* are paths that the URL may end with although they are not part of the base.
    """

    def __init__(
        self,
        settings: Settings,
        *,
        key_variable: str,
        url_variable: str,
        default_url: str = "",
        suffixes: tuple[str, ...] = (),
    ) -> None:
        self.key_variable = key_variable
        self.url_variable = url_variable
        given = _split(settings.get(url_variable) or default_url, url_variable)
        path = given.path.rstrip("/")
        for suffix in suffixes:
            path = path.removesuffix(suffix)
        self._base = given._replace(netloc=given.netloc.rpartition("@")[2], path=path, fragment="")
        self.is_default = given.hostname == urlsplit(default_url).hostname
        self.authorization = self._authorization(settings.get(key_variable), given)
        self.proxy_variable, proxy = _proxy_for(self._base, settings)
        self.proxy = proxy.geturl() if proxy else None
        secrets = [(self.authorization or "").partition(" ")[2], *_secrets_in(given)]
        secrets += _secrets_in(proxy) if proxy else []
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)

    def url(self, path: str) -> str:
        return self._base._replace(path=self._base.path + path).geturl()

    def shown(self, path: str) -> str:
        return url_without_credentials(self.url(path))

    def without_secrets(self, text: str) -> str:
        for secret in self._secrets:
            # A stand-in key such as "x" would otherwise be found inside ordinary words.
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            text = re.sub(edge + re.escape(secret) + edge, "[redacted]", text)
        return text

    def _authorization(self, key: str | None, url: SplitResult) -> str | None:
        if key is None:
            return f"Basic {_basic_token(url)}" if "@" in url.netloc else None
        if "@" in url.netloc:
            raise ConfigError(
                f"{self.url_variable} holds a user name and {self.key_variable} a key, but a "
                "request has one Authorization header. Remove one of them."
            )
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(
                f"{self.key_variable} holds a line break or a character outside ASCII. "
                "Copy the key again."
            )
        return f"Bearer {key}"


def _split(url: str, variable: str, otherwise: str = "") -> SplitResult:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    # The value stays out of the message: in a malformed URL, a password cannot be told apart.
    raise ConfigError(
        f"{variable} is not an HTTP URL. Write it as http://HOST:PORT/PATH or with https, "
        f"and percent-encode any password{otherwise}."
    )


def _proxy_for(url: SplitResult, settings: Settings) -> tuple[str | None, SplitResult | None]:
    exempt = settings.get("no_proxy") or settings.get("NO_PROXY") or ""
    if any(_is_exempt(host, exempt) for host in (url.netloc, url.hostname or "")):
        return None, None
    for name in (f"{url.scheme}_proxy", "all_proxy"):
        for variable in (name, name.upper()):
            if proxy := settings.get(variable):
                whole = proxy if "://" in proxy else f"http://{proxy}"
                return variable, _split(whole, variable, f"; or add {url.hostname} to NO_PROXY")
    return None, None


def _is_exempt(host: str, no_proxy: str) -> bool:
    bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
    return bool(bypass(host, {"no": no_proxy}))


def _basic_token(url: SplitResult) -> str:
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return base64.b64encode(pair.encode()).decode()


def _secrets_in(url: SplitResult) -> list[str]:
    values = [value for name, value in parse_qsl(url.query) if is_credential(name)]
    found = [*values, *(quote(value, safe="") for value in values)]
    if written := url.password or url.username:
        found += [written, unquote(written), _basic_token(url)]
    return found
