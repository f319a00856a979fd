"""Where a repository lives on its forge, and links to its pages."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from providers.errors import ProviderError
from providers.platforms import GITHUB, GITLAB, Platform


class HostedRepository(NamedTuple):
    platform: Platform
    server_url: str
    api_url: str
    path: str  # owner/name, or group/subgroup/name

    @property
    def url(self) -> str:
        return f"{self.server_url}/{quote(self.path)}"

    def range_url(self, start: str, end: str) -> str:
        return f"{self.url}{self.platform.page_prefix}/compare/{quote(start)}...{quote(end)}"


def locate(platform: Platform, server_url: str, path: str, api_url: str = "") -> HostedRepository:
    """A repository whose API is at `api_url`, or else where that server usually has it."""
    server_url = server_url.rstrip("/")
    scheme, _, host = server_url.partition("://")
    if platform is GITLAB:
        usual = f"{server_url}/api/v4"
    elif _is_github_cloud(host):
        usual = f"{scheme}://api.{host}"
    else:
        usual = f"{server_url}/api/v3"
    return HostedRepository(platform, server_url, api_url.rstrip("/") or usual, path)


def from_origin(url: str, env: Mapping[str, str]) -> HostedRepository:
    """The repository behind a git remote's URL, for use outside a GitHub or GitLab job.

    A self-hosted server must be named by GH_HOST or GITLAB_HOST. Guessing from its name could
    send a token to a server that did not issue it.
    """
    host, path = _host_and_path(url)
    for platform, variable in (GITHUB, "GH_HOST"), (GITLAB, "GITLAB_HOST"):
        named = env.get(variable, "").rstrip("/")
        server_url = named if "://" in named else f"https://{named}"
        named_host, subfolder = _host_and_path(server_url)
        if host and named_host == host:
            return locate(platform, server_url, path.removeprefix(f"{subfolder}/"))
    if host in ("gitlab.com", "altssh.gitlab.com"):
        return locate(GITLAB, "https://gitlab.com", path)
    if _is_github_cloud(host := host.removeprefix("ssh.")):
        return locate(GITHUB, f"https://{host}", path)
    raise ProviderError(
        f"Origin ({host or 'a local path'}) is not known to be GitHub or GitLab",
        "For a self-hosted server, set GH_HOST or GITLAB_HOST to its address.",
    )


def _is_github_cloud(host: str) -> bool:
    return host == "github.com" or host.endswith(".ghe.com")


def _host_and_path(url: str) -> tuple[str, str]:
    if "://" not in url:
        url = re.sub(r"^([^/:]+):", r"ssh://\1/", url)  # git@host:owner/name
    try:
        parts = urlsplit(url)
    except ValueError:
        return "", ""
    return parts.hostname or "", parts.path.strip("/").removesuffix(".git")
