"""Check `ci.gitlab` and `ci.source`, and turn them into parts of a pipeline file."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

from providers.errors import ProviderError
from providers.plan import Source


class Settings(NamedTuple):
    image: str | Mapping[str, Any] | None = None
    tags: tuple[str, ...] = ()
    services: tuple[str | Mapping[str, Any], ...] = ()
    before_script: tuple[str, ...] = ()
    login: tuple[str, ...] = ()
    id_tokens: Mapping[str, Any] = {}


def read_settings(given: Mapping[str, Any]) -> Settings:
    if unknown := sorted(given.keys() - Settings._fields):
        raise _invalid(unknown[0], "is not a setting", f"Use {', '.join(Settings._fields)}.")
    for key, value in given.items():
        if "$[[" in repr(value):
            hint = "GitLab would read that as an input. Move it into a script file."
            raise _invalid(key, "holds `$[[`", hint)
    image = given.get("image")
    if image is not None and not _is_image(image):
        raise _invalid("image", "is not an image", "Write a name, or a map with `name`.")
    tokens = given.get("id_tokens") or {}
    if not (isinstance(tokens, Mapping) and all(map(_is_id_token, tokens.items()))):
        hint = "Write it as in .gitlab-ci.yml: {VARIABLE: {aud: AUDIENCE}}."
        raise _invalid("id_tokens", "is not a map of tokens", hint)
    lists = {key: _as_tuple(given.get(key)) for key in Settings._fields[1:-1]}
    settings = Settings(image, id_tokens=tokens, **lists)
    if not all(map(_is_image, settings.services)):
        hint = "Write each as a name, such as postgres:17, or as a map with `name`."
        raise _invalid("services", "is not a list of images", hint)
    for key in "tags", "before_script", "login":
        if not all(map(_is_text, getattr(settings, key))):
            hint = "Quote an entry that is a number, or that holds `: `."
            raise _invalid(key, "is not a list of text", hint)
    return settings


def template_include(source: Source, own_host: str) -> dict[str, str]:
    """Return the `include` entry of the job template that is released at `source`."""
    url = source.url.removeprefix("git+")
    if "://" not in url:
        url = re.sub(r"^([^/:]+):", r"ssh://\1/", url)  # git@host:group/name
    try:
        parts = urlsplit(url)
        host, path = parts.hostname, parts.path.strip("/").removesuffix(".git")
    except ValueError:
        host = path = ""
    if not (host and "/" in path):
        raise ProviderError(
            "GitLab cannot include Baton's job template from `ci.source`",
            "Set it to a repository on your GitLab, GitLab.com or GitHub.com, as in "
            "https://HOST/GROUP/baton.git#v2.",
        )
    file = f"{quote(source.ref)}/templates/baton.yml"
    if host == "github.com":
        return {"remote": f"https://raw.githubusercontent.com/{path}/{file}"}
    if host == "gitlab.com" != own_host:
        return {"remote": f"https://gitlab.com/{path}/-/raw/{file}"}
    return {"component": f"$CI_SERVER_FQDN/{path}/baton@{source.ref}"}


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, list | tuple) else () if value is None else (value,)


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_id_token(entry: tuple[str, Any]) -> bool:
    name, token = entry
    is_map = isinstance(token, Mapping) and list(token) == ["aud"]
    audiences = _as_tuple(token["aud"]) if is_map else ()
    return bool(re.fullmatch(r"(?a)\w+", name) and audiences) and all(map(_is_text, audiences))


def _is_image(value: Any) -> bool:
    return _is_text(value.get("name") if isinstance(value, Mapping) else value)


def _invalid(key: str, problem: str, hint: str) -> ProviderError:
    return ProviderError(f"In config.yaml, `ci.gitlab.{key}` {problem}", hint)
