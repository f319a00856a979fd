"""Which login Claude Code selects: a cloud's, an API key, or a federated identity."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from runner.agents.clouds import aws, azure, google
from runner.agents.clouds.login import Login, first_set, is_true, named_files, path_of
from runner.agents.installation import read_config, table
from runner.agents.tool import Private

API_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
# What follows CLAUDE_CODE_USE_, with each one's name and its own keys.
CLOUDS = {
    "BEDROCK": ("Bedrock", ()),
    "MANTLE": ("Bedrock", ()),
    "ANTHROPIC_AWS": ("Claude Platform on AWS", ("ANTHROPIC_AWS_API_KEY",)),
    "VERTEX": ("Vertex", ()),
    "ANTHROPIC_GOOGLE_CLOUD": ("Claude Platform on Google Cloud", ()),
    "FOUNDRY": ("Foundry", ("ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_FOUNDRY_AUTH_TOKEN")),
}
_RULE, _TOKEN = "ANTHROPIC_FEDERATION_RULE_ID", "ANTHROPIC_IDENTITY_TOKEN"
_FOLDER, _CACHE = "ANTHROPIC_CONFIG_DIR", "CLAUDE_CODE_FEDERATION_CACHE_DIR"
_FEDERATION = (
    *(_TOKEN, f"{_TOKEN}_FILE", _RULE, "ANTHROPIC_ORGANIZATION_ID", "ANTHROPIC_WORKSPACE_ID"),
    *("ANTHROPIC_SERVICE_ACCOUNT_ID", "ANTHROPIC_SCOPE", "ANTHROPIC_PROFILE", _FOLDER, _CACHE),
)
# With one of these, the job has brought its own login, and needs none from the user's home.
GIVEN = (
    *(*API_KEYS, *aws.SOURCES, google.FILE, _TOKEN, f"{_TOKEN}_FILE"),
    *(key for _, keys in CLOUDS.values() for key in keys),
)


class Selected(NamedTuple):
    keys: tuple[str, ...]  # Those that Claude Code itself sends.
    urls: tuple[str, ...]  # Its model's first.
    login: Login


def select(env: Mapping[str, str]) -> Selected:
    clouds = [name for name in CLOUDS if is_true(env.get(f"CLAUDE_CODE_USE_{name}"))]
    if not clouds:
        login = Login() if first_set(env, *API_KEYS) else _federation(env)
        url = env.get("ANTHROPIC_BASE_URL") or "https://api.anthropic.com"
        return Selected(API_KEYS, (url,), login)
    keys, urls, login = ["ANTHROPIC_AUTH_TOKEN"], list[str](), Login()
    for cloud in clouds:  # Bedrock and Mantle can be on together.
        name, own = CLOUDS[cloud]
        more, found = _cloud(cloud, env)
        urls += more
        if is_true(env.get(f"CLAUDE_CODE_SKIP_{cloud}_AUTH")):  # A gateway logs in for it.
            keys += [*own, "ANTHROPIC_API_KEY"]
        elif key := first_set(env, *own):
            login = login.joined(Login(name, own, key))
        else:
            login = login.joined(found._replace(name=name, keys=(*own, *found.keys)))
    return Selected(tuple(keys), tuple(urls), login)


def deny_rules(private: Private) -> list[str]:
    """Keep its own file tools from a login. They run in its process, which must read it."""
    if not private.shell:
        return []
    paths = dict.fromkeys(each for path in private.files for each in (path, path.resolve()))
    patterns = (re.sub(r"[][*?\\]", r"\\\g<0>", str(path)) for path in paths)
    return ["Read(//proc/**/environ)", *(f"Read(/{pattern})" for pattern in patterns)]


def _cloud(cloud: str, env: Mapping[str, str]) -> tuple[list[str], Login]:
    """Return a cloud's model URLs, and its usual login."""
    word = "BEDROCK_MANTLE" if cloud == "MANTLE" else cloud.removeprefix("ANTHROPIC_")
    given = env.get(f"ANTHROPIC_{word}_BASE_URL")
    if cloud == "FOUNDRY":
        url = f"https://{env.get('ANTHROPIC_FOUNDRY_RESOURCE')}.services.ai.azure.com"
        return [given or url], azure.login(env)
    if cloud == "ANTHROPIC_GOOGLE_CLOUD":
        return [given or "https://claude.googleapis.com"], google.login(env)
    if cloud == "VERTEX":
        regions = [env.get("CLOUD_ML_REGION") or "us-east5"]
        regions += (env[name] for name in env if name.startswith("VERTEX_REGION_") and env[name])
        return [given] if given else [*map(google.vertex_url, regions)], google.login(env)
    account = aws.Aws(env)
    if cloud != "BEDROCK":
        host = "bedrock-mantle" if cloud == "MANTLE" else "aws-external-anthropic"
        return [given or f"https://{host}.{account.region}.api.aws"], account.login()
    regions = [account.region, env.get("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION", "")]
    urls = [given or account.url("bedrock_runtime", region) for region in regions]
    # It lists the account's inference profiles to choose a model's id.
    return [*urls, given or account.url("bedrock")], account.login()


def _federation(env: Mapping[str, str]) -> Login:
    """Describe the login of the variables, or of a profile. It exchanges tokens with its model."""
    config = env.get("XDG_CONFIG_HOME") or "~/.config"
    folder = path_of(env, env.get(_FOLDER) or f"{config}/anthropic")
    name = env.get("ANTHROPIC_PROFILE", "")
    with suppress(OSError):
        name = name or (folder / "active_config").read_text("utf-8", "replace").strip()
    path = folder / f"configs/{name or 'default'}.json"
    profile = read_config(path)
    is_federated = table(profile, "authentication").get("type") == "oidc_federation"
    if not env.get("ANTHROPIC_PROFILE") and (env.get(_RULE) or not is_federated):
        profile = {}  # The variables, or a stored login, come before it.
    if not (profile or env.get(_RULE)):
        return Login()
    # An identity token may be valid for one exchange only, so all steps share what it bought.
    cache = path_of(env, env.get(_CACHE) or f"{folder}/credentials/federation")
    named = named_files(env, f"{_TOKEN}_FILE") | {_CACHE: cache}
    files, caches = {file: variable for variable, file in named.items()}, [cache]
    if profile:
        caches.append(folder / "credentials")
        own = [path, folder / "active_config", folder / "credentials"]
        if token := table(profile, "authentication", "identity_token").get("path"):
            own.append(path_of(env, str(token)))
        files |= dict.fromkeys(own, "ANTHROPIC_PROFILE")
    return Login(
        "Anthropic",
        _FEDERATION,
        first_set(env, f"{_TOKEN}_FILE", _TOKEN)
        or (str(path) if profile else f"{_RULE}, but no {_TOKEN}_FILE"),
        {variable: str(file) for variable, file in (named | {_FOLDER: folder}).items()},
        files,
        tuple(caches),
        (str(profile.get("base_url", "")),),
    )
