"""A repository's URLs on its forge, and how to derive them from a git remote."""

import re
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, urlsplit

from providers.errors import ProviderError
from providers.provider import Env, Provider
from providers.registry import PROVIDERS, forge_names, join_for_all_forges

if TYPE_CHECKING:
    from providers.api import RetryPolicy
    from providers.forge import Forge


class HostedRepository(NamedTuple):
    provider: Provider
    server_url: str
    api_url: str
    path: str  # owner/name, or group/subgroup/name

    @property
    def url(self) -> str:
        return f"{self.server_url}/{quote(self.path)}"

    def range_url(self, start: str, end: str) -> str:
        return f"{self.url}{self.provider.page_prefix}/compare/{quote(start)}...{quote(end)}"

    def connect(self, env: Env, token: str | None, policy: "RetryPolicy | None" = None) -> "Forge":
        """Create the API client. This imports the HTTP libraries, but makes no call.

        Without a token, each call that needs one fails with a hint on which to provide.
        """
        from providers.api import RetryPolicy

        token = (token or "").strip()
        if not re.fullmatch(r"[!-~]*", token):  # requests would quote a bad header in its error.
            raise ProviderError(
                "The forge token holds a space, a line break or a character outside ASCII",
                "Store the token alone in its secret.",
            )
        return self.provider.connect(self, env, token, policy or RetryPolicy())


def make_repository(
    provider: Provider, server_url: str, path: str, api_url: str = ""
) -> HostedRepository:
    """Build a HostedRepository. `api_url` defaults to the provider's usual one for the server."""
    server_url = server_url.rstrip("/")
    api_url = api_url.rstrip("/") or provider.api_url(server_url)
    return HostedRepository(provider, server_url, api_url, path)


def from_origin(url: str, env: Env) -> HostedRepository:
    """Derive the repository from a git remote's URL, for use outside the forge's own CI.

    A self-hosted server must be named in its provider's `host_variable`. Guessing from the host
    name could send a token to a server that did not issue it.
    """
    host, path = _host_and_path(url)
    for provider in PROVIDERS.values():
        named = env.get(provider.host_variable, "").rstrip("/")
        server_url = named if "://" in named else f"https://{named}"
        named_host, subfolder = _host_and_path(server_url)
        if host and named_host == host:
            return make_repository(provider, server_url, path.removeprefix(f"{subfolder}/"))
    for provider in PROVIDERS.values():
        if public := provider.server_of(host):
            return make_repository(provider, public, path)
    shown = host.removeprefix("ssh.") or "a local path"
    variables = join_for_all_forges(lambda provider: provider.host_variable)
    raise ProviderError(
        f"Origin ({shown}) is not known to be {forge_names()}",
        f"For a self-hosted server, set {variables} to its address.",
    )


def _host_and_path(url: str) -> tuple[str, str]:
    if "://" not in url:
        url = re.sub(r"^([^/:]+):", r"ssh://\1/", url)  # git@host:owner/name
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.hostname or "", parts.path.strip("/").removesuffix(".git")
