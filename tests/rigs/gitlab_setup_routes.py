"""The fake GitLab with a project's CI/CD settings: branch rules, triggers, webhooks and schedules.

Only `maintainer_token` may use them. Files and branches are those of `origin`.
"""

import os
import re
import subprocess
from base64 import b64encode

from tests.rigs.forge_gitlab import FakeGitLab
from tests.rigs.forge_server import RefusedError, Reply, Token, route

PROJECT = "/projects/{id}"
HOOK_KINDS = (
    "issues merge_requests note tag_push job pipeline deployment confidential_issues wiki_page"
)
MAX_SCHEDULES = 10  # On GitLab.com's Free plan.


class GitLabWithSettings(FakeGitLab):
    maintainer_token = "maintainer-token-for-tests"

    def __init__(self, **options):
        super().__init__(**options)
        self.add_account("maintainer", "write")
        self.tokens[self.maintainer_token] = Token("maintainer", {"scope": "api"})
        self.rules, self.triggers, self.hooks, self.schedules = {}, [], [], []
        self.variables, self.group_variables = [], []

    def add_variable(self, key, value="a-dummy-value", scope="*", group=False, **fields):
        variable = {"key": key, "value": value, "environment_scope": scope}
        variable |= {"protected": True, "masked": True, "variable_type": "env_var"} | fields
        (self.group_variables if group else self.variables).append(variable)

    def protect(self, name, push=40, merge=40):
        levels = {"push_access_levels": push, "merge_access_levels": merge}
        self.rules[name] = {key: [{"access_level": level}] for key, level in levels.items()}
        self.rules[name] |= {"name": name, "allow_force_push": False}
        return self.rules[name]

    def _checked(self, call, template, reply):
        if template == PROJECT and reply.status == 200:
            group = {"kind": "group", "full_path": self.path.rpartition("/")[0]}
            reply.body |= {"namespace": group, "default_branch": self.default_branch}
        return super()._checked(call, template, reply)

    @route("GET", PROJECT + "/repository/files/{path}")
    def get_file(self, call, project, path):
        self._allow(call, project)
        if (text := self.git("show", f"{call.query['ref']}:{path}")) is None:
            raise RefusedError(404, "404 File Not Found")
        return Reply(200, {"content": b64encode(f"{text}\n".encode()).decode()})

    @route("GET", PROJECT + "/ci/lint")
    def lint(self, call, project):
        self._allow(call, project)
        merged = self.merged_pipeline_file(self.default_branch)
        return Reply(200, {"valid": bool(merged), "merged_yaml": merged or None})

    def merged_pipeline_file(self, ref):
        """Return .gitlab-ci.yml, followed by the files that it includes with `local`."""
        own = self.git("show", f"{ref}:.gitlab-ci.yml") or ""
        included = re.findall(r"local: *([\w./-]+)", own)
        return "\n".join([own, *(self.git("show", f"{ref}:{path}") or "" for path in included)])

    @route("POST", PROJECT + "/repository/commits")
    def create_commit(self, call, project):
        self._maintainer(call, project)
        branch, start = call.body["branch"], call.body.get("start_branch")
        if start and self.tip(branch):
            raise RefusedError(400, f"A branch called '{branch}' already exists")
        if not (parent := self.tip(start or branch)):
            raise RefusedError(400, "You can only create or edit files when you are on a branch")
        if branch in self.rules and self.rules[branch]["push_access_levels"][0]["access_level"] < 1:
            raise RefusedError(403, "You are not allowed to push into this branch")
        message = call.body["commit_message"]
        stream = f"commit refs/heads/{branch}\ncommitter M <m@example.invalid> now\n"
        stream += f"data {len(message.encode())}\n{message}\nfrom {parent}\n"
        for action in call.body["actions"]:
            path, text = action["file_path"], action["content"]
            exists = self.git("cat-file", "-e", f"{parent}:{path}") is not None
            if exists != (action["action"] == "update"):
                state = "already exists" if exists else "doesn't exist"
                raise RefusedError(400, f"A file with this name {state}")
            stream += f"M 644 inline {path}\ndata {len(text.encode())}\n{text}\n"
        command = ["git", "fast-import", "--quiet", "--date-format=now"]
        env = os.environ | {"GIT_DIR": str(self.origin)}
        subprocess.run(command, input=stream.encode(), env=env, check=True)
        return Reply(201, {"id": self.tip(branch)})

    @route("GET", PROJECT + "/protected_branches/{name}")
    def get_rule(self, call, project, name):
        self._maintainer(call, project)
        if name not in self.rules:
            raise RefusedError(404, "404 Not found")
        return Reply(200, self.rules[name])

    @route("POST", PROJECT + "/protected_branches")
    def create_rule(self, call, project):
        self._maintainer(call, project)
        if (name := call.body["name"]) in self.rules:
            raise RefusedError(409, f"Protected branch '{name}' already exists")
        levels = call.body["push_access_level"], call.body["merge_access_level"]
        return Reply(201, self.protect(name, *levels))

    @route("DELETE", PROJECT + "/protected_branches/{name}")
    def delete_rule(self, call, project, name):
        del self.rules[self.get_rule(call, project, name).body["name"]]
        return Reply(204)

    @route("GET", PROJECT + "/triggers")
    def list_triggers(self, call, project):
        self._maintainer(call, project)
        # Only its owner sees more of a token.
        return self._page(call, [t | {"token": t["token"][:4]} for t in self.triggers], 20)

    @route("POST", PROJECT + "/triggers")
    def create_trigger(self, call, project):
        self._maintainer(call, project)
        number = next(self._ids)
        self.triggers.append({"id": number, "token": f"glptt-dummy-{number}", **call.body})
        return Reply(201, self.triggers[-1])

    @route("DELETE", PROJECT + "/triggers/{trigger_id}")
    def delete_trigger(self, call, project, number):
        return self._remove(call, project, self.triggers, number)

    @route("GET", PROJECT + "/hooks")
    def list_hooks(self, call, project):
        self._maintainer(call, project)
        return self._page(call, list(map(_shown, self.hooks)), 20)

    @route("POST", PROJECT + "/hooks")
    def create_hook(self, call, project):
        self._maintainer(call, project)
        hook = {f"{kind}_events": False for kind in HOOK_KINDS.split()} | {"push_events": True}
        hook |= {"id": next(self._ids), "description": None, "url_variables": []}
        hook |= {"alert_status": "executable", **call.body}
        if set(re.findall(r"\{(\w+)\}", hook["url"])) - {v["key"] for v in hook["url_variables"]}:
            raise RefusedError(422, "Invalid URL template. Missing keys")
        self.hooks.append(hook)
        return Reply(201, _shown(hook))

    @route("PUT", PROJECT + "/hooks/{hook_id}")
    def edit_hook(self, call, project, number):
        hook = self._setting(call, project, self.hooks, number)
        if call.body["url"] != hook["url"]:
            hook["url_variables"] = []
        hook.update(call.body)
        return Reply(200, _shown(hook))

    @route("DELETE", PROJECT + "/hooks/{hook_id}")
    def delete_hook(self, call, project, number):
        return self._remove(call, project, self.hooks, number)

    @route("GET", PROJECT + "/pipeline_schedules")
    def list_schedules(self, call, project):
        self._maintainer(call, project)
        return self._page(call, self.schedules, 20)

    @route("POST", PROJECT + "/pipeline_schedules")
    def create_schedule(self, call, project):
        self._maintainer(call, project)
        if len(self.schedules) >= MAX_SCHEDULES:
            limit = f"Maximum number of ci pipeline schedules ({MAX_SCHEDULES}) exceeded"
            raise RefusedError(400, {"base": [limit]})
        self.schedules.append({"id": next(self._ids), "active": True, **call.body})
        return Reply(201, self.schedules[-1])

    @route("DELETE", PROJECT + "/pipeline_schedules/{schedule_id}")
    def delete_schedule(self, call, project, number):
        return self._remove(call, project, self.schedules, number)

    @route("GET", PROJECT + "/variables")
    def list_variables(self, call, project):
        self._maintainer(call, project)
        return self._page(call, self.variables, 20)

    @route("GET", "/groups/{id}/variables")
    def list_group_variables(self, call, group):
        self._maintainer(call, None)
        return self._page(call, self.group_variables, 20)

    def _maintainer(self, call, project):
        if self._allow(call, project) != "maintainer":
            raise RefusedError(403, "403 Forbidden")

    def _setting(self, call, project, entries, number):
        self._maintainer(call, project)
        for entry in entries:
            if entry["id"] == number:
                return entry
        raise RefusedError(404, "404 Not found")

    def _remove(self, call, project, entries, number):
        entries.remove(self._setting(call, project, entries, number))
        return Reply(204)


def _shown(hook):
    return hook | {"url_variables": [{"key": each["key"]} for each in hook["url_variables"]]}
