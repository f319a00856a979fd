"""Globs have the same syntax and meaning in `artifacts`, `watch` and the protected paths."""

import pytest

from runner.language.globs import glob_errors
from runner.secrets.masker import Masker
from runner.store.artifacts import collect_artifacts
from runner.workspace.protected_paths import PathRules, matching

FILES = """
    !x .env a.sql a/b app/[id]/page b.sql db/.keep db/old/c.sql db/x.sql db/x.txt {p,q}/t
""".split()  # noqa: SIM905
DB = "db/.keep db/old/c.sql db/x.sql db/x.txt"
EXPECTED_MATCHES = {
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
def collected(tmp_path):
    for name in FILES:
        (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "work" / name).touch()
    return lambda globs: [
        each["path"]
        for each in collect_artifacts(tmp_path / "work", globs, tmp_path / "store", Masker([]))
    ]


def unprotected_by(globs):
    kept = PathRules(protected=["**"], unprotected=globs).protected(FILES)
    return [path for path in FILES if path not in kept]


@pytest.mark.parametrize("glob", EXPECTED_MATCHES)
def test_a_glob_means_the_same_in_every_list(collected, glob):
    expected = EXPECTED_MATCHES[glob].split()
    assert not list(glob_errors([glob], "protected"))
    assert collected([glob]) == matching([glob], FILES) == unprotected_by([glob]) == expected
    assert PathRules(protected=[glob]).protected(FILES) == expected


def test_the_last_glob_that_matches_decides_whether_a_path_is_excluded(collected):
    globs = ["db", "!**/*.sql", "db/old"]
    assert not list(glob_errors(globs, "artifacts"))
    expected = ["db/.keep", "db/old/c.sql", "db/x.txt"]
    assert collected(globs) == matching(globs, FILES) == unprotected_by(globs) == expected


def test_exclusion_in_protected_is_invalid_and_unprotects_nothing_in_a_stored_run():
    globs = ["db", "!db/x.sql", "!x"]
    assert [index for index, _ in glob_errors(globs, "protected")] == [1, 2]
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
def test_unsupported_glob_syntax_is_rejected_with_the_reason(glob, cause):
    [(index, message)] = glob_errors(["**", glob], "watch")
    assert index == 1
    assert cause in message


def test_glob_list_cannot_start_with_an_exclusion():
    [(_, message)] = glob_errors(["!db", "**"], "watch")
    assert "nothing to exclude from" in message


def test_double_star_inside_a_name_still_requires_the_following_slash():
    assert matching(["a**/b"], ["ab", "a/b", "ax/y/b"]) == ["a/b", "ax/y/b"]


def test_artifact_collection_scans_only_folders_that_can_match(collected, tmp_path, monkeypatch):
    listed, iterdir = [], type(tmp_path).iterdir
    monkeypatch.setattr(type(tmp_path), "iterdir", lambda at: listed.append(at.name) or iterdir(at))
    collected(["db/*.txt", "a.sql"])
    assert listed == ["work", "db"]
