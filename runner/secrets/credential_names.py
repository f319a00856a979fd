"""Classifies a variable or field by its name: a password, a setting, harmless and so on."""

import re
from enum import Enum, auto
from functools import lru_cache


class NameKind(Enum):
    HARMLESS = auto()
    SETTING = auto()  # configures a credential: TOKEN_URL, PASSWORD_FILE
    AMBIGUOUS = auto()  # a credential in some tools and not in others: CACHE_KEY
    ADDRESS = auto()  # a connection string, which may hold a credential: SENTRY_DSN
    WEBHOOK = auto()
    PASSWORD = auto()


# Each pattern is matched against the name's words, in upper case and joined by spaces.
_PASSWORD = r"""(?x)
    PASS(WORD(?!LESS)|WD|PHRASE|CODE) | PASS\ (WORD|PHRASE) | (?<!BY)(?<!COM)(?<!ASK)PASS\b
  | PWD\b | (PW|\bPSW)$ | SECRET(?!AR) | TOKEN(?!S\b|I[SZ]) | CREDENTIAL | \b(CREDS?|PSK)\b
  | (API|ACCESS|ACCOUNT|PRIV|PRIVATE|SIGNING|ENCRYPTION|MASTER|LICEN[CS]E|DEPLOY|SSH|AUTH)\ ?KEY
  | \bPAT$ | \bREDIS(CLI)?\ AUTH$ | ^(BW|OP|FASTLANE)\ SESSION\b
"""
_AMBIGUOUS = r"""(?x)
    (?<!MON)(?<!TUR)(?<!HOT)KEYS?\b | AUTH\b | AUTHORI[SZ]ATION | TOKENS\b | KEYSTORE
  | \b(PAT|JWT|JWK|BEARER|HMAC|SAS|T?OTP|MNEMONIC|NETRC|PFX|P12)\b | \b(SALT|PEPPER|COOKIE)$
  | KUBE\ ?CONFIG | \bOTLP\ (\w+\ )?HEADERS$
"""
_ADDRESS = r"DSN\b|\bCONN(ECTION)? ?STR(INGS?)?\b"
_WEBHOOK = r"WEB ?HOOK|\b(DEPLOY|BUILD) HOOK|\bHOOK UR[LI]\b"
# As the last word, these make the name a setting that configures a credential.
_SETTING = r"""(?x) ^KUBECONFIG$ | \bAUTH\ USER$ | (
    (?<!PRO)FILE|PATH|DIR|\b(DIRECTORY|FOLDER|LOCATION|COMMAND|CMD|HELPERS?|UR[LI]|ENDPOINT|PORT
  | AUDIENCE|ISSUER|SCOPES?|REALM|NAME|ALIAS|USERNAME|PREFIX|SUFFIX|HEADER|TYPE|METHOD|MODE|SCHEME
  | MECHANISM|STRATEGY|ALG|ALGORITHM|FORMAT|POLICY|VERSION|TTL|TIMEOUT|EXPIRY|EXPIRATION|LIFETIME
  | LENGTH|SIZE|LIMIT|COUNT|RATE|THRESHOLD|CHECKING|ENABLED|DISABLED|REQUIRED|HOSTS)
)$"""
# These can mark a setting (AUTH_BACKEND) or a credential's owner (DB_PASSWORD_BACKEND).
_SETTING_OR_OWNER = r"""(?x) \b(
    HOME|CACHE|STORE|PROCESS|PLUGIN|HOST|SERVER|DOMAIN|REGION|PROVIDER|BACKEND|EMAIL|SOURCE|CHANNEL
)$"""
# These are identifiers or public values, however random they look.
_PUBLIC = r"""(?x)
    \b(IDS?|ARN|FINGERPRINT|THUMBPRINT|SOCK|SOCKET)$ | \b(MAX|MIN|NUM)\ (\w+\ )*TOKENS
  | \b(PUB|PUBLIC|PUBLISHABLE|SITE)\ ?KEYS?$ | ^(SONAR|JIRA)\ (PROJECT|ISSUE)\ KEY$
  | ^GIT\ CONFIG\ KEY$ | \bKEY\ HINT$ | ^CI\ \w+\ SHORT\ TOKEN$ | ^SECRET\ DETECTION\b
  | ^AZURE\ TOKEN\ CREDENTIALS$
"""
_FOR_BROWSERS = r"(NEXT|NUXT|EXPO) PUBLIC (?!.*(SECRET|PASS|PRIVATE))"  # bundled for browsers


@lru_cache(maxsize=4096)
def classify_name(name: str) -> NameKind:
    words = _words(name)
    if re.search(r"\b(VAULT|ROLE) SECRET ID$", words):  # the password of Vault's AppRole
        return NameKind.PASSWORD
    if name in ("PWD", "OLDPWD") or re.search(_PUBLIC, words) or re.match(_FOR_BROWSERS, words):
        return NameKind.HARMLESS
    if re.search(_PASSWORD, words):
        kind = NameKind.PASSWORD
    elif re.search(_WEBHOOK, words):
        kind = NameKind.WEBHOOK
    elif re.search(_ADDRESS, words):
        kind = NameKind.ADDRESS
    elif re.search(_AMBIGUOUS, words) or _is_bundler_login(name):
        kind = NameKind.AMBIGUOUS
    else:
        return NameKind.HARMLESS
    if re.search(_WEBHOOK, words) and re.search(r"\b(UR[LI]|ENDPOINT)$", words):
        return NameKind.WEBHOOK
    if re.search(_SETTING_OR_OWNER, words):
        return NameKind.AMBIGUOUS if kind is NameKind.PASSWORD else NameKind.SETTING
    return NameKind.SETTING if re.search(_SETTING, words) else kind


def _words(name: str) -> str:
    separated = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"\bP12\b|[A-Z]+", separated.upper().replace("_", " ")))


def _is_bundler_login(name: str) -> bool:
    """Return whether it is a Bundler login, which is named after its host: BUNDLE_GITHUB__COM."""
    return bool(re.fullmatch(r"BUNDLE_(?!MIRROR__|LOCAL__|BUILD__)\w+__(COM|ORG|NET|IO|DEV)", name))
