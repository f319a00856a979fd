"""Copilot CLI's login, endpoint and settings. It gets only those that cannot run a program."""

from collections.abc import Mapping
from pathlib import Path

from runner.agents import installation
from runner.agents.clouds.login import Login, first_set
from runner.agents.installation import home, pick, read_config
from runner.agents.tool import Json, ToolInfo

TOKEN = "COPILOT_GITHUB_TOKEN"
API_KEYS = (TOKEN, "COPILOT_PROVIDER_API_KEY", "COPILOT_PROVIDER_BEARER_TOKEN")
PROVIDER_URL = "COPILOT_PROVIDER_BASE_URL"
# It would log in with any of these, and they are the job's tokens for its forge.
FORGE_TOKENS = ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN")
PROJECT_FILE = ".github/copilot/settings.json"
HOOKS_FOLDER = ".github/hooks"
SAFE_SETTINGS = ("model", "effortLevel", "contextTier", "includeCoAuthoredBy", "disabledSkills")
LOGIN_FIELDS = ("lastLoggedInUser", "loggedInUsers", "copilotTokens", "authTokens")
PLANS = ("", "individual.", "business.", "enterprise.")


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("COPILOT_HOME") or home(env) / ".copilot")


def info(env: Mapping[str, str], model: str | None) -> ToolInfo:
    program = installation.program_paths("copilot", env)
    host = (env.get("COPILOT_GH_HOST") or env.get("GH_HOST") or "").removeprefix("https://")
    if env.get(PROVIDER_URL):
        urls = [env[PROVIDER_URL]]
    elif host and host != "github.com":
        urls = [f"https://copilot-api.{host}", f"https://api.{host}"]
    else:
        urls = [
            *(f"https://api.{plan}githubcopilot.com" for plan in PLANS),
            "https://api.github.com",
        ]
    is_azure = env.get(PROVIDER_URL) and env.get("COPILOT_PROVIDER_TYPE") == "azure"
    key = first_set(env, *API_KEYS[1:]) if is_azure else ""
    return ToolInfo(
        installed=bool(program),
        credentials=API_KEYS,
        endpoints=installation.endpoints(*urls),
        reads=program,
        login=Login("Azure", (key,), key) if key else Login(),
    )


def stored_login(env: Mapping[str, str]) -> Json:
    """Return who `copilot login` logged in. The token is here too, where there is no keyring."""
    if env.get(TOKEN) or env.get(PROVIDER_URL):
        return {}
    return pick(read_config(home_folder(env) / "config.json"), LOGIN_FIELDS)


def for_step(env: Mapping[str, str], cwd: Path) -> Json:
    user, project = _stored(env, cwd)
    return {
        **pick(user, (*SAFE_SETTINGS, "proxyUrl", "storeTokenPlaintext")),
        **pick(project, SAFE_SETTINGS),
        "memory": False,
        "ide": {"autoConnect": False},
    }


def denied_urls(env: Mapping[str, str], cwd: Path) -> list[str]:
    """Return the setting `deniedUrls`, which through ACP it does not apply to commands."""
    listed = (each.get("deniedUrls") for each in _stored(env, cwd))
    return [str(url) for urls in listed if isinstance(urls, list) for url in urls]


def variables(env: Mapping[str, str], private_home: Path, shell: Path) -> dict[str, str | None]:
    changed: dict[str, str | None] = {
        **dict.fromkeys(FORGE_TOKENS),
        "COPILOT_HOME": str(private_home),
        "COPILOT_BASH_PATH": str(shell),
        "COPILOT_DISABLE_LOGIN_SHELL_ENV": "1",  # Commands get the step's PATH.
        "COPILOT_ALLOW_ALL": None,  # It would trust the folder, and start its servers and plugins.
    }
    if env.get(PROVIDER_URL):  # It needs nothing of GitHub's then.
        changed["COPILOT_OFFLINE"] = env.get("COPILOT_OFFLINE", "true")
    return changed


def _stored(env: Mapping[str, str], cwd: Path) -> list[Json]:
    paths = (home_folder(env) / "settings.json", cwd / PROJECT_FILE)
    return [read_config(path, strict=True) for path in paths]
