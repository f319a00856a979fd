"""Find what one step requires and one driver lacks."""

import re
from collections.abc import Iterator
from functools import cache

from runner.engine import mcp, requirements
from runner.engine.agent_work import touches_agent_work
from runner.engine.choice import model_for, tool_for
from runner.engine.end_turn import CODES, is_wanted
from runner.engine.limits import budget_left
from runner.engine.lineage import (
    mode_of,
    runs_in_worktree,
    takes_default_workspace,
    used_branch_node,
)
from runner.engine.messages import (
    Capabilities,
    Confinement,
    DriverProfile,
    EnvScope,
    Failure,
)
from runner.engine.node import Node
from runner.engine.once import lost_jobs_around
from runner.engine.run import Run, is_built_in
from runner.engine.transitions import failure
from runner.errors import Code
from runner.language.confinement import ISOLATION_LEVELS
from runner.language.definition import (
    Agent,
    CommandAction,
    PromptAction,
    Requirements,
)

Gap = tuple[str, str]  # an unmet requirement: its name in `missing` or `unenforced`, and its text


class Matcher:
    """Compares one step's requirements with one driver's profile."""

    def __init__(self, run: Run, node: Node, profile: DriverProfile, fallback: int = 0) -> None:
        self.run, self.node, self.profile = run, node, profile
        self.step, self.can = node.step, profile.can
        requires, setup, self.confined = requirements.inherited(node)
        self.defaults_to_sandbox = (
            run.is_open_to_outsiders and not requires.isolation and touches_agent_work(run, node)
        )
        if self.defaults_to_sandbox or run.is_fork:
            requires = requires._replace(isolation="sandbox")
        self.requires: Requirements = requires
        self.setup = setup if runs_in_worktree(run, node) and not run.is_fork else None
        self.servers = mcp.servers_of(run.definitions, node)
        self.own_secrets = [*requires.env, *mcp.keys_of(self.servers)]
        of_setup = self.setup.env if self.setup else ()
        self.secrets = list(dict.fromkeys((*self.own_secrets, *of_setup)))
        action = self.step.action
        self.is_command = isinstance(action, CommandAction)
        self.prompt = action if isinstance(action, PromptAction) else None
        self.tool = tool_for(node, run.definitions, profile, fallback)
        self.choice = model_for(run, node, self.tool, fallback)
        self.custom_tool = run.definitions.config.custom_tools.get(self.tool or "")
        provide = [*requires.env, *(self.custom_tool.env if self.custom_tool else ())]
        if run.schedule.guarded_secrets is None:
            run.schedule.guarded_secrets = requirements.guarded_secrets(run.definitions)
        withhold = sorted(run.schedule.guarded_secrets.difference(provide))
        self.env_scope = EnvScope(provide=list(dict.fromkeys(provide)), withhold=withhold)
        env = self.can.get("env", False)
        self.scopes_env = env is not False and (env != "commands" or self.is_command)

    def env_conflict(self) -> Failure | None:
        for name in self.step.env:
            if name in self.secrets or name in self.run.definitions.secrets:
                message = (
                    f"Its `env` sets {name}, which is a secret that the driver provides. "
                    "Rename the variable, and list the secret under `requires.env` to get it."
                )
                return failure(Code.ENV_CONFLICT, message)
        return None

    def unnamed_workspace(self) -> Failure | None:
        """Fail a step with secrets that would run on earlier commits without naming a workspace.

        `baton check` catches this, except for commits that arrive through an item's `after`.
        """
        node = self.node
        if self.requires.env and node.incoming and takes_default_workspace(self.run, node):
            message = (
                f"It requires {self.requires.env[0]}, and follows the work of another step. Add "
                "`workspace: read-only` to see that work, or `workspace: checkout` to go without."
            )
            return failure(Code.WORKSPACE_BASE, message)
        return None

    def policy_gaps(self) -> Iterator[Gap]:
        allowed = self.profile.allow_env
        # Include a custom tool's secrets, or a project's config could bypass `allow.env`.
        names = dict.fromkeys([*self.secrets, *self.env_scope["provide"]])
        if allowed is not None and (refused := [name for name in names if name not in allowed]):
            yield "policy.env", f"{', '.join(refused)} in this machine's allow.env"
        is_online = self.requires.network or any(s.url or s.network for s in self.servers.values())
        if is_online and not self.profile.allow_network:
            yield "policy.network", "the network, which this machine's allow.network refuses"

    def secret_gaps(self) -> Iterator[Gap]:
        env = self.can.get("env", False)
        if isinstance(env, list):
            missing = (name for name in self.secrets if name not in env)
            yield from ((f"env.{name}", f"the secret {name}") for name in missing)
        elif (self.secrets and not env) or (self.own_secrets and not self.scopes_env):
            yield "env", f"a driver that can provide {', '.join(self.secrets)}"

    def placement_gaps(self) -> Iterator[Gap]:
        node, can = self.node, self.can
        if self.setup and not can.get("setup"):
            yield "setup", "a driver that runs setup"
        branch_node = used_branch_node(node)
        opens = ["new"] if branch_node and not branch_node.tip else []
        for mode in dict.fromkeys([*opens, mode_of(self.run, node)]):
            if mode != "checkout" and mode not in can.get("workspace", ()):
                yield f"workspace.{mode}", f"a `{mode}` workspace"
        # A settled step runs only as a rebuild, which does not use its branch's worktree.
        owner = branch_node.owner if branch_node else None
        if owner and owner != self.profile.identity and not node.settled:
            yield "workspace.owner", f"its worktree, which is with {owner['machine']}"
        for label in self.requires.labels:
            if label not in can.get("labels", ()):
                yield f"label.{label}", f"the label {label}"
        if self.is_command and not can.get("exec", True):
            yield "exec", "a driver that runs commands"
        if self.requires.host and not can.get("host"):
            yield "host", "a driver that runs it on its own machine"
        if "only" in can and not self._is_included(tuple(can["only"])):
            yield "only", "a driver whose --only includes it"

    def _is_included(self, globs: tuple[str, ...]) -> bool:
        # The job in which the run stops may be its last, so it does `finally` whatever it lists.
        # But globs that match no step are how a job with a write token stays clear of commands.
        if self.node.parent.is_finally:
            outermost = tuple(re.split(r"[.\[]", glob)[0] for glob in globs)
            steps = (each for each in self.run.root.children.values() if not each.is_finally)
            if any(matches_globs(step, outermost) for step in steps):
                return True
        return matches_globs(self.node, globs)

    def prompt_gaps(self) -> Iterator[Gap]:
        if not self.prompt:
            return
        if "tools" in self.can:
            is_implied = self.custom_tool and self.tool != self.prompt.tool
            if self.tool not in self.can["tools"] and not is_implied:
                yield f"tool.{self.tool}", f"{self.tool} to be installed"
        elif self.prompt.tool and not self.run.is_dry_run:
            yield f"tool.{self.tool}", f"a driver that lists {self.tool} among its tools"
        elif self.choice.needs_tool and not self.run.is_dry_run:
            yield "tools", "a driver that lists its tools, since its model is an alias"
        if self.prompt.is_unattended and not self.can.get("unattended"):
            yield "unattended", "a driver that starts its tool so that it asks nothing"
        if self.servers and not self.can.get("mcp"):
            yield "mcp", "a driver that runs MCP servers"
        yield from self._limit_gaps(self.run.definitions.agent_for(self.prompt, self.tool))
        if self.prompt.interactive:
            if not self.can.get("hitl"):
                yield "hitl", "a person at a terminal"
        elif left := budget_left(self.run, self.node):
            # A command may report only a cost. An ACP agent's may come from partial counts.
            tool = self.custom_tool
            lacks_count = tool and not tool.tokens and ("tokens" in left or tool.is_acp)
            if lacks_count or not self.can.get("tokens"):
                yield "tokens", "a driver and a tool that count tokens, since it has a budget"

    def _is_able(self, tools: bool | list[str]) -> bool:
        """Whether a capability, declared for every tool or for some, covers the step's."""
        return tools if isinstance(tools, bool) else self.tool in tools

    def _limit_gaps(self, agent: Agent | None) -> Iterator[Gap]:
        if not agent or (agent.tools is None and not agent.denied_tools):
            return
        says = f"as {agent.file} says" + f", which {self.tool} cannot do here" * bool(self.tool)
        if not self._is_able(self.can.get("limit_tools", False)):
            yield "limit_tools", f"its tools limited {says}"
        elif agent.limits_reads and not self._is_able(self.can.get("limit_reads", False)):
            yield "limit_reads", f"its reading limited to paths {says}"

    def confinement_gaps(self) -> Iterator[Gap]:
        if self._network() is not None and not self._can_limit_network():
            why = "" if self.profile.allow_network else ", as this machine's allow.network asks"
            yield "network", f"a driver that can limit the network{why}"
        if self._lacks_sandbox() and not self.run.is_fork:
            why = ", since outsiders can cause the event that started this run"
            yield "isolation", "sandbox isolation" + why * self.defaults_to_sandbox

    def strict_gaps(self) -> Iterator[Gap]:
        """Yield what `requires.strict` insists on, even with --best-effort."""
        if self.confined.has_strict_network and not self._can_limit_network():
            yield "network", "a driver that can limit the network, which is `strict`"
        wanted, level = self.confined.strict_isolation, self.can.get("isolation", "none")
        if ISOLATION_LEVELS.index(level) < ISOLATION_LEVELS.index(wanted):
            yield "isolation", f"{wanted} isolation, which is `strict`"

    def fork_gaps(self) -> Iterator[Gap]:
        """Yield what a step on a fork's head cannot do without, even with --best-effort."""
        if self.run.is_fork and self._lacks_sandbox():
            yield "isolation", "sandbox isolation to read a fork's code (see `baton doctor`)"
        if self.run.is_fork and not (is_built_in(self.profile.identity) or self.run.is_dry_run):
            yield "fork", "Baton's own driver, which keeps an agent from running a fork's code"

    def _lacks_sandbox(self) -> bool:
        return self.requires.isolation == "sandbox" and self.can.get("isolation") != "sandbox"

    def best_effort_gaps(self) -> Iterator[Gap]:
        can = self.can
        if self.requires.isolation == "worktree" and can.get("isolation", "none") == "none":
            yield "isolation", "worktree isolation"
        has_turns = self.prompt and self.run.definitions.max_turns(self.prompt, self.tool)
        if has_turns and not self._is_able(can.get("max_turns", False)):
            yield "max_turns", "a tool that limits turns"
        if is_wanted(self.node) and not can.get("end_turn"):
            yield "on_limit", "a driver that can end an agent's turn at a limit"
        if self.env_scope["withhold"] and not self.scopes_env:
            yield "env", "a driver that withholds other steps' secrets"
        if self.step.is_interactive and budget_left(self.run, self.node):
            yield "budget", "its tokens counted, which cannot be done at a terminal"

    def may_have_run(self) -> Failure | None:
        run, node = self.run, self.node
        for job in lost_jobs_around(node) if self.step.once else ():
            if job["id"] not in node.cleared and ("can" not in job or self._fits(job["can"])):
                message = (
                    f"{job['why']}. The step is marked `once`, and may have run already. Check "
                    f"that, then run `baton retry {run.id} '{node.path}'` to run it, or start a "
                    "new run."
                )
                return failure(Code.INTERRUPTED, message)
        return None

    def _fits(self, declared: Capabilities) -> bool:
        """Whether a driver like this one, but with these capabilities, could have run the step."""
        can: Capabilities = {**self.can}
        can.pop("only", None)
        check = Matcher(self.run, self.node, self.profile._replace(can=can | declared))
        return not any([*check.secret_gaps(), *check.placement_gaps()])

    def missing_env(self) -> Failure | None:
        for name in self.secrets:
            if name not in self.profile.secrets:
                secret = self.run.definitions.secrets.get(name)
                about = f" ({secret.description})" if secret and secret.description else ""
                source = f" Get one at {secret.url}" if secret and secret.url else ""
                hint = self.profile.secret_hint.format(key=name)
                message = f"It requires {name}{about}, which is unset or empty. {hint}{source}"
                return failure(Code.MISSING_ENV, message)
        return None

    def missing_model(self) -> Failure | None:
        return failure(Code.MODEL_UNAVAILABLE, self.choice.problem) if self.choice.problem else None

    def unended_turn(self) -> Failure | None:
        """Fail a step that reached its limit under another driver, if this cannot finish it."""
        limit = self.node.ending
        if limit and not (self.node.settled or self.can.get("end_turn")):
            message = f"It reached its `{limit}`, and this driver cannot end a turn at a limit."
            return failure(CODES[limit], message)
        return None

    def confinement(self) -> Confinement:
        confine = Confinement()
        network, wanted = self._network(), self.requires.isolation
        if network is not None and self._can_limit_network():
            confine["network"] = list(network) or False
        if wanted:
            level = min(wanted, self.can.get("isolation", "none"), key=ISOLATION_LEVELS.index)
            if level != "none":
                confine["isolation"] = level
        if self.confined.is_strict_sandbox:
            confine["strict"] = True
        return confine

    def _can_limit_network(self) -> bool:
        can = self.can.get("network", False)
        return can is True or (can == "commands" and self.is_command and not self._network())

    def _network(self) -> tuple[str, ...] | None:
        """Return the only hosts that the step may reach, or None if it may reach any."""
        network = self.requires.network if self.profile.allow_network else False
        return None if network is None or network is True else network or ()


def matches_globs(node: Node, globs: tuple[str, ...]) -> bool:
    """Whether the node's path, or that of an enclosing step, matches one of the globs."""
    pattern = _glob_pattern(globs)
    return any(pattern.fullmatch(each.path) for each in node.lineage() if not each.is_root)


@cache
def _glob_pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    # Not fnmatch: the brackets in `build[0]` are part of the path.
    escaped = (re.escape(re.sub(r"\*+", "*", glob)) for glob in globs)
    return re.compile("|".join(glob.replace(r"\*", ".*").replace(r"\?", ".") for glob in escaped))
