"""Which values are detected as secrets, and how each is masked or withheld."""

import json

import pytest

from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.secrets.withholding import proxy_variables, step_environment
from tests.secrets.variables import CREDENTIALS, HARMLESS, encoded, noise, private_key

SECRET, IN_LOGS, WITHHELD, UNPROTECTED = "secret", "masked in logs", "withheld", "harmless"
LONG = noise("long", 40)


def protection(environ, printed=None, **options):
    """Return how the first variable is protected, or its part `printed` if that is given."""
    sources, (name, value) = SecretSources(environ, **options), next(iter(environ.items()))
    masker, text = Masker(sources.secrets(), sources.log_secrets()), printed or value
    if masker.find_in(text):
        return SECRET
    if masker.for_logs.find_in(text):
        return IN_LOGS
    return UNPROTECTED if name in step_environment(sources).variables else WITHHELD


def test_sample_tables_cover_enough_credentials_and_harmless_variables():
    assert (len(CREDENTIALS) >= 60, len(HARMLESS) >= 40) == (True, True)


@pytest.mark.parametrize("name", CREDENTIALS)
def test_known_credential_variable_is_withheld_and_masked(name):
    value, part = CREDENTIALS[name]
    sources = SecretSources({name: value})
    masker = Masker(sources.secrets())
    assert step_environment(sources).variables == {}
    assert (part in masker.text(value), masker.find_in(value)) == (False, name)


@pytest.mark.parametrize("name", HARMLESS)
def test_known_harmless_variable_is_passed_on_and_not_masked(name):
    sources = SecretSources({name: HARMLESS[name]})
    assert step_environment(sources).variables == sources.environ
    assert (sources.secrets(), sources.log_secrets()) == ([], [])


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("PWD", "/gone/a1b2c3d4e5f6g7h8i9", WITHHELD),  # each step gets its own
        ("OLDPWD", "/gone/a1b2c3d4e5f6g7h8i9", WITHHELD),
        ("DB_PASSWORD", "False", UNPROTECTED),
        ("DB_PASSWORD", "1234567", UNPROTECTED),
        ("DB_PASSWORD", "12345678", SECRET),
        ("DB_PASSWORD", "", UNPROTECTED),
        ("DB_PASSWORD", "pw", WITHHELD),
        ("DB_PASSWORD", "hunter2", IN_LOGS),
        ("dbPassword", "twelve_chars", IN_LOGS),
        ("dbPassword", "thirteen_long", SECRET),
        ("DB_PASSWORD_BACKEND", "Tr0ub4dor&3", SECRET),
        ("DB_PASSWORD_PROFILE", "Tr0ub4dor&3", SECRET),
        ("API_KEY_PROD", "dummy", IN_LOGS),
        ("CACHE_KEY", "twelve_chars", UNPROTECTED),
        ("CACHE_KEY", "thirteen_long", SECRET),
        ("CACHE_KEY", "v2", UNPROTECTED),
        ("TOKEN_TTL", "30m", UNPROTECTED),
        ("MAX_TOKENS", "100000000", UNPROTECTED),
        ("SIGNING_KEY_FILE", LONG, SECRET),  # the key, in spite of the name
        ("AUTH_HEADER", "Bearer short-lived-1", SECRET),
        ("BATON_STATE_KEY", "123", WITHHELD),
        ("MONKEY", "see-no-evil", UNPROTECTED),
        ("BYPASS", "lint,audit", UNPROTECTED),
        ("DB", "postgres://postgres:postgres@localhost/test", IN_LOGS),
        ("DB", "postgres://postgres:postgres@localhost:5432/test", IN_LOGS),
        ("DB_DSN", "postgres://postgres:postgres@localhost/test", IN_LOGS),
        ("DB_DSN", "mysql:host=localhost;dbname=test", UNPROTECTED),
        ("DB", "postgres://app:${PASSWORD}@localhost/test", UNPROTECTED),
        ("CDN", "https://example.invalid:8080/pkg@1.2.3", UNPROTECTED),
        ("REPO", "ssh://git@example.invalid/acme/demo.git", UNPROTECTED),
        ("BODY", "it fails with redis://:example-1@localhost here", IN_LOGS),
    ],
)
def test_protection_of_a_variable_depends_on_how_certain_the_detection_is(name, value, expected):
    assert protection({name: value}) == expected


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
def test_credential_inside_a_value_is_masked_on_its_own(value, part):
    assert protection({"SOME": value}, part) == SECRET


def test_only_the_password_of_a_url_is_masked():
    masker = Masker(SecretSources({"DB": "postgres://app:pass-w0rd@host/db"}).secrets())
    assert masker.text("postgres://app:pass-w0rd@host/db") == "postgres://app:<REDACTED:DB>@host/db"


def test_existing_path_is_not_a_secret_unless_it_is_a_plain_word(tmp_path):
    (tmp_path / "postgres").mkdir()
    (tmp_path / "test.key").touch()
    assert protection({"TLS_KEY": "test.key"}, root=tmp_path) == UNPROTECTED
    assert protection({"TLS_KEY": "other.key"}, root=tmp_path) == SECRET
    assert protection({"DB_PASSWORD": "postgres"}, root=tmp_path) == IN_LOGS


def test_required_variable_is_masked_in_logs_and_a_declared_one_everywhere(tmp_path):
    values = {"acme-4711": IN_LOGS, "eu-1": None, "production": None, str(tmp_path): None}
    for value, expected in values.items():
        assert protection({"SITE": value}, required=["SITE"]) == (expected or UNPROTECTED)
        assert protection({"SITE": value}, declared=["SITE"]) == SECRET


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
        ("KUBECONFIG", "config", f"name: staging-1\ntoken: {LONG}\n", "staging-1", UNPROTECTED),
        ("NOTES", "NOTES", "one-line-4711", "one-line-4711", UNPROTECTED),
        ("TLS_KEY", "project/test.pem", private_key("a"), noise("a", 64), UNPROTECTED),
    ],
)
def test_content_of_a_secret_file_is_masked(tmp_path, name, file, content, part, expected):
    (tmp_path / "project").mkdir()
    (tmp_path / file).write_text(content)
    environ = {name: str(tmp_path / file)}
    assert protection(environ, part, declared=["SIGN"], root=tmp_path / "project") == expected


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
def test_credential_in_git_config_is_masked(tmp_path, key, value):
    secret = "stored-4711"
    (tmp_path / "elsewhere").write_text(f"https://ci:{secret}@example.invalid\n")
    value = value.replace(encoded("x:@@@"), encoded(f"x:{secret}"))
    settings = [tuple(each.replace("@@@", secret) for each in (key, value))]
    settings += [("user.signingkey", "0A1B2C3D4E5F6071"), ("http.extraheader", "X-Team: shop-1")]
    masker = Masker(SecretSources({"HOME": str(tmp_path)}, git_settings=settings).secrets())
    shown = masker.text(f"{secret} 0A1B2C3D4E5F6071 shop-1")
    assert shown == "<REDACTED:GIT_CREDENTIAL> 0A1B2C3D4E5F6071 shop-1"


def test_passwords_in_git_credentials_and_netrc_are_detected(tmp_path):
    (tmp_path / ".git-credentials").write_text("https://ci:first-4711@example.invalid\n")
    (tmp_path / ".netrc").write_text("machine example.invalid login ci password second-4711\n")
    found = SecretSources({"HOME": str(tmp_path)}).secrets()
    assert [value for _, value in found] == ["first-4711", "second-4711"]


def test_git_config_variables_are_passed_on_and_masked_in_logs():
    git = {
        "GIT_CONFIG_KEY_0": "http.extraHeader",
        "GIT_CONFIG_VALUE_0": "Authorization: token a-4711",
    }
    assert step_environment(SecretSources(git)).variables == git
    assert protection(git, "a-4711") == IN_LOGS


def test_proxy_with_a_password_is_withheld_unless_kept():
    proxy = {"https_proxy": "http://me:pass-w0rd@proxy.example.invalid"}
    sources = SecretSources(proxy | {"DB": "postgres://app:pass-w0rd@host/db"})
    assert step_environment(sources).variables == {}
    assert step_environment(sources, keep=proxy_variables(sources.environ)).variables == proxy
