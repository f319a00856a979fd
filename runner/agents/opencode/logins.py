"""The keys, hosts and logins of OpenCode's cloud providers."""

import os
from collections.abc import Mapping
from pathlib import Path

from runner.agents.clouds import aws, google
from runner.agents.clouds.login import Login, value_of
from runner.agents.tool import Json, Private

# The prefix of each one's variables, and its domain.
_AZURE = {
    "azure": ("AZURE", "openai"),
    "azure-cognitive-services": ("AZURE_COGNITIVE_SERVICES", "cognitiveservices"),
}
_LOCATIONS = {"google-vertex": "us-central1", "google-vertex-anthropic": "global"}
CLOUDS = ("amazon-bedrock", *_LOCATIONS, *_AZURE)


def select(name: str, options: Json, env: Mapping[str, str]) -> tuple[str, list[str], Login]:
    """Return a provider's key variable, if it has one, its usual URLs and its login."""
    if name in _AZURE:
        prefix, domain = _AZURE[name]
        resource = options.get("resourceName") or env.get(f"{prefix}_RESOURCE_NAME")
        # Other vendors' models are at the second.
        urls = [f"https://{resource}.{each}.azure.com" for each in (domain, "services.ai")]
        key = f"{prefix}_API_KEY"
        return (
            key,
            urls if resource else [],
            Login("Azure", (key,), key) if env.get(key) else Login(),
        )
    if name in _LOCATIONS:
        names = ("GOOGLE_VERTEX_LOCATION", "GOOGLE_CLOUD_LOCATION", "VERTEX_LOCATION")
        location = options.get("location") or value_of(env, *names, default=_LOCATIONS[name])
        return "", [google.vertex_url(str(location))], google.login(env)._replace(name="Vertex")
    account = aws.Aws(env, options.get("profile"), options.get("region"))
    urls = [account.url("bedrock_runtime"), f"https://bedrock-mantle.{account.region}.api.aws"]
    return "", urls, account.login()._replace(name="Bedrock")


def deny_reading(config: Json, private: Private, cwd: Path) -> None:
    """Add a last rule that keeps its own `read` tool, which runs in its process, from a login."""
    if private.shell:
        paths = [os.path.relpath(path, cwd) for path in (*private.files, Path("/proc/*/environ"))]
        denied = {pattern: "deny" for path in paths for pattern in (path, f"{path}/*")}
        for holder in (config, *config["agent"].values()):
            holder["permission"]["read*"] = denied  # A `read` would keep its earlier place.
