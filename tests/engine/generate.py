"""Generate random workflows that use every graph rule. Callers skip the few invalid ones."""

from tests.engine.model import ancestors, loop_range

ENDS = {"good": "succeeded", "bad": "failed"}


def inheriting(flow):
    """Yield the steps of a file that take their workspace from its caller."""
    for step in flow["steps"]:
        if "workspace" not in step:
            yield step
            if isinstance(step.get("workflow"), dict):
                yield from inheriting(step["workflow"])


class Generator:
    def __init__(self, random, gated=False, builds=False, ends=False, extras=False):
        """`gated` adds many approvals, sub-workflows and deliveries. `builds` adds artifacts,
        and `ends` many prompts with limits and `on_limit`. `extras` adds `finally`, `on_limit` on
        workflows, default inputs, `answer`, files with a workspace and deliveries inside one."""
        self.builds, self.ends, self.extras = builds, ends, extras
        self.random, self.count, self.gated = random, 0, gated
        self.files, self.inputs = {}, {}
        self.types, self.defaults = {}, {}  # of the file being made, whose caller gives `inputs`
        self.may_open = True  # whether a file called from here may have `workspace: new`
        self.with_limits = ends or self.chance(0.6 if extras else 0.35)
        self.with_branches = gated or self.chance(0.5)
        self.with_deliveries = self.with_branches and (gated or extras or self.chance(0.25))
        opens = self.with_branches and self.extra(0.4)
        self.may_open = not opens
        main = self.workflow(depth=0, outer=[], on_branch=opens, in_file=False)
        if self.extra(0.6):
            main["finally"] = self.teardown()
        if extras:
            steps = [s for s in main["steps"] + main.get("finally", []) if "for_each" not in s]
            names = [step["id"] for step in steps if "output" in step]
            main["outputs"] = {name: f"steps.{name}.outputs.ok" for name in names}
        self.files["main"] = {key: value for key, value in main.items() if value} | self.head(opens)

    def chance(self, odds):
        return self.random.random() < odds

    def extra(self, odds):
        """Like `chance`, but draws nothing without `extras`, so other seeds keep their meaning."""
        return self.extras and self.chance(odds)

    def head(self, opens):
        head = {"inputs": self.types} | ({"workspace": "new"} if opens else {})
        return head | ({"defaults": {"inputs": self.defaults}} if self.defaults else {})

    def input(self, kind, value, other):
        """Declare an input. Its value is given, is the default, or overrides the `other` one."""
        name = self.name("list" if kind == "json" else kind)
        self.types[name] = kind
        if self.extra(0.5):
            self.defaults[name] = value
        else:
            self.inputs[name] = value
            if self.extra(0.5):
                self.defaults[name] = other
        return f"inputs.{name}"

    def call(self, step, depth, on_branch):
        outer = self.types, self.defaults, self.inputs
        self.types, self.defaults, self.inputs = {}, {}, {}
        opens = self.with_branches and (on_branch or self.may_open) and self.extra(0.6)
        self.may_open = self.may_open and not opens
        step["workflow"] = name = self.name("w")
        self.files[name] = self.workflow(depth + 1, [], on_branch or opens, not self.extras)
        if self.extras:
            self.files[name] |= self.head(opens)
            for each in () if opens else inheriting(self.files[name]):
                each.pop("deliver", None)  # a file is checked without its caller's workspace
            step |= {"with": self.inputs} if self.inputs else {}
        self.types, self.defaults, self.inputs = outer
        return opens

    def teardown(self):
        steps = {}
        for _ in range(self.random.randint(1, 4)):
            name, needs = self.name("f"), [each for each in steps if self.chance(0.5)]
            steps[name] = {"id": name, "needs": needs, "command": "x", "output": {"ok": "boolean"}}
            if needs and self.chance(0.5):
                visible = [steps[each] for each in sorted(ancestors(steps, name))]
                steps[name]["if"] = self.condition(visible, always=True)
            steps[name] |= self.limits(budget=False)
        return list(steps.values())

    def name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def workflow(self, depth, outer, on_branch, in_file):
        steps = {}
        for _ in range(self.random.randint(1, 3) if depth else self.random.randint(2, 6)):
            usable = [
                name for name, step in steps.items() if "command" in step or "end" not in step
            ]
            needs = self.random.sample(
                usable, min(len(usable), self.random.choice([0, 1, 1, 1, 2, 3]))
            )
            name = self.name("s")
            steps[name] = {"id": name, "needs": needs}
            visible = [steps[each] for each in sorted(ancestors(steps, name))] + outer
            self.fill(steps[name], visible, depth, on_branch, in_file)
        flow = {"steps": list(steps.values())}
        if self.chance(0.15):
            flow["loop"] = self.loop(flow["steps"])
            self.look_back(steps, list(steps))
        elif self.chance(0.4):
            self.step_loop(steps)
        if self.chance(0.3):
            self.random.shuffle(flow["steps"])  # file order implies nothing
        if used := {step["end"] for step in flow["steps"] if "end" in step}:
            flow["ends"] = {name: ENDS[name] for name in sorted(used)}
        return flow | self.limits(budget=True)

    def fill(self, step, visible, depth, on_branch, in_file):
        if visible and self.chance(0.25 if self.extras else 0.4):
            step["if"] = self.condition(visible, always=True)
        kinds = ["command"] * 8 + ["prompt"] * 3 + ["end", "end", "approve", "choose"]
        kinds += ["approve"] * 9 * self.gated + ["prompt"] * 12 * self.ends
        kinds += (["prompt"] * 7 + ["answer"] * 2) * self.extras
        nested = 10 if self.gated or self.extras else 4
        kind = self.random.choice(kinds + ["workflow"] * nested * (depth < 2))
        if kind == "end":
            step["end"] = self.random.choice(list(ENDS))
        elif kind == "approve":
            step["approve"] = self.approval()
        elif kind == "choose":
            step["choose"] = {"message": "Which?", "options": ["left", "right"]}
        else:
            self.action(step, kind, visible, depth, on_branch, in_file)
        if kind not in ("end", "choose") and self.chance(0.1):
            step["continue_on_failure"] = True

    def action(self, step, kind, visible, depth, on_branch, in_file):
        shares = on_branch and self.extra(0.6)  # most steps of a worktree stay in it
        if self.with_branches and not shares and self.chance(0.6):
            modes = ["new"] * 4 + ["read-only", "checkout"] + ["continue"] * 3 * on_branch
            step["workspace"] = "new" if kind == "answer" else self.random.choice(modes)
        on_branch = step.get("workspace", "new" if on_branch else "") in ("new", "continue")
        writes = on_branch and kind != "answer" and (kind != "command" or "workspace" in step)
        may_open = self.may_open
        self.may_open = may_open and "workspace" not in step
        if kind != "workflow":
            step |= {kind: "work", "output": {"ok": "boolean"}}
            if self.builds and kind != "answer" and self.chance(0.6):
                step["artifacts"] = ["out"]
        elif self.chance(0.3):
            writes = self.call(step, depth, on_branch) or writes
        else:
            step["workflow"] = self.workflow(depth + 1, visible, on_branch, in_file)
        self.may_open = may_open
        may_deliver = writes if self.extras else step.get("workspace") == "new"
        self.options(step, kind, visible, may_deliver, in_file)

    def options(self, step, kind, visible, may_deliver, in_file):
        if self.with_deliveries and may_deliver and self.chance(0.6):
            step["deliver"] = self.random.choice(["pr", "push"])
        if self.chance(0.12):
            step["allow_failure"] = True
        if self.chance(0.2) and not in_file:
            step["for_each"] = self.fan_out()
        elif self.chance(0.12):
            step["approve"] = self.approval()
        elif self.chance(0.08):
            step["break"] = self.condition([step, *visible])
        elif self.chance(0.08) and kind == "command":
            step["end"] = self.random.choice(list(ENDS))
        step |= self.limits(budget=kind != "command")
        has_limit = "timeout" in step or "budget" in step
        if self.ends and kind == "prompt" and has_limit and "for_each" not in step:
            step["on_limit"] = "end_turn"
        if kind == "workflow" and self.with_limits and "for_each" not in step and self.extra(0.7):
            while not {"timeout", "budget"} & set(step):
                step |= self.limits(budget=True)
            step["on_limit"] = "end_turn"

    def approval(self):
        return {"message": "Go on?", "required": self.chance(0.6)}

    def limits(self, budget):
        limits = {}
        if self.with_limits and self.chance(0.25):
            limits["timeout"] = f"{self.random.randint(1, 12) + 400 * self.extra(0.1)}s"
        if self.with_limits and budget and self.chance(0.25):
            amount = self.random.randint(3, 8 if self.ends or self.extra(0.5) else 20)
            amounts = {"tokens": amount, "usd": (23 - amount) / 100}
            units = [["tokens"], ["usd"], ["tokens", "usd"]][amount % 3]
            limits["budget"] = {unit: amounts[unit] for unit in units}
        return limits

    def fan_out(self):
        items = []
        for index in range(self.random.randint(0, 4)):
            after = [item["id"] for item in items if self.chance(0.3)]
            items.append({"id": f"i{index}", "after": after})
        self.random.shuffle(items)
        source = self.input("json", items, [])
        limit = {"max_parallel": self.random.randint(1, 2)} if self.chance(0.5) else {}
        if limit and self.extra(0.6):
            most = limit["max_parallel"]
            limit["max_parallel"] = "{{ " + self.input("number", most, 3 - most) + " }}"
        return {"items": source, **limit}

    def loop(self, readable):
        condition = {"while": self.condition(readable)} if self.chance(0.6) else {}
        return {"max_iterations": self.random.randint(1, 3), **condition}

    def step_loop(self, steps):
        name = self.random.choice(list(steps))
        before = [name, *sorted(ancestors(steps, name))]
        steps[name]["loop"] = self.loop([steps[each] for each in before])
        steps[name]["loop"]["back_to"] = self.random.choice(before)
        inside = loop_range(steps, name)
        if "for_each" in steps[name] or any({"end", "break"} & set(steps[n]) for n in inside):
            del steps[name]["loop"]
        else:
            self.look_back(steps, inside)

    def look_back(self, steps, inside):
        reader = self.random.choice(inside)
        later = [steps[each] for each in inside if reader in ancestors(steps, each)]
        if later and self.chance(0.5):
            steps[reader]["if"] = "!" + self.atom(self.random.choice(later)).lstrip("!")

    def condition(self, readable, always=False):
        atoms = [self.atom(self.random.choice(readable)) for _ in range(self.random.randint(1, 2))]
        if always and self.chance(0.25):
            return " && ".join(["always()", *atoms[1:]])
        return self.random.choice([" || ", " || ", " && "]).join(atoms)

    def atom(self, step):
        if self.extra(0.1):
            return self.input("boolean", (value := self.chance(0.7)), not value)
        outcomes = ("success", "success", "failed", "skipped", "cancelled", "timeout")
        options = [f"outcome == '{self.random.choice(outcomes)}'"]
        if self.extras and {"output", "workflow"} & set(step):
            options += ["failure", "failure.code == 'command_failed'"]
        if "for_each" not in step:
            options += ["pr"] * 2 * (self.extras and step.get("deliver") == "pr")
            options += ["outputs.ok"] * 2 * ("output" in step)
            options += ["limit == 'timeout'", "limit == 'budget'"] * ("on_limit" in step)
            options += ["choice == 'left'"] * 2 * ("choose" in step)
            options += ["choice == 'yes'", "choice == 'no'"] * ("approve" in step)
            child = step.get("workflow", {})
            child = self.files[child] if isinstance(child, str) else child
            options += [f"end == '{end}'" for end in child.get("ends", ())]
        return "!" * self.chance(0.35) + f"steps.{step['id']}.{self.random.choice(options)}"
