"""Google's application default credentials: a key, gcloud's login, or an external account."""

from collections.abc import Iterator, Mapping

from runner.agents.clouds import aws
from runner.agents.clouds.login import Login, path_of
from runner.agents.installation import read_config, table
from runner.agents.tool import Json

FILE = "GOOGLE_APPLICATION_CREDENTIALS"
# Google's login action names its file in these too.
KEYS: tuple[str, ...] = (FILE, "GOOGLE_GHA_CREDS_PATH", "CLOUDSDK_AUTH_CREDENTIAL_FILE_OVERRIDE")
_OAUTH = ("https://oauth2.googleapis.com", "https://www.googleapis.com")  # By library version.
_PROJECTS = "https://cloudresourcemanager.googleapis.com"  # Asked if no variable names the project.


def vertex_url(location: str) -> str:
    if location in ("us", "eu"):
        return f"https://aiplatform.{location}.rep.googleapis.com"
    return f"https://{location}-aiplatform.googleapis.com".replace("//global-", "//")


def login(env: Mapping[str, str]) -> Login:
    folder = env.get("CLOUDSDK_CONFIG") or "~/.config/gcloud"
    path = path_of(env, env.get(FILE) or f"{folder}/application_default_credentials.json")
    if not (account := read_config(path)) and not env.get(FILE):
        host = env.get("GCE_METADATA_HOST")
        return Login("Google Cloud", KEYS, urls=(f"http://{host}",) if host else ())
    keys, files = KEYS, {path: FILE}
    for part in (account, table(account, "source_credentials")):
        source = table(part, "credential_source")
        for name in (source.get("file"), table(source, "executable").get("output_file")):
            if name and isinstance(name, str):
                files[path_of(env, name)] = FILE
        if "environment_id" in source:  # It proves who it is with a signed AWS request.
            keys = (*KEYS, *aws.KEYS)
    urls = tuple(url for url in _token_urls(account) if url and isinstance(url, str))
    found = FILE if env.get(FILE) else str(path)
    return Login("Google Cloud", keys, found, {FILE: str(path)}, files, urls=urls)


def _token_urls(account: Json) -> Iterator[object]:
    yield account.get("service_account_impersonation_url")
    if inner := table(account, "source_credentials"):
        yield from _token_urls(inner)
    elif str(account.get("type")).startswith("external_account"):
        domain = account.get("universe_domain", "googleapis.com")
        yield account.get("token_url") or f"https://sts.{domain}"
        yield account.get("cloud_resource_manager_url") or _PROJECTS
        source = table(account, "credential_source")
        if "environment_id" not in source:  # Its URL is the machine's metadata service.
            yield source.get("url")
    elif account:
        yield from (account.get("token_uri"), *_OAUTH)
