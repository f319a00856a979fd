"""Environment variables that real tools document, with made-up values."""

import base64
import hashlib
import json


def noise(seed, length=24):
    """Letters and digits that nothing else spells."""
    digest = base64.b32encode(hashlib.sha512(seed.encode()).digest()).decode().lower()
    return f"a1b2{digest}"[:length]


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def private_key(seed):
    edge = "-----{} PRIVATE KEY-----".format
    return f"{edge('BEGIN')}\n{noise(seed, 64)}\n{noise(seed * 2, 64)}\n{edge('END')}\n"


BY_NAME = {
    "libpq": "PGPASSWORD",
    "MySQL, CrateDB, Vertica, SnowSQL": "MYSQL_PWD CRATEPW VSQL_PASSWORD SNOWSQL_PWD",
    "Redis, RabbitMQ": "REDISCLI_AUTH RABBITMQ_DEFAULT_PASS RABBITMQ_ERLANG_COOKIE",
    "sshpass, Borg": "SSHPASS BORG_PASSPHRASE",
    "restic": """RESTIC_PASSWORD B2_ACCOUNT_KEY AZURE_ACCOUNT_KEY AZURE_ACCOUNT_SAS ST_KEY
        OS_PASSWORD OS_AUTH_TOKEN OS_APPLICATION_CREDENTIAL_SECRET GOOGLE_ACCESS_TOKEN""",
    "AWS, Scaleway": "AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN SCW_SECRET_KEY",
    "GitHub": "GH_TOKEN GH_ENTERPRISE_TOKEN ACTIONS_ID_TOKEN_REQUEST_TOKEN",
    "GitLab": """CI_JOB_TOKEN CI_REGISTRY_PASSWORD CI_DEPLOY_PASSWORD HARBOR_PASSWORD
        APP_STORE_CONNECT_API_KEY_KEY SUPPLY_JSON_KEY_DATA DIFFBLUE_LICENSE_KEY""",
    "registries": "NPM_CONFIG__AUTH npm_config__authToken CARGO_REGISTRY_TOKEN TWINE_PASSWORD",
    "Gradle": "ORG_GRADLE_PROJECT_signingKey ORG_GRADLE_PROJECT_signingPassword",
    "Bundler, Rails": "BUNDLE_GITHUB__COM SECRET_KEY_BASE RAILS_MASTER_KEY",
    "Terraform": "TF_TOKEN_app_terraform_io KUBE_CONFIG_DATA GOOGLE_CREDENTIALS",
    "Vault, Bitwarden, Doppler": "VAULT_TOKEN VAULT_SECRET_ID BW_SESSION DOPPLER_TOKEN",
    "Azure DevOps": "AZURE_DEVOPS_EXT_PAT SYSTEM_ACCESSTOKEN",
    "model providers": "ANTHROPIC_API_KEY OPENAI_API_KEY GEMINI_API_KEY HUGGING_FACE_HUB_TOKEN",
    "hosted services": """NGROK_AUTHTOKEN KAGGLE_KEY DATADOG_APP_KEY DESCOPE_MANAGEMENT_KEY
        CLOUDFLARE_API_TOKEN ARGOCD_AUTH_TOKEN PULUMI_ACCESS_TOKEN TWILIO_API_SECRET
        ZAPIER_DEPLOY_KEY HEROKU_API_KEY SNYK_TOKEN""",
}
# Each @@ is the part that is secret.
BY_VALUE = {
    "DATABASE_URL": "postgres://app:@@@db.example.invalid:5432/app",
    "REDIS_URL": "rediss://:@@@cache.example.invalid:6380/0",
    "MONGODB_URI": "mongodb://app:@@@a.example.invalid:27017,b.example.invalid:27017/app",
    "CELERY_BROKER_URL": "amqp://app:@@@mq.example.invalid//",
    "CLOUDINARY_URL": "cloudinary://123456789012345:@@@demo",
    "RESTIC_REPOSITORY": "rest:https://app:@@@backup.example.invalid:8000/",
    "PIP_EXTRA_INDEX_URL": "https://a.example.invalid/simple https://ci:@@@b.example.invalid/",
    "GOPROXY": "https://ci:@@@go.example.invalid,direct",
    "CI_REPOSITORY_URL": "https://gitlab-ci-token:@@@gitlab.example.invalid/acme/demo.git",
    "SENTRY_DSN": "https://@@@o1.ingest.example.invalid/1",
    "DATA_SOURCE_NAME": "exporter:@@@tcp(db.example.invalid:3306)/",
    "GOOSE_DBSTRING": "host=db.example.invalid user=app password=@@ sslmode=disable",
    "SPRING_DATASOURCE_URL": "jdbc:postgresql://db.example.invalid/app?user=app&password=@@&ssl=1",
    "FLYWAY_URL": "jdbc:oracle:thin:app/@@@db.example.invalid:1521/app",
    "ConnectionStrings__Default": "Server=db.example.invalid;User Id=sa;Password=@@;Encrypt=True",
    "AzureWebJobsStorage": "DefaultEndpointsProtocol=https;AccountName=demo;AccountKey=@@;",
    "JAVA_TOOL_OPTIONS": "-Xmx1g -Djavax.net.ssl.keyStorePassword=@@ -Dfile.encoding=UTF-8",
    "OTEL_EXPORTER_OTLP_HEADERS": "api-key=@@,team=shop",
    "ANTHROPIC_CUSTOM_HEADERS": "Authorization: Bearer @@",
    "COMPOSER_AUTH": json.dumps({"http-basic": {"example.invalid": {"password": "@@"}}}),
    "SLACK_WEBHOOK_URL": "https://chat.example.invalid/services/T000/B000/@@",
    "NIX_CONFIG": "access-tokens = github.com=ghp_" + "@@" + "0" * 12,
}
_DOCKER = {"auths": {"example.invalid": {"auth": encoded(f"ci:{noise('docker')}")}}}
_KEY_PART = noise("gcp", 64)
# By variable name: the value, and the part of it that must be masked.
CREDENTIALS = {
    **{name: (noise(name),) * 2 for names in BY_NAME.values() for name in names.split()},
    **{name: (v.replace("@@", noise(name), 1), noise(name)) for name, v in BY_VALUE.items()},
    "AWS_ACCESS_KEY_ID": ("AKIA" + noise("aws", 16).upper(),) * 2,
    "DOCKER_AUTH_CONFIG": (json.dumps(_DOCKER), noise("docker")),
    "GCLOUD_SERVICE_ACCOUNT": (json.dumps({"private_key": private_key("gcp")}), _KEY_PART),
    "SSH_PRIVATE_KEY": (private_key("ssh"), noise("ssh", 64)),
    "CSC_LINK": (encoded(private_key("csc")), noise("csc", 64)),
}

HARMLESS = {
    # The shell, OpenSSH, X11 and git
    "SSH_AUTH_SOCK": "/tmp/ssh-XXXXa1B2c3D4e5F6g7/agent.4711",
    "SSH_ASKPASS": "/usr/lib/ssh/x11-ssh-askpass",
    "XAUTHORITY": "/run/user/1000/.mutter-Xwaylandauth.1A2B3C",
    "LS_COLORS": "rs=0:di=01;34:*.key=01;31:*.pem=00;33:",
    "GIT_AUTHOR_NAME": "Pat Keys",
    "GIT_AUTHOR_EMAIL": "pat@example.invalid",
    "GIT_SSH_COMMAND": "ssh -o StrictHostKeyChecking=accept-new -o PasswordAuthentication=no",
    "PASSWORD_STORE_DIR": "/home/ci/.password-store",
    # GitHub
    "GITHUB_SHA": "ffac537e6cbbf934b08745a378932722df287a53",
    "GITHUB_HEAD_REF": "fix/token=expired-early",
    "GITHUB_WORKFLOW_REF": "acme/demo/.github/workflows/secret-scan.yml@refs/heads/main",
    "GITHUB_TRIGGERING_ACTOR": "octocat",
    "GITHUB_REPOSITORY_OWNER_ID": "123456789",
    "RUNNER_TRACKING_ID": "github_3f2a9c1e-7b64-4d0a-9e15-8c2d6b7a4f10",
    # GitLab
    "CI_COMMIT_AUTHOR": "Pat Keys <pat@example.invalid>",
    "CI_COMMIT_MESSAGE": "Document postgres://app:s3cr3t-example@localhost/app",
    "CI_MERGE_REQUEST_TITLE": "password: required-field",
    "CI_RUNNER_SHORT_TOKEN": "t1_Ab3dE9xZ",
    "CI_TRIGGER_SHORT_TOKEN": "1a2b",
    "CI_REGISTRY_USER": "gitlab-ci-token",
    "CI_JOB_IMAGE": "python:3.12@sha256:" + "0a1b" * 16,
    "CI_SERVER_URL": "https://gitlab.example.invalid:8080",
    "CI_TRACESTATE": "gitlab=pipeline:4711;job:4712",
    "GITLAB_FEATURES": "secret_detection,group_webhooks,ssh_key_expiration_policy",
    "SECRET_DETECTION_EXCLUDED_PATHS": "tests/fixtures,docs",
    "APP_STORE_CONNECT_API_KEY_KEY_ID": "D383SF739X",
    "APP_STORE_CONNECT_API_KEY_IS_KEY_CONTENT_BASE64": "true",
    "DIFFBLUE_ACCESS_TOKEN_NAME": "diffblue-cover",
    "KUBECONFIG": "/home/ci/.kube/config:/home/ci/.kube/staging",
    # libpq, and the postgres and python images
    "PGPASSFILE": "/home/ci/.pgpass",
    "PGHOST": "db.example.invalid",
    "POSTGRES_HOST_AUTH_METHOD": "scram-sha-256",
    "MYSQL_ALLOW_EMPTY_PASSWORD": "yes",
    "GPG_KEY": "0A1B2C3D4E5F60718293A4B5C6D7E8F901234567",
    # restic
    "RESTIC_PASSWORD_FILE": "/run/secrets/restic",
    "RESTIC_PASSWORD_COMMAND": "pass show backup/restic",
    "RESTIC_KEY_HINT": "5c657874",
    "AZURE_FORCE_CLI_CREDENTIAL": "true",
    "OS_AUTH_URL": "https://keystone.example.invalid:5000/v3",
    "OS_APPLICATION_CREDENTIAL_ID": "21dced0fd20347869b93710d2b98aae0",
    "OS_APPLICATION_CREDENTIAL_NAME": "nightly-backup",
    "ST_AUTH": "https://swift.example.invalid/auth/v1.0",
    # Clouds
    "AWS_SHARED_CREDENTIALS_FILE": "/home/ci/.aws/credentials",
    "AWS_ROLE_ARN": "arn:aws:iam::123456789012:role/secret-reader",
    "GOOGLE_APPLICATION_CREDENTIALS": "/dev/null",
    "VAULT_ADDR": "https://vault.example.invalid:8200",
    # Builds and applications
    "ORG_GRADLE_PROJECT_signingKeyId": "24875D73",
    "MAKEFLAGS": "-j4 --jobserver-auth=fifo:/tmp/GMfifo4711",
    "TOKENIZERS_PARALLELISM": "false",
    "TIKTOKEN_CACHE_DIR": "/var/cache/tiktoken",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "32000",
    "ANSIBLE_HOST_KEY_CHECKING": "False",
    "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
    "SONAR_PROJECT_KEY": "acme_demo-shop",
    "NEXTAUTH_URL": "http://localhost:3000",
    "AUTH0_DOMAIN": "acme.example.invalid",
    "NEXT_PUBLIC_CLERK_PUBLISHABLE_KEY": "pk_test_" + noise("clerk"),
    "MAILER_DSN": "smtp://localhost:1025",
    "CACHE_KEY": "main",
    "SORT_KEY": "created_at",
}
