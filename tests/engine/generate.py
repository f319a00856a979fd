"""Generate random workflows that use every graph rule. Callers skip the few invalid ones."""

from tests.engine.model import ancestors, loop_range

ENDS = {"good": "succeeded", "bad": "failed"}


class Generator:
    def __init__(self, random, gated=False, builds=False, ends=False):
        """`gated` adds many approvals, sub-workflows and deliveries. `builds` adds artifacts,
        and `ends` many prompts with limits and `on_limit`."""
        self.builds, self.ends = builds, ends
        self.random, self.count, self.gated = random, 0, gated
        self.files, self.inputs = {}, {}
        self.with_limits = ends or self.chance(0.35)
        self.with_branches = gated or self.chance(0.5)
        self.with_deliveries = self.with_branches and (gated or self.chance(0.25))
        main = self.workflow(depth=0, outer=[], on_branch=False, in_file=False)
        self.files["main"] = main | {"inputs": dict.fromkeys(self.inputs, "json")}

    def chance(self, odds):
        return self.random.random() < odds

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
        if visible and self.chance(0.4):
            step["if"] = self.condition(visible, always=True)
        kinds = ["command"] * 8 + ["prompt"] * 3 + ["end", "end", "approve", "choose"]
        kinds += ["approve"] * 9 * self.gated + ["prompt"] * 12 * self.ends
        kind = self.random.choice(kinds + ["workflow"] * (10 if self.gated else 4) * (depth < 2))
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
        if self.with_branches and self.chance(0.6):
            modes = ["new"] * 4 + ["read-only", "checkout"] + ["continue"] * 3 * on_branch
            step["workspace"] = self.random.choice(modes)
        on_branch = step.get("workspace", "new" if on_branch else "") in ("new", "continue")
        if kind != "workflow":
            step |= {kind: "work", "output": {"ok": "boolean"}}
            if self.builds and self.chance(0.6):
                step["artifacts"] = ["out"]
        elif self.chance(0.3):
            step["workflow"] = name = self.name("w")
            self.files[name] = self.workflow(depth + 1, [], on_branch, True)
        else:
            step["workflow"] = self.workflow(depth + 1, visible, on_branch, in_file)
        if self.with_deliveries and step.get("workspace") == "new" and self.chance(0.6):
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

    def approval(self):
        return {"message": "Go on?", "required": self.chance(0.6)}

    def limits(self, budget):
        limits = {}
        if self.with_limits and self.chance(0.25):
            limits["timeout"] = f"{self.random.randint(1, 12)}s"
        if self.with_limits and budget and self.chance(0.25):
            amount = self.random.randint(3, 8 if self.ends else 20)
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
        self.inputs[name := self.name("list")] = items
        limit = {"max_parallel": self.random.randint(1, 2)} if self.chance(0.5) else {}
        return {"items": f"inputs.{name}", **limit}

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
        outcomes = ("success", "success", "failed", "skipped", "cancelled", "timeout")
        options = [f"outcome == '{self.random.choice(outcomes)}'"]
        if "for_each" not in step:
            options += ["outputs.ok"] * 2 * ("output" in step)
            options += ["limit == 'timeout'", "limit == 'budget'"] * ("on_limit" in step)
            options += ["choice == 'left'"] * 2 * ("choose" in step)
            options += ["choice == 'yes'", "choice == 'no'"] * ("approve" in step)
            child = step.get("workflow", {})
            child = self.files[child] if isinstance(child, str) else child
            options += [f"end == '{end}'" for end in child.get("ends", ())]
        return "!" * self.chance(0.35) + f"steps.{step['id']}.{self.random.choice(options)}"
