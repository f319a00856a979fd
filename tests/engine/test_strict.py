"""`requires.strict` and `.host` at random levels of nested workflows, against random drivers."""

from collections import Counter
from random import Random

from runner.errors import BatonError
from tests.engine.harness import Harness, make_driver

LEVELS = ("none", "worktree", "sandbox")
HOSTS = ("a.test", "b.test", "c.test")


def draw_level(random):
    options = {
        "network": random.choice([True, False, random.sample(HOSTS, random.randint(1, 2))]),
        "isolation": random.choice(LEVELS),
    }
    level = {key: value for key, value in options.items() if random.random() < 0.5}
    flags = {"strict": 0.4 * bool(level), "host": 0.1}
    return level | {key: True for key, odds in flags.items() if random.random() < odds}


def nest(levels):
    """Return a run whose one command has these five levels around it, outermost first."""
    keys = [{"requires": level} if level else {} for level in levels]
    heads = [{"defaults": each} if each else {} for each in keys]
    inner = {"steps": [{"id": "c", "command": "x"} | keys[4]]}
    child = heads[2] | {"steps": [{"id": "b", "workflow": inner} | keys[3]]}
    return Harness(heads[0] | {"steps": [{"id": "a", "workflow": "child"} | keys[1]]}, child=child)


def expected(levels):
    """Return the hosts and the isolation that hold, and their strict minimums. None is any host."""
    hosts = most = None
    isolation = least = 0
    for level in levels:
        if "network" in level:
            asked = None if level["network"] is True else set(level["network"] or ())
            hosts = most if asked is None else asked if most is None else asked & most
        if "isolation" in level:
            isolation = max(least, LEVELS.index(level["isolation"]))
        if level.get("strict"):
            most, least = hosts, isolation
    return hosts, isolation, most, least


def check(seed, seen):
    random = Random(seed)
    levels = [draw_level(random) for _ in range(5)]
    can = {key: random.random() < 0.8 for key in ("network", "host")}
    offered = random.choice([0, 1, 2, 2])
    try:
        harness = nest(levels)
    except BatonError as error:
        assert "strict" in error.message  # a strict level that asks for nothing
        return
    hosts, isolation, most, least = expected(levels)
    missing = {
        "network": most is not None and not can["network"],
        "isolation": offered < least,
        "host": any("host" in level for level in levels) and not can["host"],
    }
    missing = {word for word in missing if missing[word]}
    answer = harness.next(make_driver(can=can | {"isolation": LEVELS[offered]}, best_effort=True))
    held = answer["wait"]["held"] if "wait" in answer else []
    assert {word for each in held for word in each["missing"]} == missing, (seed, levels)
    seen.update(missing or ["leased"])
    if not missing:
        confine = answer["lease"].get("confine", {})
        given = set(confine["network"] or ()) if "network" in confine else None
        assert given == (hosts if can["network"] else None), (seed, levels)
        assert confine.get("isolation", "none") == LEVELS[min(isolation, offered)], (seed, levels)


def check_seeds(seeds):
    seen = Counter()
    for seed in seeds:
        check(seed, seen)
    return seen


def test_nothing_loosens_a_strict_level_and_best_effort_does_not_waive_it():
    assert check_seeds(range(150)).keys() == {"leased", "network", "isolation", "host"}
