"""Which values are taken for secrets, and how much follows from each guess."""

import json

import pytest

from runner.secrets.environment import proxies, step_environment
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from tests.secrets.variables import CREDENTIALS, HARMLESS, encoded, noise, private_key

SECRET, IN_LOGS, WITHHELD, HARMLESS_TIER = "secret", "masked in logs", "withheld", "harmless"
LONG = noise("long", 40)


def tier(environ, printed=None, **options):
    """What becomes of the first variable, or of `printed` if that is a part of it."""
    keys, (name, value) = SecretSources(environ, **options), next(iter(environ.items()))
    masker, text = Masker(keys.secrets(), keys.log_secrets()), printed or value
    if masker.find_in(text):
        return SECRET
    if masker.for_logs.find_in(text):
        return IN_LOGS
    return HARMLESS_TIER if name in step_environment(keys).variables else WITHHELD


def test_the_tables_are_large_enough():
    assert (len(CREDENTIALS) >= 60, len(HARMLESS) >= 40) == (True, True)


@pytest.mark.parametrize("name", CREDENTIALS)
def test_a_real_tools_credential_is_withheld_and_secret(name):
    value, part = CREDENTIALS[name]
    keys = SecretSources({name: value})
    masker = Masker(keys.secrets())
    assert step_environment(keys).variables == {}
    assert (part in masker.text(value), masker.find_in(value)) == (False, name)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_real_tools_setting_reaches_the_step_and_masks_nothing(name):
    keys = SecretSources({name: HARMLESS[name]})
    assert step_environment(keys).variables == keys.environ
    assert (keys.secrets(), keys.log_secrets()) == ([], [])


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("PWD", "/gone/a1b2c3d4e5f6g7h8i9", WITHHELD),  # each step gets its own
        ("OLDPWD", "/gone/a1b2c3d4e5f6g7h8i9", WITHHELD),
        ("DB_PASSWORD", "False", HARMLESS_TIER),
        ("DB_PASSWORD", "1234567", HARMLESS_TIER),
        ("DB_PASSWORD", "12345678", SECRET),
        ("DB_PASSWORD", "", HARMLESS_TIER),
        ("DB_PASSWORD", "pw", WITHHELD),
        ("DB_PASSWORD", "hunter2", IN_LOGS),
        ("dbPassword", "twelve_chars", IN_LOGS),
        ("dbPassword", "thirteen_long", SECRET),
        ("DB_PASSWORD_BACKEND", "Tr0ub4dor&3", SECRET),
        ("DB_PASSWORD_PROFILE", "Tr0ub4dor&3", SECRET),
        ("API_KEY_PROD", "dummy", IN_LOGS),
        ("CACHE_KEY", "twelve_chars", HARMLESS_TIER),
        ("CACHE_KEY", "thirteen_long", SECRET),
        ("CACHE_KEY", "v2", HARMLESS_TIER),
        ("TOKEN_TTL", "30m", HARMLESS_TIER),
        ("MAX_TOKENS", "100000000", HARMLESS_TIER),
        ("SIGNING_KEY_FILE", LONG, SECRET),  # the key, in spite of the name
        ("AUTH_HEADER", "Bearer short-lived-1", SECRET),
        ("BATON_STATE_KEY", "123", WITHHELD),
        ("MONKEY", "see-no-evil", HARMLESS_TIER),
        ("BYPASS", "lint,audit", HARMLESS_TIER),
        ("DB", "postgres://postgres:postgres@localhost/test", IN_LOGS),
        ("DB", "postgres://postgres:postgres@localhost:5432/test", IN_LOGS),
        ("DB_DSN", "postgres://postgres:postgres@localhost/test", IN_LOGS),
        ("DB_DSN", "mysql:host=localhost;dbname=test", HARMLESS_TIER),
        ("DB", "postgres://app:${PASSWORD}@localhost/test", HARMLESS_TIER),
        ("CDN", "https://example.invalid:8080/pkg@1.2.3", HARMLESS_TIER),
        ("REPO", "ssh://git@example.invalid/acme/demo.git", HARMLESS_TIER),
        ("BODY", "it fails with redis://:example-1@localhost here", IN_LOGS),
    ],
)
def test_each_guess_goes_as_far_as_it_is_sure(name, value, expected):
    assert tier({name: value}) == expected


@pytest.mark.parametrize(
    ("value", "part"),
    [
        ("postgres://app:p%40ss-w0rd@host/db", "p@ss-w0rd"),
        ("postgres://app:p@ss-w0rd@host/db", "p@ss-w0rd"),
        ("postgres://app:pa/ss-w0rd@host/db", "pa/ss-w0rd"),
        ("app:pass-w0rd@proxy.example.invalid:3128", "pass-w0rd"),
        (f"https://{LONG}:x-oauth-basic@example.invalid/a.git", LONG),
        (f"https://example.invalid/a?sv=1&sig={LONG}&se=2", LONG),
        ("Server=db;PWD={pass;w0rd};Uid=app", "pass;w0rd"),
        ("Server=db;Password=pass w0rd 1;Uid=app", "pass w0rd 1"),
        ("host=db password='pass w0rd'", "pass w0rd"),
        (f"Authorization: Basic {encoded('app:pass-w0rd')}", "pass-w0rd"),
        *(
            (f"use {token}.", token)
            for token in (
                *(prefix + LONG for prefix in ("ghp_", "glpat-", "sk-ant-", "npm_", "xoxb-1")),
                f"eyJ{LONG}.eyJ{LONG}.{LONG}",
            )
        ),
    ],
)
def test_a_credential_in_a_value_is_secret_by_itself(value, part):
    assert tier({"SOME": value}, part) == SECRET


def test_the_rest_of_a_url_stays_readable():
    masker = Masker(SecretSources({"DB": "postgres://app:pass-w0rd@host/db"}).secrets())
    assert masker.text("postgres://app:pass-w0rd@host/db") == "postgres://app:<REDACTED:DB>@host/db"


def test_a_path_that_exists_is_no_secret_but_a_word_is_not_taken_for_one(tmp_path):
    (tmp_path / "postgres").mkdir()
    (tmp_path / "test.key").touch()
    assert tier({"TLS_KEY": "test.key"}, root=tmp_path) == HARMLESS_TIER
    assert tier({"TLS_KEY": "other.key"}, root=tmp_path) == SECRET
    assert tier({"DB_PASSWORD": "postgres"}, root=tmp_path) == IN_LOGS


def test_a_required_key_is_masked_in_logs_and_a_declared_one_is_always_secret(tmp_path):
    values = {"acme-4711": IN_LOGS, "eu-1": None, "production": None, str(tmp_path): None}
    for value, expected in values.items():
        assert tier({"SITE": value}, required=["SITE"]) == (expected or HARMLESS_TIER)
        assert tier({"SITE": value}, declared=["SITE"]) == SECRET


@pytest.mark.parametrize(
    ("name", "file", "content", "part", "expected"),
    [
        ("DEPLOY_TOKEN", "DEPLOY_TOKEN", "one-line-4711\n", "one-line-4711", SECRET),
        ("SIGN", "anything", "declared", "declared", SECRET),
        ("DB_PASSWORD_FILE", "db", "one-line-4711\n", "one-line-4711", SECRET),
        ("DB_PASSWORD_FILE", "db", "postgres\n", "postgres", IN_LOGS),
        ("DEPLOYER", "DEPLOYER", private_key("a"), noise("a", 64), SECRET),
        ("GOOGLE_CREDS", "a.json", json.dumps({"k": private_key("a")}), noise("a", 64), SECRET),
        ("KUBECONFIG", "config", f"users:\n- user:\n    token: {LONG}\n", LONG, SECRET),
        ("KUBECONFIG", "config", f"name: staging-1\ntoken: {LONG}\n", "staging-1", HARMLESS_TIER),
        ("NOTES", "NOTES", "one-line-4711", "one-line-4711", HARMLESS_TIER),
        ("TLS_KEY", "project/test.pem", private_key("a"), noise("a", 64), HARMLESS_TIER),
    ],
)
def test_a_key_files_content_is_masked(tmp_path, name, file, content, part, expected):
    (tmp_path / "project").mkdir()
    (tmp_path / file).write_text(content)
    environ = {name: str(tmp_path / file)}
    assert tier(environ, part, declared=["SIGN"], root=tmp_path / "project") == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("http.https://example.invalid/.extraheader", f"AUTHORIZATION: basic {encoded('x:@@@')}"),
        ("http.extraheader", "Authorization: Bearer @@@"),
        ("http.extraheader", "PRIVATE-TOKEN: @@@"),
        ("http.proxy", "http://me:@@@@proxy.example.invalid"),
        ("remote.origin.url", "https://ci:@@@@example.invalid/a.git"),
        ("url.https://ci:@@@@example.invalid/.insteadof", "git@example.invalid:"),
        ("credential.helper", "!f() { echo username=ci; echo password=@@@; }; f"),
        ("credential.helper", "store --file=~/elsewhere"),
        ("sendemail.smtppass", "@@@"),
    ],
)
def test_a_credential_in_gits_settings_is_secret(tmp_path, key, value):
    secret = "stored-4711"
    (tmp_path / "elsewhere").write_text(f"https://ci:{secret}@example.invalid\n")
    value = value.replace(encoded("x:@@@"), encoded(f"x:{secret}"))
    settings = [tuple(each.replace("@@@", secret) for each in (key, value))]
    settings += [("user.signingkey", "0A1B2C3D4E5F6071"), ("http.extraheader", "X-Team: shop-1")]
    masker = Masker(SecretSources({"HOME": str(tmp_path)}, git_settings=settings).secrets())
    shown = masker.text(f"{secret} 0A1B2C3D4E5F6071 shop-1")
    assert shown == "<REDACTED:GIT_CREDENTIAL> 0A1B2C3D4E5F6071 shop-1"


def test_the_files_in_which_git_finds_passwords_are_read(tmp_path):
    (tmp_path / ".git-credentials").write_text("https://ci:first-4711@example.invalid\n")
    (tmp_path / ".netrc").write_text("machine example.invalid login ci password second-4711\n")
    found = SecretSources({"HOME": str(tmp_path)}).secrets()
    assert [value for _, value in found] == ["first-4711", "second-4711"]


def test_gits_numbered_settings_stay_whole_and_an_agent_keeps_its_way_to_the_model():
    git = {
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": "Authorization: token a-4711",
    }
    proxy = {"https_proxy": "http://me:pass-w0rd@proxy.example.invalid"}
    keys = SecretSources(git | proxy | {"DB": "postgres://app:pass-w0rd@host/db"})
    assert step_environment(keys).variables == git
    assert step_environment(keys, keep=proxies(keys.environ)).variables == git | proxy
    assert tier(git, "a-4711") == IN_LOGS
