"""The reference page of every command, with its arguments and options, from the parsers."""

from argparse import SUPPRESS, Action, ArgumentParser
from collections import defaultdict

from generate.page_text import PageText
from generate.text import listed, page, table
from generate.wrappers import description
from runner.ci.inputs import all_inputs
from runner.cli.ci_options import help_text
from runner.cli.parser import COMMANDS, build_parser


def render(_: str) -> str:
    text = PageText("options.yaml")
    sections, users = _sections()
    about, notes = text.parts["commands"], text.parts["options"]
    text.check_known("commands", about, COMMANDS)
    text.check_known("options", notes, sections)
    tables = {}
    for title, actions in sections.items():
        own = notes.get(title, {})
        text.check_known(f"options.{title}", own, [_name(action) for action in actions])
        rows = [(_usage(each), _meaning(each, own.get(_name(each), ""))) for each in actions]
        tables[title] = [table(("Argument or option", "Meaning"), rows)] if rows else []

    index = [(_link(name), f"{summary}.") for name, (summary, _) in COMMANDS.items()]
    blocks = [table(("Command", "What it does"), index), "## Shared options"]
    for group, names in users.items():
        takers = "every command" if group == "general" else listed([_link(n) for n in names])
        blocks += [f"### {group.capitalize()} options", f"For {takers}.", *tables[group]]
    blocks.append("## Commands")
    for name, (summary, _adders) in COMMANDS.items():
        blocks += [f"### `baton {name}`", f"```\n{_synopsis(name, sections[name])}\n```"]
        blocks += [f"{summary}. {about.get(name, '')}", *tables[name]]
        if shared := [f"[{g}](#{g}-options)" for g, names in users.items() if name in names]:
            blocks.append(f"It also takes the {listed(shared)} options.")
    return page(f"runner/cli/parser.py and {text.path}", text.parts["introduction"], *blocks)


def _sections() -> tuple[dict[str, list[Action]], dict[str, list[str]]]:
    """Return the arguments of each command and shared group, and each group's commands.

    A group is shared if several commands have it. The general one is what plain `baton` takes.
    """
    general = [action for group in _groups(build_parser()).values() for action in group]
    is_general = {(_usage(action), action.help) for action in general}
    parsers = {name: _groups(build_parser(name)) for name in COMMANDS}
    sections = {"general": general}
    users: dict[str, list[str]] = defaultdict(list, general=[])
    for name, groups in parsers.items():
        sections[name] = []
        for title, actions in groups.items():
            if title and sum(title in other for other in parsers.values()) > 1:
                sections[title] = actions
                users[title].append(name)
            else:
                sections[name] += [a for a in actions if (_usage(a), a.help) not in is_general]
    return sections, users


def _groups(parser: ArgumentParser) -> dict[str, list[Action]]:
    """Return the arguments that `--help` shows, by group title. Ungrouped ones are under ""."""
    groups: dict[str, list[Action]] = defaultdict(list)
    # argparse has no public way to list a parser's arguments. Its own two groups come first.
    for index, group in enumerate(parser._action_groups):
        title = group.title if index > 1 else ""
        groups[title or ""] += [each for each in group._group_actions if each.help != SUPPRESS]
    return groups


def _link(command: str) -> str:
    return f"[`{command}`](#baton-{command})"


def _synopsis(command: str, actions: list[Action]) -> str:
    forms = {"?": "[{}]", "+": "-- {}…"}
    words = [
        forms.get(str(action.nargs), "{}").format(" ".join(_words(action)))
        for action in actions
        if action.required or not action.option_strings
    ]
    words.insert(len(words) - any(action.nargs == "+" for action in actions), "[OPTIONS]")
    return " ".join(["baton", command, *words])


def _name(action: Action) -> str:
    """Return the argument's name in options.yaml."""
    return action.option_strings[0] if action.option_strings else str(action.metavar or action.dest)


def _words(action: Action) -> list[str]:
    """Return the option's first flag, if it has one, and its value, if it takes one."""
    value = "|".join(action.choices or ()) or str(action.metavar or action.dest.upper())
    return [*action.option_strings[:1], *([] if action.nargs == 0 else [value])]


def _usage(action: Action) -> str:
    spellings = [" ".join(_words(action)), *action.option_strings[1:]]
    return ", ".join(f"`{each}`" for each in spellings)


def _meaning(action: Action, note: str) -> str:
    text = (action.help or "").replace("%%", "%")
    text = text and f"{text[0].upper()}{text[1:]}."
    row = all_inputs().get(action.dest)
    # Where the help is only the first sentence of a job input's text, give all of that text.
    # The text of a switch that is on by default would say the opposite of its `--no-` option.
    if row and action.help == help_text(row) and not row.help and row.default is not True:
        default = f"The default is {row.default}." if row.default else ""
        text = " ".join(
            filter(None, [description(row), row.details, default, "Repeatable." * row.repeatable])
        )
    return f"{text} {note}".strip()
