"""Gemini CLI's login, endpoint and settings. It gets only those that cannot run a program."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path

from runner.agents import installation
from runner.agents.clouds.login import Login, is_true
from runner.agents.gemini import logins
from runner.agents.installation import existing, home, pick, read_config, table
from runner.agents.tool import Json, ToolInfo
from runner.errors import BatonError, Code

API_KEYS = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
PROJECT_FILE = ".gemini/settings.json"
NEVER_FIRED = ("SessionEnd", "Notification")  # Hook events that it does not fire through ACP.
LOGIN_FILES = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", ".env")
GOOGLE_LOGIN = "oauth-personal"
LOGIN_HOSTS = ("cloudcode-pa", "oauth2", "www")
SAFE_SETTINGS = {
    "model": ("name", "compressionThreshold", "summarizeToolOutput", "disableLoopDetection"),
    "modelConfigs": ("customAliases", "customOverrides"),
    "context": ("fileName", "importFormat", "includeDirectoryTree", "fileFiltering"),
    "general": ("maxAttempts",),
    "skills": ("enabled", "disabled"),
    "agents": ("overrides",),
    "tools": ("core", "exclude", "truncateToolOutputThreshold"),
}
FIXED: Json = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    # A terminal would wrap long lines, and so split a secret that must be masked.
    "tools": {"shell": {"enableInteractiveShell": False}},
}
# Gemini 2.5 takes a number of tokens to think with, and later models a level.
THINKING_BUDGETS = {"minimal": 512, "low": 2048, "medium": 8192, "high": 24576}


def home_folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or home(env)) / ".gemini"


def login_files(env: Mapping[str, str]) -> tuple[Path, ...]:
    """Return the files of a stored login, unless an API key or Vertex takes precedence."""
    if uses_vertex(env):  # Its .env may name the project.
        is_named = env.get("GOOGLE_CLOUD_PROJECT") or env.get(API_KEYS[1])
        return () if is_named else existing(home_folder(env) / ".env")
    if env.get(API_KEYS[0]):
        return ()
    return existing(*(home_folder(env) / name for name in LOGIN_FILES))


def has_login(env: Mapping[str, str]) -> bool:
    return bool(env.get(API_KEYS[0]) or uses_vertex(env) or login_files(env))


def uses_vertex(env: Mapping[str, str]) -> bool:
    paths = (home_folder(env) / "settings.json", installation.project(env) / PROJECT_FILE)
    chosen = (table(read_config(path), "security", "auth").get("selectedType") for path in paths)
    return is_true(env.get("GOOGLE_GENAI_USE_VERTEXAI")) or logins.AUTH_TYPE in chosen


def auth_type(env: Mapping[str, str]) -> str:
    if uses_vertex(env):
        return logins.AUTH_TYPE
    stored = read_config(home_folder(env) / "settings.json")
    chosen = table(stored, "security", "auth").get("selectedType", GOOGLE_LOGIN)
    is_stored = any(path.name == LOGIN_FILES[0] for path in login_files(env))
    return GOOGLE_LOGIN if is_stored and chosen == GOOGLE_LOGIN else "gemini-api-key"


def info(env: Mapping[str, str], model: str | None) -> ToolInfo:
    program, ripgrep = (installation.program_paths(name, env) for name in ("gemini", "rg"))
    urls = [env.get("GOOGLE_GEMINI_BASE_URL") or "https://generativelanguage.googleapis.com"]
    login = Login()
    if uses_vertex(env):
        urls, login = logins.vertex(env)
    elif auth_type(env) == GOOGLE_LOGIN:
        urls = [f"https://{name}.googleapis.com" for name in LOGIN_HOSTS]
    return ToolInfo(
        installed=bool(program),
        credentials=() if login.name else API_KEYS[:1],
        endpoints=installation.endpoints(*urls),
        reads=(*program, *ripgrep),
        writes=login_files(env),
        enforces_max_turns=True,
        login=login,
    )


def stored(env: Mapping[str, str], cwd: Path) -> list[Json]:
    """Return the user's settings and the project's. A malformed file is an error."""
    paths = (home_folder(env) / "settings.json", cwd / PROJECT_FILE)
    return [read_config(path, strict=True) for path in paths]


def for_step(env: Mapping[str, str], cwd: Path, effort: str | None) -> Json:
    files = stored(env, cwd)
    safe = [
        {group: pick(table(given, group), names) for group, names in SAFE_SETTINGS.items()}
        for given in files
    ]
    login: Json = {"security": {"auth": {"selectedType": auth_type(env)}}}
    config = reduce(_merged, [*safe, FIXED], login)
    # A project cannot lift what the user excludes.
    config["tools"]["exclude"] = [n for each in safe for n in names(each["tools"].get("exclude"))]
    if not names(config["context"].get("fileName")):
        has_own = (cwd / "GEMINI.md").exists()
        config["context"]["fileName"] = ["GEMINI.md"] if has_own else ["GEMINI.md", "AGENTS.md"]
    if effort:
        earlier = config["modelConfigs"].get("customOverrides", [])
        config["modelConfigs"]["customOverrides"] = [*earlier, *_thinking(effort)]
    return config


def names(value: object) -> list[str]:
    """Read a setting that is one string or a list of them."""
    return [
        each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)
    ]


def variables(env: Mapping[str, str], private_home: Path) -> dict[str, str | None]:
    # A login that fails must not become the machine's.
    wants_role = uses_vertex(env) and not logins.vertex(env)[1].source
    return {
        "GEMINI_CLI_HOME": str(private_home),
        "GEMINI_CLI_NO_RELAUNCH": "1",
        "GEMINI_CLI_TRUST_WORKSPACE": "true",  # Otherwise it has no instructions, skills or MCP.
        "GEMINI_SANDBOX": "false",  # Its container would lack the private home.
        "NO_BROWSER": "true",
        "METADATA_SERVER_DETECTION": env.get("METADATA_SERVER_DETECTION") if wants_role else "none",
        # Either makes it drop nearly every variable of the shell, required ones included.
        "GITHUB_SHA": None,
        "SURFACE": None,
    }


def _thinking(effort: str) -> list[Json]:
    if effort not in THINKING_BUDGETS:
        message = f"gemini has no effort {effort!r}. Use one of {', '.join(THINKING_BUDGETS)}."
        raise BatonError(Code.TOOL_FAILED, message)
    by_family = {
        "chat-base-2.5": {"thinkingBudget": THINKING_BUDGETS[effort]},
        "chat-base-3": {"thinkingLevel": effort.upper()},
    }
    return [
        {
            "match": {"model": name},
            "modelConfig": {"generateContentConfig": {"thinkingConfig": how}},
        }
        for name, how in by_family.items()
    ]


def _merged(under: Json, over: Json) -> Json:
    tables = {name: value for name, value in over.items() if isinstance(value, dict)}
    return under | over | {name: _merged(table(under, name), tables[name]) for name in tables}
