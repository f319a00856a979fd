"""Ask the forge what became of the pull requests that runs opened."""

import re
from typing import TYPE_CHECKING

from runner.errors import BatonError
from runner.project.forge_client import ForgeClient
from runner.views.phrases import count

if TYPE_CHECKING:
    from providers.forge import Forge


async def ask_forge(forge: ForgeClient, urls: list[str], states: dict[str, str]) -> list[str]:
    """Put the state of each of `urls` in `states`. Return a note on why any is still unknown."""
    if not forge.token:
        return _unknown(urls, states, forge.token_hint(is_local=True))
    # The addresses are only compared with origin's, so no record can send the token elsewhere.
    repository = forge.repository
    home = re.escape(repository.url.partition("://")[2] + repository.provider.page_prefix)
    pattern = re.compile(rf"https?://{home}/\w+/([1-9][0-9]{{0,8}})", re.IGNORECASE)
    numbers = {url: int(found[1]) for url in urls if (found := pattern.fullmatch(url))}
    answers: dict[int, str] = {}

    def ask(api: "Forge") -> None:
        answers.update(api.pull_request_states(sorted(set(numbers.values()))))

    why = f"Not found on {repository.provider.name}, perhaps deleted."
    try:
        if numbers:
            await forge.call(ask)
    except BatonError as error:
        why = error.message
    states.update((url, answers[number]) for url, number in numbers.items() if number in answers)
    elsewhere = [url for url in urls if url not in numbers]
    moved = f"Baton asks only about {repository.url}. If that has moved, correct origin's URL."
    return _unknown(list(numbers), states, why) + _unknown(elsewhere, states, moved)


def _unknown(urls: list[str], states: dict[str, str], why: str) -> list[str]:
    unknown = sum(url not in states for url in urls)
    verb = "was" if unknown == 1 else "were"
    note = f"It is unknown whether {count(unknown, 'pull request')} {verb} merged. {why}"
    return [note] if unknown else []
