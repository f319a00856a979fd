"""Stand-ins on loopback for the clouds' token services, and for their ways to the scripted model.

Each method of `Clouds` sets up one login, and returns its variables. They point every service of
that login here, including instance metadata. Only a token that was handed out opens the model.
"""

import base64
import json
import re
import ssl
import struct
import subprocess
import zlib
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler
from urllib.request import ProxyHandler, Request, build_opener

from tests.rigs.loopback import LoopbackServer
from tests.rigs.model_server import KEY
from tests.rigs.tools import need

IDENTITY = "identity-7f3a91c2e5b84d60"  # what a job starts with
ACCESS = "access-4c8e02b7a9d135f6"  # what it gets for that
NEVER = "2099-01-01T00:00:00Z"
AWS_KEYS = {"AccessKeyId": "ROLEKEY", "SecretAccessKey": "role-secret", "Expiration": NEVER}


class Clouds(ExitStack):
    """Tokens and the model have a port each, so a sandbox has to allow both."""

    def __init__(self, model, folder):
        super().__init__()
        self.folder = folder
        self.file = self.write("token", IDENTITY)
        self.certificate = folder.with_name("certificate.pem")
        self.tokens = self.enter_context(LoopbackServer(_Tokens))
        self.secure = self.enter_context(_with_tls(LoopbackServer(_Tokens), self.certificate))
        self.models = self.enter_context(LoopbackServer(_Models))
        self.models.model, self.models.spent = model, False

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return str(path)

    @property
    def base(self):
        """What keeps a tool from asking any other host, the machine's metadata service included."""
        return {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": self.tokens.url,
            "AWS_REGION": "us-east-1",
            "METADATA_SERVER_DETECTION": "none",
            "GOOGLE_CLOUD_PROJECT": "project",
            "AZURE_TOKEN_CREDENTIALS": "prod",
            "AZURE_POD_IDENTITY_AUTHORITY_HOST": self.tokens.url,
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "HTTPS_PROXY": self.tokens.url,
            "NODE_EXTRA_CA_CERTS": str(self.certificate),
            "NO_PROXY": "127.0.0.1",
        }

    def aws_web_identity(self):
        return {"AWS_WEB_IDENTITY_TOKEN_FILE": self.file, "AWS_ROLE_ARN": "arn:aws:iam::1:role/r"}

    def aws_container(self):
        return {
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{self.tokens.url}/role",
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": self.file,
        }

    def google_external_account(self):
        account = {
            "type": "external_account",
            "audience": "//iam.googleapis.com/projects/1/locations/global/"
            "workloadIdentityPools/pool/providers/ci",
            "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
            "token_url": f"{self.secure.url}/v1/token",
            "cloud_resource_manager_url": f"{self.secure.url}/projects/",
            "credential_source": {"file": self.file},
        }
        return {"GOOGLE_APPLICATION_CREDENTIALS": self.write("google.json", json.dumps(account))}

    def azure_managed_identity(self):
        return {"IDENTITY_ENDPOINT": f"{self.tokens.url}/msi", "IDENTITY_HEADER": IDENTITY}

    def anthropic_federation(self):
        return {
            "ANTHROPIC_FEDERATION_RULE_ID": "fdrl_test",
            "ANTHROPIC_ORGANIZATION_ID": "00000000-0000-0000-0000-000000000000",
            "ANTHROPIC_SERVICE_ACCOUNT_ID": "svac_test",
            "ANTHROPIC_IDENTITY_TOKEN_FILE": self.file,
        }


def _with_tls(server, certificate):
    key = certificate.with_name("key.pem")
    command = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=clouds"
    command += " -addext subjectAltName=IP:127.0.0.1"
    files = ["-keyout", key, "-out", certificate]
    subprocess.run([need("openssl"), *command.split(), *files], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    return server


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.answer(self.rfile.read(int(self.headers.get("content-length", 0))).decode())

    do_GET = do_POST

    def send(self, status, body, kind="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def send_token(self):
        expiry = {"expires_in": 3600, "expires_on": "4070908800"}
        self.send(200, {"access_token": ACCESS, "token_type": "Bearer", **expiry})

    def log_message(self, *_):
        """Keep the tests' output quiet."""


class _Tokens(_Handler):
    def answer(self, body):
        if IDENTITY not in body + str(self.headers):
            return self.send(403, {"message": "Who are you?"})
        if "AssumeRoleWithWebIdentity" in body:
            fields = "".join(f"<{k}>{v}</{k}>" for k, v in AWS_KEYS.items())
            xml = f"<Credentials>{fields}<SessionToken>{ACCESS}</SessionToken></Credentials>"
            for part in ("Result", "Response"):
                xml = f"<AssumeRoleWithWebIdentity{part}>{xml}</AssumeRoleWithWebIdentity{part}>"
            return self.send(200, xml.encode(), "text/xml")
        if self.path == "/role" and self.headers["host"] in self.server.url:
            return self.send(200, {**AWS_KEYS, "Token": ACCESS})
        if self.path.startswith("/federation/credentials"):  # AWS SSO
            keys = {"accessKeyId": "ROLEKEY", "secretAccessKey": "role-secret"}
            keys |= {"sessionToken": ACCESS, "expiration": 4070908800000}
            return self.send(200, {"roleCredentials": keys})
        return self.send_token()


class _Models(_Handler):
    def answer(self, body):
        path = self.path.partition("?")[0]
        if path == "/v1/oauth/token":  # Anthropic takes an identity token only once.
            is_new, self.server.spent = not self.server.spent, True
            return self.send_token() if IDENTITY in body and is_new else self.send(401, {})
        if ACCESS not in str(self.headers):
            return self.send(401, {"error": {"message": "Not logged in"}})
        if not re.search(r"(/messages|/responses|response-stream|:stream\w+)$", path):
            return self.send(404, {})
        target = "/v1/responses" if path.endswith("/responses") else "/v1/messages"
        if path.endswith(":streamGenerateContent"):
            target = f"/v1beta/models/{self.path.rpartition('/')[2]}"
        sent = json.dumps({"model": "claude-sonnet-4-5", **json.loads(body)}).encode()
        headers = {"x-api-key": KEY, "x-goog-api-key": KEY}
        request = Request(self.server.model.url + target, sent, headers)
        with build_opener(ProxyHandler({})).open(request) as response:
            stream = response.read()
        if path.endswith("response-stream"):
            frames = b"".join(map(_aws_frame, re.findall(rb"(?m)^data: (.*)", stream)))
            return self.send(200, frames, "application/vnd.amazon.eventstream")
        return self.send(200, stream, "text/event-stream")


def _aws_frame(event):
    fields = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(
        bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))
