"""Where keys come from, which are secret, and which a step gets."""

from runner.secrets.environment import step_environment, withheld_named_in
from runner.secrets.sources import SecretSources


def test_known_secrets_are_all_values_of_declared_keys_and_long_values_of_secret_names():
    environ = {"SIGN": "four", "A_TOKEN": "12345678", "B_TOKEN": "1234567", "PWD": "/some/folder"}
    keys = SecretSources(environ, ["SIGN", "PIN", "UNSET"], {"SIGN": "overridden", "PIN": "xyz"})
    assert keys.secrets() == [("A_TOKEN", "12345678"), ("SIGN", "four"), ("SIGN", "overridden")]
    [warning] = keys.warnings
    assert "PIN" in warning
    assert "xyz" not in warning


def test_a_step_gets_a_guarded_variable_only_by_requiring_it():
    guarded = """DECLARED OTHERS GH_TOKEN BATON_STATE_KEY BATON_TOKEN GITHUB_ENV GITHUB_OUTPUT
        ACTIONS_ID_TOKEN_REQUEST_TOKEN CI_REPOSITORY_URL CI_JOB_JWT GIT_DIR
        GIT_INDEX_FILE""".split()  # noqa: SIM905
    environ = dict.fromkeys([*guarded, "PATH", "GITHUB_SHA", "PWD"], "value")
    keys = SecretSources(environ, ["DECLARED"], {"UNASKED": "value"})
    plain = {"PATH": "value", "GITHUB_SHA": "value"}
    assert step_environment(keys, {"provide": [], "withhold": ["OTHERS"]}) == (
        plain,
        set(guarded),
        [],
        [],
    )
    for name in guarded:
        given = step_environment(keys, {"provide": [name], "withhold": ["OTHERS"]})
        assert given == (plain | {name: "value"}, set(guarded) - {name}, [], [])


def test_an_empty_required_key_is_missing_and_an_unset_credential_is_not():
    keys = SecretSources({"EMPTY": "", "REGION": "", "API_KEY": "k"}, variables={"REGION": "eu"})
    scope = {"provide": ["EMPTY", "REGION", "UNSET"], "withhold": ["API_KEY"]}
    given = step_environment(keys, scope, keep=["API_KEY", "OTHER_KEY"])
    assert given.variables == {"EMPTY": "", "REGION": "eu", "API_KEY": "k"}
    assert given.missing == ["EMPTY", "UNSET"]


def test_a_command_names_a_withheld_variable_only_as_a_whole_word():
    text = 'echo "${A_KEY:-}" $B_KEY_ID; python -c "os.environ[\'C_KEY\']"'
    assert withheld_named_in(text, {"A_KEY", "B_KEY", "C_KEY"}) == ["A_KEY", "C_KEY"]
