"""Which variables, files and hosts each cloud login has, and who gets them."""

import asyncio
import json
from pathlib import Path

import pytest

from runner.agents.clouds.step import StepLogin
from runner.agents.registry import model_variables, tool_info
from runner.process.supervise import Command
from runner.secrets.masker import Masker
from runner.secrets.sources import SecretSources
from runner.secrets.withholding import step_environment
from tests.agents.machine import write_files

BEDROCK = {"CLAUDE_CODE_USE_BEDROCK": "1", "AWS_REGION": "eu-west-1"}
BEDROCK_HOSTS = "bedrock-runtime.eu-west-1.amazonaws.com bedrock.eu-west-1.amazonaws.com"
VERTEX = {"CLAUDE_CODE_USE_VERTEX": "true", "CLOUD_ML_REGION": "global"}
FOUNDRY = {"CLAUDE_CODE_USE_FOUNDRY": "1", "ANTHROPIC_FOUNDRY_RESOURCE": "acme"}
FEDERATION = {"ANTHROPIC_FEDERATION_RULE_ID": "r", "ANTHROPIC_IDENTITY_TOKEN_FILE": "~/jwt"}
AWS_CONFIG = """\ufeff# A comment\r
[profile  dev]\r
role_arn = arn:aws:iam::1:role/r
source_profile = base
region = eu-north-1 ; near us
what is this line
[profile base]
sso_session = corp
source_profile = dev
[sso-session corp]
sso_region = us-west-2
[profile ci]
role_arn = arn:aws:iam::1:role/r
web_identity_token_file = ~/jwt
services = private
[services private]
sts =
  endpoint_url = https://sts.corp.example
"""
GCLOUD = ".config/gcloud/application_default_credentials.json"
PROFILE = ".config/anthropic/configs/default.json"
GEMINI_VERTEX = '{"security": {"auth": {"selectedType": "vertex-ai"}}}'
EXTERNAL = {
    "type": "external_account",
    "service_account_impersonation_url": "https://iamcredentials.googleapis.com/v1/x",
    "credential_source": {"url": "https://ci.example/token?audience=x"},
}
AZURE_CODEX = """
model_provider = "azure"
[model_providers.azure]
base_url = "https://acme.openai.azure.com/openai/v1"
env_key = "AZURE_OPENAI_API_KEY"
"""
BEDROCK_CODEX = """
model_provider = "amazon-bedrock"
model_providers.amazon-bedrock.aws = {profile = "ci", region = "us-east-2"}
"""


class Step:
    """What the driver works out for a prompt, in a home that has `files`."""

    def __init__(self, home, tool, env, files=None, required=(), model=None):
        write_files(home, files or {})
        environ = {"HOME": str(home), "PWD": str(home / "project"), **env}
        offered = tool_info(tool, environ, {}, model).secrets
        scope = {"provide": list(required), "withhold": []}
        kept = [*offered, *model_variables(environ)]
        given = step_environment(SecretSources(environ), scope, kept).variables
        self.info = tool_info(tool, given | {"PWD": environ["PWD"]}, {}, model)
        self.masker = Masker([])
        self.login = StepLogin(self.info, required, self.masker, home / "scratch")
        self.env = self.login.environment(given, offered)
        self.hosts = {host for host, _ in self.login.endpoints}
        self.private = {str(path.relative_to(home)) for path in self.login.private.files}


@pytest.mark.parametrize(
    ("tool", "env", "files", "hosts", "private"),
    [
        (
            "claude",
            {**BEDROCK, "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "secret-1"},
            {".aws/config": "[default]\nsso_session = corp"},
            BEDROCK_HOSTS,
            ".aws/config",
        ),
        (
            "claude",
            {**BEDROCK, "AWS_WEB_IDENTITY_TOKEN_FILE": "~/jwt", "AWS_ROLE_ARN": "arn"},
            {},
            f"{BEDROCK_HOSTS} sts.eu-west-1.amazonaws.com",
            ".aws/config .aws/credentials jwt",
        ),
        (
            "claude",
            {"CLAUDE_CODE_USE_MANTLE": "1", "AWS_BEARER_TOKEN_BEDROCK": "bearer-1"},
            {},
            "bedrock-mantle.us-east-1.api.aws",
            ".aws/config",
        ),
        (
            "claude",
            {},
            {
                ".aws/config": AWS_CONFIG,
                ".claude/settings.json": '{"env": {"AWS_PROFILE": "dev"}}',
                "project/.claude/settings.json": '{"env": {"CLAUDE_CODE_USE_BEDROCK": 1}}',
            },
            "bedrock-runtime.eu-north-1.amazonaws.com bedrock.eu-north-1.amazonaws.com "
            "sts.eu-north-1.amazonaws.com portal.sso.us-west-2.amazonaws.com "
            "oidc.us-west-2.amazonaws.com",
            ".aws/config .aws/credentials .aws/sso/cache",
        ),
        (
            "claude",
            {**VERTEX, "VERTEX_REGION_CLAUDE_3_5_HAIKU": "eu"},
            {GCLOUD: '{"type": "authorized_user"}'},
            "aiplatform.googleapis.com aiplatform.eu.rep.googleapis.com oauth2.googleapis.com "
            "www.googleapis.com",
            GCLOUD,
        ),
        (
            "claude",
            {**VERTEX, "GOOGLE_APPLICATION_CREDENTIALS": "~/project/gha-creds-1.json"},
            {"project/gha-creds-1.json": json.dumps(EXTERNAL)},
            "aiplatform.googleapis.com sts.googleapis.com iamcredentials.googleapis.com "
            "cloudresourcemanager.googleapis.com ci.example",
            "project/gha-creds-1.json",
        ),
        ("claude", VERTEX, {GCLOUD: "[1, "}, "aiplatform.googleapis.com", ""),
        (
            "claude",
            {**FOUNDRY, "ANTHROPIC_FOUNDRY_API_KEY": "foundry-1"},
            {".azure/azureProfile.json": "{}"},
            "acme.services.ai.azure.com",
            "",
        ),
        (
            "claude",
            {**FOUNDRY, "AZURE_TOKEN_CREDENTIALS": "AzureCliCredential"},
            {".azure/azureProfile.json": "{}"},
            "acme.services.ai.azure.com login.microsoftonline.com",
            ".azure",
        ),
        (
            "claude",
            {**FOUNDRY, "AZURE_FEDERATED_TOKEN_FILE": "~/volume/jwt", "AZURE_CLIENT_ID": "c"},
            {},
            "acme.services.ai.azure.com login.microsoftonline.com",
            "volume/jwt",
        ),
        (
            "claude",
            FEDERATION,
            {},
            "api.anthropic.com",
            "jwt .config/anthropic/credentials/federation",
        ),
        (
            "claude",
            {},
            {PROFILE: '{"authentication": {"type": "oidc_federation"}, "base_url": "https://gw"}'},
            "api.anthropic.com gw",
            f"{PROFILE} .config/anthropic/active_config .config/anthropic/credentials "
            ".config/anthropic/credentials/federation",
        ),
        (
            "claude",
            {},
            {PROFILE: '{"authentication": {"type": "user_oauth"}}'},
            "api.anthropic.com platform.claude.com",
            "",
        ),
        (
            "codex",
            {"AZURE_OPENAI_API_KEY": "azure-key-1"},
            {".codex/config.toml": AZURE_CODEX, ".codex/auth.json": "{}"},
            "acme.openai.azure.com",
            "",
        ),
        (
            "codex",
            {},
            {".codex/config.toml": BEDROCK_CODEX, ".aws/config": AWS_CONFIG},
            "bedrock-mantle.us-east-2.api.aws sts.corp.example",
            ".aws/config .aws/credentials jwt",
        ),
        (
            "gemini",
            {"GOOGLE_CLOUD_PROJECT": "p", "GOOGLE_CLOUD_LOCATION": "us-east5"},
            {
                "project/.gemini/settings.json": GEMINI_VERTEX,
                ".gemini/oauth_creds.json": "{}",
                GCLOUD: '{"type": "service_account"}',
            },
            "us-east5-aiplatform.googleapis.com oauth2.googleapis.com www.googleapis.com",
            GCLOUD,
        ),
        (
            "gemini",
            {"GOOGLE_GENAI_USE_VERTEXAI": "true", "GOOGLE_API_KEY": "vertex-key-1"},
            {GCLOUD: '{"type": "service_account"}'},
            "aiplatform.googleapis.com",
            "",
        ),
        (
            "opencode",
            {"AWS_BEARER_TOKEN_BEDROCK": "bearer-1"},
            {"project/opencode.json": '{"model": "amazon-bedrock/any"}'},
            "bedrock-runtime.us-east-1.amazonaws.com bedrock-mantle.us-east-1.api.aws",
            ".aws/config",
        ),
        (
            "opencode",
            {"AZURE_API_KEY": "azure-key-1", "AZURE_RESOURCE_NAME": "acme"},
            {"project/opencode.json": '{"model": "azure/any"}'},
            "acme.openai.azure.com acme.services.ai.azure.com",
            "",
        ),
    ],
)
def test_a_login_gets_its_variables_hosts_and_files(tool, env, files, hosts, private, tmp_path):
    step = Step(tmp_path, tool, env, files)
    assert env.items() <= step.env.items()
    assert step.hosts == set(hosts.split())
    assert step.private == set(private.split())
    assert {*step.login.private.files} <= {*step.login.reads, *step.login.writes}
    assert step.login.private.shell
    assert step.info.writes == ()  # No stored login of the tool's own.


EVERY_LOGIN = {
    "ANTHROPIC_API_KEY": "anthropic-1",
    "ANTHROPIC_IDENTITY_TOKEN_FILE": "~/jwt",
    "AWS_SECRET_ACCESS_KEY": "secret-1",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://127.0.0.1:9/role",
    "GOOGLE_APPLICATION_CREDENTIALS": "~/google.json",
    "AZURE_CLIENT_SECRET": "secret-2",
    "IDENTITY_ENDPOINT": "http://127.0.0.1:9/msi",
}


@pytest.mark.parametrize(
    ("tool", "env", "expected"),
    [
        ("claude", FEDERATION, "ANTHROPIC_API_KEY"),
        ("claude", BEDROCK, "AWS_SECRET_ACCESS_KEY AWS_CONTAINER_CREDENTIALS_FULL_URI"),
        ("claude", {**BEDROCK, "AWS_BEARER_TOKEN_BEDROCK": "bearer-1"}, ""),
        ("claude", {**BEDROCK, "CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"}, "ANTHROPIC_API_KEY"),
        ("claude", VERTEX, "GOOGLE_APPLICATION_CREDENTIALS"),
        ("claude", FOUNDRY, "AZURE_CLIENT_SECRET IDENTITY_ENDPOINT"),
        ("codex", BEDROCK, ""),
        ("opencode", BEDROCK, "ANTHROPIC_API_KEY"),
    ],
)
def test_only_the_selected_login_reaches_the_tool(tool, env, expected, tmp_path):
    step = Step(tmp_path, tool, EVERY_LOGIN | env)
    assert step.env.keys() & EVERY_LOGIN.keys() == set(expected.split())
    assert set(expected.split()) <= set(step.login.private.variables)


def test_a_required_variable_and_its_files_are_open_to_the_shell(tmp_path):
    account = {"type": "external_account", "credential_source": {"file": f"{tmp_path}/jwt"}}
    files, required = {"google.json": json.dumps(account)}, ["GOOGLE_APPLICATION_CREDENTIALS"]
    assert Step(tmp_path, "claude", EVERY_LOGIN | VERTEX, files).private == {"google.json", "jwt"}
    assert Step(tmp_path, "claude", EVERY_LOGIN | VERTEX, files, required).private == set()
    assert required[0] in Step(tmp_path, "codex", EVERY_LOGIN, files, required).env


def test_a_logins_files_are_masked_also_when_kubernetes_renews_them(tmp_path):
    volume = tmp_path / "volume"
    files = {"volume/..1/jwt": "first-token-1\n", "volume/..2/jwt": "second-token-2"}
    files[".aws/credentials"] = "[default]\naws_secret_access_key =stored-key-3\nregion=eu-west-1"
    write_files(tmp_path, files)
    (volume / "..data").symlink_to("..1")
    (volume / "jwt").symlink_to("..data/jwt")
    step = Step(tmp_path, "claude", {**BEDROCK, "AWS_WEB_IDENTITY_TOKEN_FILE": "~/volume/jwt"})
    step.masker.listeners.append(pytest.fail)  # One would copy the secret to the run's folder.
    seen = []

    async def run(command, on_stdout, _):
        assert command.env["AWS_WEB_IDENTITY_TOKEN_FILE"] == str(volume / "jwt")
        (volume / "..data").unlink()
        (volume / "..data").symlink_to("..2")
        on_stdout(b"first-token-1 second-token-2 stored-key-3 eu-west-1")

    def on_stdout(data):
        seen.append(step.masker.text(data.decode()))

    asyncio.run(step.login.runner(run)(Command([], Path(), {}), on_stdout, on_stdout))
    token = "<REDACTED:AWS_WEB_IDENTITY_TOKEN_FILE>"
    assert seen == [f"{token} {token} <REDACTED:AWS_PROFILE> eu-west-1"]
    assert volume in step.login.reads


def test_the_file_that_googles_action_leaves_in_the_checkout_is_a_secret(tmp_path):
    write_files(tmp_path, {"gha-creds-1.json": '{"refresh_token": "stored-token-1"}'})
    path = tmp_path / "gha-creds-1.json"
    sources = SecretSources({"GOOGLE_GHA_CREDS_PATH": str(path)}, root=tmp_path)
    assert ("GOOGLE_GHA_CREDS_PATH", "stored-token-1") in sources.secrets()
    assert sources.stray_logins == [path]
