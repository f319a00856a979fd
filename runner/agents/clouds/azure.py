"""Azure's default credential: a client secret or certificate, workload identity, or the CLI."""

from collections.abc import Mapping

from runner.agents.clouds.login import Login, first_set, named_files, path_of

_FILES = ("AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_CERTIFICATE_PATH")
_ENDPOINTS = ("IDENTITY_ENDPOINT", "MSI_ENDPOINT", "AZURE_POD_IDENTITY_AUTHORITY_HOST")
_CLI = "AZURE_CONFIG_DIR"
_THROUGH_AUTHORITY = ("AZURE_CLIENT_SECRET", *_FILES, "AZURE_PASSWORD")
KEYS = (
    *(*_THROUGH_AUTHORITY, *_ENDPOINTS, _CLI, "IDENTITY_HEADER", "MSI_SECRET"),
    *("AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_USERNAME", "AZURE_CLIENT_CERTIFICATE_PASSWORD"),
)


def login(env: Mapping[str, str]) -> Login:
    named = named_files(env, *_FILES)
    urls = [env[name] for name in _ENDPOINTS if env.get(name)]
    source = first_set(env, *_THROUGH_AUTHORITY)
    folder = path_of(env, env.get(_CLI) or "~/.azure")
    uses_cli = not source and (folder / "azureProfile.json").exists()
    if uses_cli:
        named[_CLI] = folder
    if source or uses_cli:
        host = env.get("AZURE_AUTHORITY_HOST") or "login.microsoftonline.com"
        urls.append(host if "://" in host else f"https://{host}")
    return Login(
        "Azure",
        KEYS,
        source or first_set(env, *_ENDPOINTS) or (str(folder) if uses_cli else ""),
        {name: str(path) for name, path in (named | {_CLI: folder}).items()},
        {path: name for name, path in named.items()},
        (folder,) if uses_cli else (),
        tuple(urls),
    )
