"""A simple, slow reference model of the rules. It shares no code with the engine.

It takes workflows as the dictionaries that `generate.py` makes, and re-examines the whole run after
each change.
"""

import re
from collections import Counter

STOPPED = ("failed", "cancelled")
SETTLED = (*STOPPED, "succeeded", "skipped")
GRACE = 300
FINALLY = {"id": "finally", "needs": [], "workspace": "checkout", "timeout": "600s"}
CODES = {"timeout": "timeout", "budget": "budget_exceeded", "max_turns": "max_turns"}


def reads(value):
    return set(re.findall(r"steps\.(\w+)", str(value)))


def ancestors(steps, name):
    return {each for need in steps[name]["needs"] for each in {need} | ancestors(steps, need)}


def loop_range(steps, name):
    start = steps[name]["loop"]["back_to"]
    before = ancestors(steps, name) | {name}
    return [each for each in steps if each in before and start in ancestors(steps, each) | {each}]


def reads_answer(condition, name):
    return bool(re.search(rf"steps\.{name}\.(choice|outcome)", condition))


class Pass:
    """One run of a step, of an item, or of the whole workflow."""

    def __init__(self, path, number, step, parent):
        self.path, self.number, self.step, self.parent = path, number, step, parent
        self.status, self.code, self.timed_out = "pending", None, False
        self.ready = self.is_item = self.is_fan_out = self.begun = self.is_leased = False
        self.flow = self.outputs = self.end = self.choice = self.why_skipped = None
        self.started = self.commit = self.tip = self.earlier = None
        self.children, self.stops, self.reached = {}, set(), []
        self.incoming, self.carried, self.inside, self.after = [], [], [], []
        self.turn = self.round = 1
        self.spent, self.spent_before, self.losses = Counter(), Counter(), 0
        self.has_files = self.lost = self.failed_to_rebuild = False
        self.rebuilding = self.told_to_end = self.ended_at = None
        self.workspace, self.inputs, self.can_end = step.get("workspace"), None, True
        self.verdict = None  # of the run, while its `finally` is left
        self.to_deliver = self.pr = None
        self.deliveries, self.was_delivered = [], False  # those of its branch, oldest first

    @property
    def settled(self):
        return self.status in SETTLED

    @property
    def stopped(self):
        allowed = self.status == "failed" and self.step.get("allow_failure") and not self.is_item
        return self.status in STOPPED and not allowed

    @property
    def counts_against_parent(self):
        return self.stopped and (self.is_item or not self.step.get("continue_on_failure"))

    @property
    def ended_well(self):
        return bool(self.end) and self.flow["ends"][self.end] == "succeeded"

    @property
    def outcome(self):
        return "timeout" if self.timed_out else self.status.replace("succeeded", "success")

    @property
    def steps(self):
        return {step["id"]: step for step in self.flow["steps"]}

    @property
    def mode(self):
        if self.reads_base:
            return "read-only"
        if self.parent is None or self.workspace:
            return self.workspace or "checkout"
        if self.is_item or self.parent.mode not in ("new", "continue"):
            return self.parent.mode
        return "read-only" if {"command", "answer"} & set(self.step) else "continue"

    @property
    def reads_base(self):
        return "answer" in self.step and self.workspace == "new"

    @property
    def is_prompt(self):
        return bool({"prompt", "answer"} & set(self.step)) and not self.is_fan_out

    @property
    def names_workspace(self):
        return any(each.workspace for each in self.up())

    @property
    def branch_node(self):
        if self.reads_base:
            return None
        return next(
            (each for each in self.up() if each.mode == "new" and not each.is_fan_out), None
        )

    @property
    def ends_turn(self):
        return "on_limit" in self.step and self.is_prompt and self.can_end and not self.rebuilding

    @property
    def is_allowance(self):
        return "on_limit" in self.step and self.flow is not None

    @property
    def is_winding_down(self):
        return any(each.is_allowance and each.told_to_end for each in self.up())

    @property
    def has_turn(self):
        return self.status == "leased" or (self.status == "pending" and bool(self.spent))

    @property
    def takes_turns(self):
        """Whether its lease would need its worktree to itself."""
        if self.status == "delivering":
            return self.branch_node is not self
        return self.mode != "checkout" and self.branch_node is not None

    def input(self, name):
        return next(each.inputs for each in self.up() if each.inputs is not None)[name]

    def up(self):
        return [self, *(self.parent.up() if self.parent else [])]

    def down(self):
        return [self, *(each for child in self.children.values() for each in child.down())]

    def limit(self, key):
        if self.rebuilding:
            limits = [each.limit(key) for each in self.rebuilding.up() if each not in self.up()]
            return min((each for each in limits if each is not None), default=None)
        if self.verdict or (self.told_to_end and key != "timeout"):
            return None
        if self.told_to_end and not self.flow:
            return GRACE
        given = [{} if self.is_item else self.step, self.flow or {}]
        if key == "timeout":
            own = min((int(each[key][:-1]) for each in given if key in each), default=None)
            return max(own, GRACE) if own and self.told_to_end else own
        name, scale = ("usd", 100) if key == "cents" else (key, 1)
        budgets = [each.get("budget", {}) for each in given]
        return min((round(each[name] * scale) for each in budgets if name in each), default=None)


class Model:
    def __init__(self, workflows):
        self.workflows, self.passes, self.elapsed = workflows, {}, 0
        self.just_opened = []
        self.root = Pass("", 1, {}, None)
        self.root.flow = main = workflows["main"]
        self.root.workspace = main.get("workspace")
        self.root.inputs = main.get("defaults", {}).get("inputs", {}) | workflows["inputs"]
        self.last = None
        if "finally" in main:  # it joins the tree when the other steps have stopped
            self.last = Pass("finally", 1, FINALLY, self.root)
            self.last.flow, self.passes["finally"] = {"steps": main["finally"]}, [self.last]
        self.open(self.root)
        self.settle()

    # Operations of drivers and users.

    def offered(self, can_end=True, max_leases=None):
        """Return the first ready step whose worktree is free, and any builder it must run first."""
        nodes = self.root.down()
        leased = [n for n in nodes if n.is_leased and not n.settled]
        if max_leases and len(leased) >= max_leases:
            return None, None
        busy = [n.branch_node for n in leased if n.takes_turns]
        being_built = [n.rebuilding for n in nodes if n.status == "leased"]
        for node in nodes:
            if node.status not in ("pending", "delivering") or node.is_leased or not node.ready:
                continue
            if node.takes_turns and node.branch_node in busy:
                continue
            if node.status == "delivering":
                if not (later := self.overtaker(node)):
                    return node, None
                node.pr, node.was_delivered = later.pr, bool(later.pr)
                self.succeed(node)
                self.settle()
                return self.offered(can_end, max_leases)
            lost = self.lost_before(node)
            if node.told_to_end and not (can_end or lost):
                self.fail(node, CODES[node.told_to_end])
                self.settle()
                return self.offered(can_end, max_leases)
            if not lost:
                return node, None
            free = [n for n in nodes if n in lost and not (n in being_built or self.lost_before(n))]
            if free and all(map(self.may_run_again, lost)):
                return node, free[0]
            if free:
                self.fail(node, "missing_artifact")
                self.settle()
                return self.offered(can_end, max_leases)
        return None, None

    def overtaker(self, node):
        queue = node.branch_node.deliveries
        return next((each for each in queue[queue.index(node) + 1 :] if each.was_delivered), None)

    def delivered_before(self, node):
        queue = node.branch_node.deliveries
        return [each for each in queue[: queue.index(node)] if each.was_delivered]

    def builders(self, node):
        before = []
        for each in (n for n in node.up()[:-1] if n is not self.last):
            names = each.after if each.is_item else ancestors(each.parent.steps, each.step["id"])
            before += [each.parent.children[name] for name in names]
        return {inner for each in before for inner in each.down() if inner.has_files}

    def lost_before(self, node):
        lost = {each for each in self.builders(node) if each.lost}
        return lost.union(*map(self.lost_before, lost))

    def may_run_again(self, builder):
        later = [n for each in builder.up()[:-1] for n in self.followers(each)]
        was_judged = any(inner.choice for each in later for inner in each.down())
        step = builder.step
        return not (
            builder.failed_to_rebuild or (was_judged if builder.is_prompt else "approve" in step)
        )

    def followers(self, node):
        siblings = node.parent.children
        direct = [
            each
            for each in siblings.values()
            if node in (siblings[n] for n in (each.after if each.is_item else self.waits(each)))
        ]
        return set(direct).union(*map(self.followers, direct))

    def lease(self, node, builder=None, can_end=True):
        if node.status == "pending" and not builder:
            node.can_end = can_end
        node.status = "leased" if node.status == "pending" else node.status
        node.begun = node.is_leased = True
        if builder:
            node.rebuilding, node.started, node.spent_before = builder, None, node.spent
        for each in node.up():
            each.started = self.elapsed if each.started is None else each.started

    def report(self, node, outcome, outputs, commit, spent, *, files=False, lost=(), limit=None):
        for each in node.up():
            each.spent = each.spent + Counter(spent)
        builder, node.rebuilding = node.rebuilding, None
        if builder:
            node.started, node.spent_before = None, node.spent
        for each in lost:
            each.lost, node.started = True, None
        node.losses += bool(lost)
        if commit:
            node.commit = node.branch_node.tip = commit
        node.is_leased = False
        if lost and node.losses > 5:
            self.fail(node, "missing_artifact")
        elif outcome == "released":
            if node.told_to_end and node.status == "leased":
                node.started = None
            node.status = "pending" if node.status == "leased" else node.status
        elif builder:
            self.end_rebuild(node, builder, outcome, files)
        else:
            self.end_attempt(node, outcome, outputs, files, limit)
        self.apply_budgets(node)
        self.settle()

    def hand_over(self):
        """The job is lost with its leases, and another goes on."""
        for node in [n for n in self.root.down() if n.is_leased and not n.settled]:
            builder, node.rebuilding, node.is_leased = node.rebuilding, None, False
            if builder:
                node.started, node.spent_before = None, node.spent
            if node.status == "delivering":
                continue
            if node.told_to_end:
                self.stop(node, CODES[node.told_to_end])
            elif {"command", "approve"} <= set(node.step) and not builder:
                self.fail(node, "interrupted")
            else:
                node.status = "pending"
        self.settle()

    def apply_budgets(self, node):
        for each in reversed(node.up()):
            if each.settled or not self.overspent(each):
                continue
            if self.wind_down(each, "budget"):
                continue
            if not each.ends_turn:
                self.stop(each, "budget_exceeded")
            elif each.status != "delivering":
                self.tell_to_end(each, "budget")

    def wind_down(self, scope, limit):
        """Apply a workflow step's `on_limit`. Return whether that was possible."""
        if not scope.is_allowance or scope.told_to_end:
            return False
        left = [each for each in scope.down()[1:] if not each.settled]
        unbegun = [each for each in left if not self.has_begun(each)]
        agents = [each for each in left if each.is_prompt and each.has_turn]
        if any(self.asks(each.step) and not each.choice for each in unbegun):
            return False
        if any(each.status == "leased" and not each.can_end for each in agents):
            return False
        if any(each.rebuilding for each in left):
            return False
        scope.told_to_end, scope.ended_at, scope.started = limit, limit, self.elapsed
        for each in unbegun:
            self.skip(each, "cut")
            each.incoming = each.incoming + each.carried
        for each in agents:
            if not each.told_to_end:
                self.tell_to_end(each, limit)
        return True

    def has_begun(self, node):
        if node.status == "running":
            inside = [n for each in self.passes.values() for n in each if n.parent is node]
            ran = (n.settled or self.has_begun(n) for n in inside if n.status != "skipped")
            return self.asks(node.step) or any(ran)
        return node.status == "delivering" or (node.has_turn if node.is_prompt else node.begun)

    def asks(self, step):
        return "approve" in step or any(map(self.asks, self.called(step)["steps"]))

    def called(self, step):
        child = step.get("workflow", {"steps": []})
        return self.workflows[child] if isinstance(child, str) else child

    def tell_to_end(self, node, limit):
        node.told_to_end = limit
        node.started = self.elapsed if node.status == "leased" else None

    def end_attempt(self, node, outcome, outputs, files, limit):
        if node.status == "delivering":
            if outcome == "failed":
                self.fail(node, "delivery_failed")
            else:
                node.pr, node.was_delivered = (outputs or {}).get("pr"), "pr" in (outputs or {})
                self.succeed(node)
            return
        node.outputs, node.has_files = outputs, files
        if outcome == "failed":
            self.fail(node, "tool_failed" if node.is_prompt else "command_failed")
        elif node.ends_turn or node.told_to_end:
            node.ended_at = limit or ("budget" if self.is_over_own_budget(node) else None)
            node.started = None
            self.succeed(node)
        elif limit:
            self.fail(node, CODES[limit])
        elif self.overspent(node):
            self.fail(node, "budget_exceeded")
        else:
            self.succeed(node)

    def end_rebuild(self, node, builder, outcome, files):
        if files and (outcome == "success" or builder.status != "succeeded"):
            node.status, builder.lost = "pending", False
        else:
            builder.failed_to_rebuild = True
            self.fail(node, "missing_artifact")

    def respond(self, node, choice):
        node.choice, node.status = choice, "pending"
        if choice == "no":
            self.skip(node, "refused", {node.step["id"]})
        self.settle()

    def cancel(self, node):
        self.stop(node, "cancelled")
        self.settle()

    def wait(self, seconds):
        if any(node.is_leased and not node.settled for node in self.root.down()):
            self.elapsed += seconds
        due = {
            node: node.started + node.limit("timeout")
            for node in self.root.down()
            if node.limit("timeout") and node.started is not None and not node.settled
        }
        due = {node: time for node, time in due.items() if time <= self.elapsed}
        final = [node for node in due if node.told_to_end or not node.is_allowance]
        outermost = [node for node in due if not any(each in final for each in node.up()[1:])]
        for time in sorted(set(due.values())):
            for node in outermost:
                if due[node] != time or node.settled:
                    continue
                if node.started is None or node.started + node.limit("timeout") != time:
                    continue  # it has been told to end its turn since
                if node.ends_turn and node.has_turn and not node.told_to_end:
                    self.tell_to_end(node, "timeout")
                elif not self.wind_down(node, "timeout"):
                    self.stop(node, "timeout")
            self.settle()

    def overspent(self, node):
        used = node.spent - node.spent_before
        return any(amount > (node.limit(unit) or amount) for unit, amount in used.items())

    def is_over_own_budget(self, node):
        """Like `overspent`, but also once the step has been told to end."""
        told, node.told_to_end = node.told_to_end, None
        is_over, node.told_to_end = self.overspent(node), told
        return is_over

    def outputs(self):
        steps = self.root.children | (self.last.children if self.last else {})
        read = {key: steps.get(*reads(path)) for key, path in self.root.flow["outputs"].items()}
        return {key: node and node.outputs and node.outputs["ok"] for key, node in read.items()}

    # The rules.

    def settle(self):
        """Apply the rules until nothing changes. Ends are applied last, innermost first."""
        while True:
            nodes = self.root.down()
            if any(self.advance(node) for node in nodes):
                continue
            ending = [node for node in nodes if node.reached and node.status == "running"]
            if not ending:
                self.just_opened = []
                return
            self.reach_end(max(ending, key=lambda node: len(node.up())))

    def advance(self, node):
        if node is self.root and node.settled and self.last and not self.last.settled:
            node.verdict = node.status, node.code, node.timed_out
            node.status, node.code, node.timed_out, node.reached = "running", None, False, []
            node.children["finally"] = self.last
            self.begin(self.last)
            return True
        if node.verdict:
            is_over = node.status == "running" and self.last.settled
            if is_over:
                node.status, node.code, node.timed_out = node.verdict
            return is_over
        if node.status == "pending" and not node.ready:
            return self.decide_item(node) if node.is_item else self.decide_step(node)
        over = all(child.settled for child in node.children.values())
        if node.status == "running" and over and not node.reached:
            self.close(node)
            return True
        return False

    def decide_step(self, node):
        step, siblings = node.step, node.parent.children
        waits = self.waits(node)
        if not all(siblings[name].settled for name in waits) or waits & set(node.parent.reached):
            return False
        condition = step.get("if", "")
        needs = {name: siblings[name] for name in step["needs"]}
        unread = {name: need for name, need in needs.items() if name not in reads(condition)}
        counted = [n for name, n in needs.items() if not (self.held_back(n) and name in unread)]
        before = [commit for need in counted for commit in self.work(need)]
        node.incoming = (before if needs else node.parent.incoming) + node.carried
        stops = {name for name, need in unread.items() if need.stopped}
        stops |= {name for need in unread.values() for name in need.stops} - reads(condition)
        skipped = [
            need.status == "skipped" and not ("loop" in need.step and need.why_skipped == "if")
            for need in needs.values()
        ]
        always = "always()" in condition
        stops = (set() if always else stops) | self.refusals_that_stop(node)
        expected = any(
            siblings[name].why_skipped == "refused" and reads_answer(condition, name)
            for need in needs.values()
            for name in need.stops
        )
        if stops:
            self.skip(node, "stop", stops)
        elif needs and all(skipped) and not (always or expected):
            self.skip(node, "needs")
        elif condition and not self.holds(condition, node.parent, node):
            self.skip(node, "if")
        elif "loop" in step and node.turn > step["loop"]["max_iterations"]:
            node.outputs = node.earlier.outputs
            self.fail(node, "loop_exhausted")
        elif ("approve" in step or "choose" in step) and not node.choice:
            node.status = "waiting"
        else:
            self.begin(node)
        return True

    def refused(self, node):
        """Whether a gate at or inside the node has a refusal that has not been lifted."""
        current = self.root.down()
        for path, passes in self.passes.items():
            answered = [each for each in passes if each.choice]
            is_within = path == node.path or path.startswith((f"{node.path}.", f"{node.path}["))
            if not (is_within and answered) or answered[-1].choice != "no":
                continue
            gate = answered[-1]
            around = gate.up()[1:]
            inner = [each for each in around if len(each.path) >= len(node.path)]
            past = [each for each in around if each not in current]
            lifted = any(each.ended_well for each in inner + past)
            dropped = any(each.is_item and each.mode == "new" for each in past)
            if not (gate.step.get("continue_on_failure") or lifted or dropped):
                return True
        return False

    def refusals_that_stop(self, node):
        condition = node.step.get("if", "")
        if "always()" in condition and not self.delivers(node.step):
            return set()
        before = ancestors(node.parent.steps, node.step["id"])
        refused = {name for name in before if self.refused(node.parent.children[name])}
        return {name for name in refused if not reads_answer(condition, name)}

    def delivers(self, step):
        return "deliver" in step or any(map(self.delivers, self.called(step)["steps"]))

    def held_back(self, node):
        return node.stopped or (node.children and self.refused(node))

    def waits(self, node):
        steps, name = node.parent.steps, node.step["id"]
        found = set(node.step["needs"]) | (reads(node.step) & ancestors(steps, name))
        for loop_owner in (each for each in steps if "loop" in steps[each]):
            if name not in loop_range(steps, loop_owner) and found & set(
                loop_range(steps, loop_owner)
            ):
                found.add(loop_owner)
        return found

    def decide_item(self, node):
        items = list(node.parent.children.values())
        earlier = [items[index] for index in node.after]
        if not all(each.settled for each in earlier):
            return False
        passed_on = [commit for e in earlier if not self.held_back(e) for commit in self.work(e)]
        node.incoming = passed_on + node.parent.incoming
        if any(each.status != "succeeded" for each in earlier):
            self.skip(node, "stop")
            return True
        active = [
            each for each in items if each.ready and each.status not in (*SETTLED, "delivering")
        ]
        most = node.step["for_each"].get("max_parallel", len(items))
        if isinstance(most, str):
            most = node.parent.parent.input(re.search(r"inputs\.(\w+)", most)[1])
        if len(active) >= most:
            return False
        self.begin(node)
        return True

    def begin(self, node):
        node.ready = True
        if node.is_fan_out:
            items = node.input(node.step["for_each"]["items"].split(".")[1])
            ids = [item["id"] for item in items]
            self.run_inside(node)
            for index, item in enumerate(items):
                self.new_pass(node, index).after = [ids.index(name) for name in item["after"]]
        elif node.flow:
            self.open(node)
        elif "command" not in node.step and not node.is_prompt:
            self.succeed(node)

    def open(self, node):
        self.run_inside(node)
        for name in node.steps:
            self.new_pass(node, name)

    def run_inside(self, node):
        node.status = "running"
        self.just_opened.append(node)
        if not node.parent or (node.parent.started is not None and not node.is_item):
            node.started = self.elapsed

    def new_pass(self, parent, name):
        is_item = isinstance(name, int)
        path = f"{parent.path}[{name}]" if is_item else f"{parent.path}.{name}".lstrip(".")
        step = parent.step if is_item else parent.steps[name]
        passes = self.passes.setdefault(path, [])
        node = Pass(path, len(passes) + 1, step, parent)
        node.is_item, node.is_fan_out = is_item, "for_each" in step and not is_item
        child = self.called(step)
        if "workspace" in child and not (node.workspace or parent.names_workspace):
            node.workspace = "new"
        if "workflow" in step and not node.is_fan_out:
            node.flow = child
            if isinstance(step["workflow"], str):
                node.inputs = child.get("defaults", {}).get("inputs", {}) | step.get("with", {})
        node.earlier, parent.children[name] = parent.children.get(name), node
        passes.append(node)
        return node

    def succeed(self, node):
        if node.status == "running" and node.parent and self.refused(node):
            self.skip(node, "refused", () if node.is_item else {node.step["id"]})
            node.inside = self.work_inside(node)
            return
        if "deliver" in node.step and node.status != "delivering" and self.has_news(node):
            node.status = "delivering"
            return
        node.status, step, scope = "succeeded", node.step, node.parent
        node.inside = self.work_inside(node)
        if scope is None or node.is_item:
            return
        if "end" in step or ("break" in step and self.holds(step["break"], scope)):
            scope.reached.append(step["id"])
        loop = step.get("loop")
        if not loop or scope.is_winding_down:
            return
        if not self.holds(loop.get("while", "always()"), scope):
            return
        if "while" in loop and node.turn == loop["max_iterations"]:
            self.fail(node, "loop_exhausted")
            return
        for name in loop_range(scope.steps, step["id"]):
            self.cut(scope.children[name], "cancelled")
            self.new_pass(scope, name).turn = node.turn + 1
        scope.children[loop["back_to"]].carried = self.work(node)

    def has_news(self, node):
        """Note the commit that a finished step delivers. Return whether it is still to be sent."""
        if node.is_fan_out or not (node.branch_node and node.branch_node.tip):
            return False
        node.to_deliver = node.branch_node.tip
        node.branch_node.deliveries.append(node)
        return all(each.to_deliver != node.to_deliver for each in self.delivered_before(node)[-1:])

    def close(self, node):
        loop = not node.is_winding_down and (node.flow or {}).get("loop")
        stopped = [child for child in node.children.values() if child.counts_against_parent]
        if loop and self.holds(loop.get("while", "always()"), node):
            if node.round == loop["max_iterations"]:
                self.fail(node, "loop_exhausted")
                return
            node.round += 1
            work = self.work_inside(node)
            for name, step in node.steps.items():
                self.new_pass(node, name).carried = [] if step["needs"] else work
        elif stopped:
            self.fail(node, stopped[0].code)
        else:
            self.succeed(node)

    def reach_end(self, node):
        winner = next(step for name, step in node.steps.items() if name in node.reached)
        node.end = winner.get("end")
        self.cut_inside(node, "cancelled")
        if node.end and node.flow["ends"][node.end] == "failed":
            self.fail(node, "failed_end")
        else:
            self.succeed(node)

    def stop(self, node, code):
        self.cut_inside(node, code)
        self.halt(node, code)

    def cut_inside(self, node, code):
        for child in node.children.values():
            self.cut(child, code)

    def cut(self, node, code):
        if node.settled:
            return
        self.cut_inside(node, code)
        if node.begun or (
            node.status in ("running", "delivering") and node not in self.just_opened
        ):
            self.halt(node, code)
            node.status = "failed" if code == "timeout" else "cancelled"
        else:
            self.skip(node, "cut")

    def halt(self, node, code):
        self.fail(node, code)
        node.timed_out = code == "timeout"
        node.status = "cancelled" if code == "cancelled" else "failed"

    def fail(self, node, code):
        node.status, node.code = "failed", code
        node.inside = self.work_inside(node)

    def skip(self, node, why, stops=()):
        node.status, node.why_skipped, node.stops = "skipped", why, set(stops)

    def work(self, node):
        """Return the commits that the node passes on."""
        if node.commit or node.tip:
            return [node.commit or node.tip]
        return node.inside or node.incoming

    def work_inside(self, node):
        if node.flow and node.mode in ("new", "continue") and node.branch_node.tip:
            return [node.branch_node.tip]
        children = node.children.values()
        if node.is_fan_out:
            children = [item for item in children if not self.refused(item)]
        elif node.status == "succeeded":
            children = [child for child in children if not child.stopped]
        inside = [commit for child in children for commit in self.work(child)]
        return inside if node.is_fan_out or not node.children else node.incoming + inside

    def holds(self, condition, scope, reader=None):
        return any(
            all(self.atom(atom, scope, reader) for atom in either.split(" && "))
            for either in condition.split(" || ")
        )

    def atom(self, atom, scope, reader):
        if atom == "always()":
            return True
        if atom.startswith("!"):
            return not self.atom(atom[1:], scope, reader)
        if atom.startswith("inputs."):
            return scope.input(atom.removeprefix("inputs."))
        (name,) = reads(atom)
        while name not in scope.children:
            scope, reader = scope.parent, None
        node = scope.children[name]
        if reader and name not in ancestors(scope.steps, reader.step["id"]):
            node = node.earlier  # a later step of the reader's loop
        if node is None:
            return False
        if atom.endswith(".outputs.ok"):
            return bool(node.outputs and node.outputs["ok"])
        if atom.endswith(".pr"):
            return bool(node.pr)
        if ".failure" in atom:
            return node.status == "failed" and (atom.endswith(".failure") or node.code in atom)
        field, word = re.fullmatch(r"steps\.\w+\.(\w+) == '(\w+)'", atom).groups()
        return getattr(node, "ended_at" if field == "limit" else field) == word
