"""The AWS SDKs' logins: keys, a bearer token, profiles with SSO, web identity and containers."""

import configparser
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner.agents.clouds.login import Login, first_set, is_true, named_files, path_of, value_of

BEARER = "AWS_BEARER_TOKEN_BEDROCK"
_WEB_TOKEN, _CONTAINER_TOKEN = "AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_CONTAINER_AUTHORIZATION_TOKEN"
_FULL_URI, _RELATIVE_URI = (f"AWS_CONTAINER_CREDENTIALS_{k}_URI" for k in ("FULL", "RELATIVE"))
_CONFIG, _CREDENTIALS = "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"
_METADATA = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
SOURCES = (BEARER, "AWS_ACCESS_KEY_ID", _WEB_TOKEN, _FULL_URI, _RELATIVE_URI)
KEYS = (
    *SOURCES,
    *("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_CREDENTIAL_EXPIRATION"),
    *("AWS_ROLE_ARN", "AWS_ROLE_SESSION_NAME", _CONTAINER_TOKEN, f"{_CONTAINER_TOKEN}_FILE"),
    *(_CONFIG, _CREDENTIALS, _METADATA),
)
_CONTAINER_HOST, _METADATA_HOST = "http://169.254.170.2", "http://169.254.169.254"
# Each service's name in settings, and in its host.
_HOSTS = {"bedrock_runtime": "bedrock-runtime", "sso": "portal.sso", "sso_oidc": "oidc"}

Section = Mapping[str, str]


class Aws:
    """The account that an environment selects. A tool's own `profile` and `region` come first."""

    def __init__(self, env: Mapping[str, str], profile: object = None, region: object = None):
        self._env = env
        defaults = {_CONFIG: "~/.aws/config", _CREDENTIALS: "~/.aws/credentials"}
        self._paths = {name: path_of(env, env.get(name) or defaults[name]) for name in defaults}
        self._config, self._credentials = map(_read_sections, self._paths.values())
        self._named = str(profile or env.get("AWS_PROFILE") or "")
        self._profiles = list(self._chain(self._named or "default"))
        self._profile = self._profiles[0] if self._profiles else {}
        given = region or value_of(env, "AWS_REGION", "AWS_DEFAULT_REGION")
        self.region = str(given or self._profile.get("region") or "us-east-1")

    def url(self, service: str, region: str = "") -> str:
        env, region = self._env, region or self.region
        services = self._config.get(f"services {self._profile.get('services')}", {})
        given = (
            value_of(env, f"AWS_ENDPOINT_URL_{service.upper()}", "AWS_ENDPOINT_URL")
            or services.get(service, "").partition("endpoint_url")[2].lstrip(" =").split("\n")[0]
            or self._profile.get("endpoint_url")
        )
        if given:
            return given
        host = _HOSTS.get(service, service) + "-fips" * self._is_on("use_fips_endpoint")
        if self._is_on("use_dualstack_endpoint"):
            return f"https://{host}.{region}.api.aws"
        return f"https://{host}.{region}.amazonaws.com" + ".cn" * region.startswith("cn-")

    def login(self) -> Login:
        env = self._env
        if env.get(BEARER):
            config = self._paths[_CONFIG]
            pinned = {name: str(path) for name, path in self._paths.items()}
            return Login("AWS", (BEARER, *pinned), BEARER, pinned, {config: _CONFIG})
        named = named_files(env, _WEB_TOKEN, f"{_CONTAINER_TOKEN}_FILE")
        variables = {name: str(path) for name, path in (named | self._paths).items()}
        files = {path: name for name, path in named.items()}
        urls = [self.url("sts")] if env.get(_WEB_TOKEN) else []
        direct = self._local_services()
        # The machine's own role asks for no token, so the step has to allow it, or name it.
        urls += [direct.get(_FULL_URI, ""), env.get(_METADATA, "")]
        caches: list[Path] = []
        # Keys in the environment come before the default profile, but not before a named one.
        has_keys = env.get("AWS_ACCESS_KEY_ID") and not self._named
        for name, path in self._paths.items():
            if name == _CONFIG or not has_keys:
                files[path] = name if env.get(name) else "AWS_PROFILE"
        for profile in () if has_keys else self._profiles:
            urls += self._token_urls(profile)
            caches += self._caches(profile)
            if token := profile.get("web_identity_token_file"):
                files[path_of(env, token)] = "AWS_PROFILE"
        files |= dict.fromkeys(caches, "AWS_PROFILE")
        stored = f"the profile {self._named or 'default'}" if self._profiles else ""
        source = stored if self._named and not has_keys else first_set(env, *SOURCES) or stored
        return Login("AWS", KEYS, source, variables, files, tuple(caches), tuple(urls), direct)

    def _local_services(self) -> dict[str, str]:
        env = self._env
        if path := env.get(_RELATIVE_URI):
            return {_FULL_URI: _CONTAINER_HOST + path, _RELATIVE_URI: ""}
        if url := env.get(_FULL_URI):
            return {_FULL_URI: url}
        is_off = is_true(env.get("AWS_EC2_METADATA_DISABLED"))
        return {} if is_off else {_METADATA: env.get(_METADATA) or _METADATA_HOST}

    def _chain(self, name: str) -> Iterator[Section]:
        """Yield a profile, and those whose credentials it uses to assume its role."""
        seen = {""}
        while name not in seen:
            seen.add(name)
            plain = self._config.get(name, {}) if name == "default" else {}
            profile = {**plain, **self._config.get(f"profile {name}", {})}
            if profile := profile | self._credentials.get(name, {}):
                yield profile
            name = profile.get("source_profile", "")

    def _token_urls(self, profile: Section) -> Iterator[str]:
        if "role_arn" in profile:  # SDKs differ on whose region that is.
            yield from (self.url("sts"), self.url("sts", profile.get("region", "")))
        session = self._config.get(f"sso-session {profile.get('sso_session')}", profile)
        if region := session.get("sso_region"):
            yield from (self.url("sso", region), self.url("sso_oidc", region))
        if "login_session" in profile:
            given = value_of(self._env, "AWS_ENDPOINT_URL_SIGNIN", "AWS_ENDPOINT_URL")
            yield given or f"https://{profile.get('region', self.region)}.signin.aws.amazon.com"

    def _caches(self, profile: Section) -> Iterator[Path]:
        env = self._env
        if "sso_session" in profile or "sso_start_url" in profile:
            yield path_of(env, "~/.aws/sso/cache")
        if "login_session" in profile:
            yield path_of(env, env.get("AWS_LOGIN_CACHE_DIRECTORY") or "~/.aws/login/cache")

    def _is_on(self, setting: str) -> bool:
        return is_true(self._env.get(f"AWS_{setting.upper()}") or self._profile.get(setting))


def _read_sections(path: Path) -> dict[str, dict[str, str]]:
    """Read as much as can be read. The tool reports a file that it cannot use."""
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(path.read_text("utf-8-sig", "replace"))
    except (OSError, configparser.MissingSectionHeaderError):
        return {}
    except configparser.Error:
        pass  # It has kept the other lines.
    return {
        " ".join(name.replace('"', "").split()): dict(parser[name]) for name in parser.sections()
    }
