"""The differences between platforms that are plain data."""

from typing import Literal, NamedTuple

Kind = Literal["github", "gitlab", "generic"]


class Platform(NamedTuple):
    kind: Kind
    name: str
    token_variables: tuple[str, ...] = ()  # Where a forge token is looked for, in order.
    page_prefix: str = ""  # Between a repository's address and its pages.
    title_characters: int = 255
    label_characters: int = 255
    body_bytes: int = 1_000_000
    summary_bytes: int = 1024 * 1024
    output_bytes: int = 1_000_000
    pushes_per_minute: int | None = None  # The most that it recommends, for one repository.
    quick_actions: bool = False  # Whether a line that starts with a slash is an order.


GITHUB = Platform(
    "github",
    "GitHub",
    token_variables=("GH_TOKEN", "GITHUB_TOKEN"),
    title_characters=256,
    label_characters=50,
    body_bytes=65_536,
    pushes_per_minute=6,
    output_bytes=500_000,  # The 1 MB that a job may have is counted in UTF-16.
)
GITLAB = Platform(
    "gitlab",
    "GitLab",
    token_variables=("GITLAB_TOKEN",),
    page_prefix="/-",
    output_bytes=5_000,
    quick_actions=True,
)
GENERIC = Platform("generic", "CI")
