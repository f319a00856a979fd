"""Keeps a login that is part of origin's URL off git's command lines.

Git passes the whole URL to its HTTP helper as an argument, which any process can read, even one
under Landlock. So the login is handed over by a credential helper instead.
"""

import re
from urllib.parse import unquote

from runner.git.client import Settings

_REWRITE = r"url\.(https?://)([^/@\s]+)@([^/]+)(.*)\.(pushinsteadof|insteadof)"


def without_logins_in_urls(passed: Settings, stored: Settings) -> Settings:
    """`stored` has origin's URLs without their logins, and `passed` the rules that add them."""
    for_pushing = [value for key, value in stored if key == "remote.origin.pushurl"]
    urls = [*for_pushing, *(value for key, value in stored if key == "remote.origin.url")]
    settings: Settings = []
    logins: dict[str, list[tuple[tuple[bool, int], str]]] = {}
    for key, prefix in passed:
        found = re.fullmatch(_REWRITE, key)
        if found and any(url.startswith(prefix) for url in urls):
            scheme, login, host, path, kind = found.groups()
            key = f"url.{scheme}{host}{path}.{kind}"
            # Git takes the longest prefix, and the login for pushing can fetch too.
            rank = (kind == "pushinsteadof" or prefix in for_pushing, len(prefix))
            logins.setdefault(scheme + host, []).append((rank, login))
        settings.append((key, prefix))
    for number, (server, ranked) in enumerate(logins.items()):
        settings += _helper(server, max(ranked, key=lambda each: each[0])[1], number)
    return settings


def _helper(server: str, login: str, number: int) -> Settings:
    user, has_password, password = map(unquote, login.partition(":"))
    name, helper = f"baton.login{number}", f"credential.{server}.helper"
    return [
        (name, f"username={user}\npassword={password}"),
        # A name alone is a token, or an account whose password the person's own helper has.
        (helper, "") if has_password else (f"credential.{server}.username", user),
        (helper, f'!f() {{ test "$1" != get || git config {name}; }}; f'),
    ]
