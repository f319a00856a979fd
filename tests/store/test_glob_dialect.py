"""Every list of path globs reads a glob in the same way."""

import pytest

from runner.language.globs import problems
from runner.secrets.masker import Masker
from runner.store.artifacts import collect
from runner.workspace.protected_paths import PathRules, matching

FILES = """
    !x .env a.sql a/b app/[id]/page b.sql db/.keep db/old/c.sql db/x.sql db/x.txt {p,q}/t
""".split()  # noqa: SIM905
DB = "db/.keep db/old/c.sql db/x.sql db/x.txt"
MEANINGS = {
    "*.sql": "a.sql b.sql",
    "?.sql": "a.sql b.sql",
    "**/*.sql": "a.sql b.sql db/old/c.sql db/x.sql",
    "**.sql": "a.sql b.sql db/old/c.sql db/x.sql",
    "db/**/*.sql": "db/old/c.sql db/x.sql",
    "[!a].sql": "b.sql",
    "[^a].sql": "b.sql",
    "[a-b].sql": "a.sql b.sql",
    "a[!x]*": "a.sql app/[id]/page",
    "*env": ".env",
    "db/*.{sql,txt}": "db/x.sql db/x.txt",
    "{a.sql,db/{old,x.txt}}": "a.sql db/old/c.sql db/x.txt",
    "{p,q}": "{p,q}/t",
    "[{]p,q}": "{p,q}/t",
    "app/[id]/*": "app/[id]/page",
    "./!x": "!x",
    ".": " ".join(FILES),
    **dict.fromkeys(("db", "db/", "./db", "db/*", "db/**", "d?//.", "././db"), DB),
}


@pytest.fixture
def built(tmp_path):
    for name in FILES:
        (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "work" / name).touch()
    return lambda globs: [
        each["path"] for each in collect(tmp_path / "work", globs, tmp_path / "store", Masker([]))
    ]


def freed(globs):
    kept = PathRules(protected=["**"], unprotected=globs).protected(FILES)
    return [path for path in FILES if path not in kept]


@pytest.mark.parametrize("glob", MEANINGS)
def test_a_glob_means_the_same_in_every_list(built, glob):
    wanted = MEANINGS[glob].split()
    assert not list(problems([glob], "protected"))
    assert built([glob]) == matching([glob], FILES) == freed([glob]) == wanted
    assert PathRules(protected=[glob]).protected(FILES) == wanted


def test_the_last_glob_that_matches_decides_whether_a_path_is_excluded(built):
    globs = ["db", "!**/*.sql", "db/old"]
    assert not list(problems(globs, "artifacts"))
    wanted = ["db/.keep", "db/old/c.sql", "db/x.txt"]
    assert built(globs) == matching(globs, FILES) == freed(globs) == wanted


def test_an_exclusion_under_protected_is_refused_and_frees_nothing_in_a_stored_run():
    globs = ["db", "!db/x.sql", "!x"]
    assert [index for index, _ in problems(globs, "protected")] == [1, 2]
    assert PathRules(protected=globs).protected(FILES) == ["!x", *DB.split()]


@pytest.mark.parametrize(
    ("glob", "cause"),
    [
        ("!/db", "no leading /"),
        ("!", "inside the repository"),
        ("{a,/etc}", "no leading /"),
        ("{..,a}/b", "no .."),
        ("{,a}", "inside the repository"),
        ("~/out", "home folder"),
        ("dist\\app", "backslash"),
        ("*.[ch", "opens no class"),
        ("[[:digit:]].sql", "named class"),
        ("*.@(js|ts)", "parentheses"),
        ("!(dist)", "parentheses"),
        ("v{1..3}", "range"),
        ("*.{js,ts", "never closed"),
        ("{a, b}.txt", "space"),
        ("{a,b}" * 40, "more than 256"),
    ],
)
def test_a_glob_of_another_dialect_is_refused_with_the_cause(glob, cause):
    [(index, message)] = problems(["**", glob], "watch")
    assert index == 1
    assert cause in message


def test_a_list_cannot_start_with_an_exclusion():
    [(_, message)] = problems(["!db", "**"], "watch")
    assert "nothing to exclude from" in message


def test_stars_within_a_name_do_not_swallow_the_slash_after_them():
    assert matching(["a**/b"], ["ab", "a/b", "ax/y/b"]) == ["a/b", "ax/y/b"]


def test_artifacts_list_only_the_folders_that_can_hold_a_match(built, tmp_path, monkeypatch):
    listed, iterdir = [], type(tmp_path).iterdir
    monkeypatch.setattr(type(tmp_path), "iterdir", lambda at: listed.append(at.name) or iterdir(at))
    built(["db/*.txt", "a.sql"])
    assert listed == ["work", "db"]
