"""The scenario that a seed selects for a crash trial, apart from its faults."""

from random import Random
from typing import NamedTuple


class Setup(NamedTuple):
    """The features that affect an undisturbed run. Trials with the same setup share that run."""

    shape: str  # "local", "jobs" or "shards"
    delivery: str | None = None  # "push", "request" or "inner request"
    encrypted: bool = False

    @property
    def opens_request(self) -> bool:
        return self.delivery in ("request", "inner request")


class Features(NamedTuple):
    setup: Setup
    built_files_lost: str | None = None  # "with a runner" or "by expiry"
    main_moves: bool = False
    person: str | None = None  # the step whose branch a person pushes to


def draw_features(seed: int) -> Features:
    random = Random(f"features {seed}")
    shape = random.choice((*("local", "jobs") * 3, "shards"))
    delivery = random.choice((None, None, None, "push", "request"))
    encrypted = random.random() < 0.4
    lost = random.choice((*[None] * 4, "with a runner", "by expiry"))
    # `deliver: push` moves main itself, and is meant to fail if someone else has moved it.
    main_moves = random.random() < 0.5 and delivery != "push"
    person = random.choice((*[None] * 10, "grow", "grow", "grow", "right", "each.0"))
    if delivery == "request" and random.random() < 0.5:
        delivery = "inner request"
        person = random.choice((person, "grow.edit"))  # that is the pull request's branch
    in_ci = shape != "local"
    setup = Setup(shape, delivery, encrypted and in_ci)
    return Features(setup, lost if in_ci else None, main_moves, person)
