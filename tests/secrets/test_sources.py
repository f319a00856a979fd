"""Where secrets come from, and which variables a step gets."""

from runner.secrets.sources import SecretSources
from runner.secrets.withholding import step_environment, withheld_named_in


def test_secrets_are_declared_values_and_long_values_with_credential_names():
    environ = {"SIGN": "four", "A_TOKEN": "12345678", "B_TOKEN": "1234567", "PWD": "/some/folder"}
    sources = SecretSources(environ, ["SIGN", "PIN", "UNSET"], {"SIGN": "overridden", "PIN": "xyz"})
    assert sources.secrets() == [("A_TOKEN", "12345678"), ("SIGN", "four"), ("SIGN", "overridden")]


def test_secret_too_short_to_mask_gets_a_warning_without_its_value():
    sources = SecretSources({"SIGN": "four"}, ["SIGN", "PIN", "UNSET"], {"PIN": "xyz"})
    [warning] = sources.warnings
    assert "PIN" in warning
    assert "xyz" not in warning


def test_step_gets_a_withheld_variable_only_by_requiring_it():
    withheld = """DECLARED OTHERS GH_TOKEN BATON_STATE_KEY BATON_TOKEN GITHUB_ENV GITHUB_OUTPUT
        ACTIONS_ID_TOKEN_REQUEST_TOKEN CI_REPOSITORY_URL CI_JOB_JWT GIT_DIR
        GIT_INDEX_FILE""".split()  # noqa: SIM905
    environ = dict.fromkeys([*withheld, "PATH", "GITHUB_SHA", "PWD"], "value")
    sources = SecretSources(environ, ["DECLARED"], {"UNASKED": "value"})
    plain = {"PATH": "value", "GITHUB_SHA": "value"}
    assert step_environment(sources, {"provide": [], "withhold": ["OTHERS"]}) == (
        plain,
        set(withheld),
        [],
        [],
    )
    for name in withheld:
        given = step_environment(sources, {"provide": [name], "withhold": ["OTHERS"]})
        assert given == (plain | {name: "value"}, set(withheld) - {name}, [], [])


def test_only_required_variables_are_reported_missing_when_empty_or_unset():
    sources = SecretSources({"EMPTY": "", "REGION": "", "API_KEY": "k"}, variables={"REGION": "eu"})
    scope = {"provide": ["EMPTY", "REGION", "UNSET"], "withhold": ["API_KEY"]}
    given = step_environment(sources, scope, keep=["API_KEY", "OTHER_KEY"])
    assert given.variables == {"EMPTY": "", "REGION": "eu", "API_KEY": "k"}
    assert given.missing == ["EMPTY", "UNSET"]


def test_withheld_variable_is_recognized_only_as_a_whole_word():
    text = 'echo "${A_KEY:-}" $B_KEY_ID; python -c "os.environ[\'C_KEY\']"'
    assert withheld_named_in(text, {"A_KEY", "B_KEY", "C_KEY"}) == ["A_KEY", "C_KEY"]
