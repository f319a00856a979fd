"""Gemini CLI's Vertex login: an API key, or Google's application default credentials."""

from collections.abc import Mapping

from runner.agents.clouds import google
from runner.agents.clouds.login import Login

AUTH_TYPE = "vertex-ai"
_KEY = "GOOGLE_API_KEY"


def vertex(env: Mapping[str, str]) -> tuple[list[str], Login]:
    """Return its model's URLs, and the login."""
    if given := env.get("GOOGLE_VERTEX_BASE_URL"):
        urls = [given]
    else:  # With a key, it may ignore the location.
        locations = [env.get("GOOGLE_CLOUD_LOCATION") or "global", *["global"] * (_KEY in env)]
        urls = [*map(google.vertex_url, locations)]
    if env.get(_KEY):
        return urls, Login("Vertex", (_KEY,), _KEY)
    found = google.login(env)
    return urls, found._replace(name="Vertex", keys=(_KEY, *found.keys))
