"""Finds the jobs of a GitLab pipeline that come from Baton's template."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from glob import escape, iglob
from itertools import pairwise
from pathlib import Path
from typing import Any

from providers.gitlab import PROVIDER
from runner.ci.input_types import PREFIX
from runner.ci.inputs import expandable_inputs
from runner.dryrun.pipeline.findings import Finding, warn
from runner.dryrun.pipeline.job import COMPUTED, Input, PipelineJob, check_need, in_running_order
from runner.dryrun.pipeline.yaml_file import elements, entries, read_documents, read_text, text_of
from runner.errors import BatonError, Code
from runner.language.diagnostics import SourceLocation
from runner.language.yaml_reader import YamlList, YamlMap

MAX_INCLUDES, MAX_PARALLEL, MAX_EXTENDS = 150, 200, 11  # GitLab's own limits

_GLOBAL = """
    default include stages variables workflow image services cache before_script after_script
""".split()  # noqa: SIM905
# The inputs that become keywords.
_KEYWORDS = ("stage", "image", "tags", "needs", "when", "rules", "parallel")
_INHERITED = ["tags", "retry"]  # what the template takes from `default`
_TEMPLATE = r"(^|/)templates/baton\.yml($|\?)"
_INTERPOLATION = r"\$\[\[ *inputs\.([\w-]+)[^\]\n]*\]\]"
_VARIABLE = r"\$\{\w+\}|\$[A-Za-z_]\w*"


@dataclass
class _RawJob:
    """A job as its files have defined it so far."""

    location: SourceLocation
    keywords: dict[str, SourceLocation] = field(default_factory=dict)
    inputs: dict[str, Input] = field(default_factory=dict)
    is_baton: bool = False

    def merged_with(self, other: _RawJob) -> _RawJob:
        is_same_job = self.is_baton and self.location.field == other.location.field
        location = self.location if is_same_job else other.location
        keywords, inputs = self.keywords | other.keywords, self.inputs | other.inputs
        return _RawJob(location, keywords, inputs, self.is_baton or other.is_baton)

    def at(self, keyword: str) -> SourceLocation:
        return self.keywords.get(keyword) or self.location._replace(value=None)


def recognizes(top: SourceLocation) -> bool:
    """Whether this is a GitLab file. There, a top-level `jobs` can only be a job's name."""
    jobs = top.at("jobs").value
    return not isinstance(jobs, dict) or "script" in jobs


def read_jobs(top: SourceLocation, root: Path) -> list[PipelineJob]:
    """Return Baton's jobs in running order. Local includes are relative to `root`."""
    files = _Files(root)
    files.add(top)
    drafts = {name: files.extended(name) for name in files.drafts if not name.startswith(".")}
    # Model each stage as a job that needs all the jobs of the previous stage.
    stages = [f"stage {name}" for name in (".pre", *files.stages, ".post")]
    needs = {stages[0]: list[str]()} | {later: [first] for first, later in pairwise(stages)}
    following = dict(pairwise(stages))
    for name, draft in drafts.items():
        stage = f"stage {text_of(draft.at('stage').value) or 'test'}"
        if draft.is_baton and stage not in needs and COMPUTED not in stage:
            at = draft.at("stage")
            message = f"{at.file}:{at.line}: {name} is in {stage}, which `stages` lacks. "
            raise BatonError(Code.INVALID_USAGE, message + "Name one of them in its `stage`.")
        named = [text_of(each.value) or text_of(each.at("job").value) for each in _needs(draft)]
        for need, other in zip(_needs(draft), named, strict=True):
            # With more than `job`, it may be optional, or of another pipeline.
            if draft.is_baton and files.are_all_read and len(entries(need)) < 2:
                check_need(need, other, drafts)
        needs[name] = named if "needs" in draft.keywords else [stage]
        if stage in following:
            needs[following[stage]].append(name)
    jobs = [job for name, draft in drafts.items() for job in _instances(name, draft, files.default)]
    return in_running_order(top.file, needs, jobs)


class _Files:
    def __init__(self, root: Path) -> None:
        self.drafts: dict[str, _RawJob] = {}
        self.stages = ["build", "test", "deploy"]
        self.default: dict[str, SourceLocation] = {}
        self.are_all_read = True
        self._root, self._includes = root, 0
        self._extended: dict[str, _RawJob] = {}

    def add(self, top: SourceLocation) -> None:
        for include in elements(top.at("include")):
            self._include(include)
        if stages := [text_of(each.value) for each in elements(top.at("stages"))]:
            self.stages = [name for name in dict.fromkeys(stages) if name not in (".pre", ".post")]
        self.default |= entries(top.at("default"))
        for name, location in entries(top).items():
            if name not in _GLOBAL and isinstance(location.value, dict):
                inputs = _overrides(location.at("variables"))
                self._define(name, _RawJob(location, entries(location), inputs))
                if re.search(r"\b(baton|runner) ci\b", str(location.at("script").value)):
                    warn(location, Finding.NOT_FOLLOWED, "`baton ci` in a script is not followed")

    def extended(self, name: str, depth: int = 0) -> _RawJob:
        if name not in self._extended:
            own = self.drafts[name]
            if depth > MAX_EXTENDS:
                at = own.location
                message = f"{at.file}:{at.line}: `extends` is too deep, or a circle."
                raise BatonError(Code.INVALID_USAGE, message)
            draft = _RawJob(own.location)
            for parent in (text_of(each.value) for each in elements(own.at("extends"))):
                if parent in self.drafts:
                    draft = draft.merged_with(self.extended(parent, depth + 1))
            self._extended[name] = draft.merged_with(own)
        return self._extended[name]

    def _define(self, name: str, draft: _RawJob) -> None:
        self.drafts[name] = self.drafts[name].merged_with(draft) if name in self.drafts else draft

    def _include(self, include: SourceLocation) -> None:
        self._includes += 1
        if self._includes > MAX_INCLUDES:
            message = f"{include.file}:{include.line}: over {MAX_INCLUDES} includes, or a circle."
            raise BatonError(Code.INVALID_USAGE, message)
        short = text_of(include.value)
        local = text_of(include.at("local").value) or ("" if "://" in short else short)
        addresses = [include, include.at("remote"), *elements(include.at("file"))]
        if local and "$" not in local:
            self._include_local(include, local.lstrip("/"))
        elif re.search(r"/baton@", text_of(include.at("component").value)) or any(
            re.search(_TEMPLATE, text_of(each.value)) for each in addresses
        ):
            self._include_template(include)
        else:
            self.are_all_read = False
            if not include.at("template").value:  # one of GitLab's own
                warn(include, Finding.NOT_FOLLOWED, "is not in this repository, so it is not read")

    def _include_local(self, include: SourceLocation, pattern: str) -> None:
        names = [pattern]
        if "*" in pattern:  # for GitLab, ** needs no slash after it
            glob = re.sub(r"\*\*+(?!/)", "**/*", escape(pattern).replace("[*]", "*"))
            names = sorted(iglob(glob, root_dir=self._root, recursive=True))  # noqa: PTH207
        given = {name: location.value for name, location in _arguments(include).items()}
        for name in names:
            text = read_text(self._root / name, name)
            if "BATON_INPUT_WORKFLOW" in text and "$[[ inputs.job ]]" in text:
                self._include_template(include)
                continue
            header, body = read_documents(text, name, include.found)
            declared = entries(header.at("spec").at("inputs"))
            values = {key: each.at("default").value for key, each in declared.items()} | given
            self.add(body._replace(value=_interpolated(body.value, values)))

    def _include_template(self, include: SourceLocation) -> None:
        arguments = _arguments(include)
        name = text_of(arguments["job"].value) if "job" in arguments else "baton"
        # For the template, an empty list is the same as leaving the keyword out.
        keywords = {key: arguments[key] for key in _KEYWORDS if key in arguments}
        keywords = {key: location for key, location in keywords.items() if location.value}
        expands = "expand-variables" in arguments and arguments["expand-variables"].value != "false"
        inputs, expandable = {}, expandable_inputs()
        for key, location in arguments.items():
            value = re.sub(_INTERPOLATION, COMPUTED, text_of(location.value))
            if key == "shard" or (expands and key in expandable):
                value = re.sub(_VARIABLE, COMPUTED, value)
            elif key in expandable and re.search(r"\$\{?[A-Z_]{2}", value):
                message = "its variable stays as it is written, unless `expand-variables` is true"
                warn(location, Finding.NOT_EXPANDED, message)
            inputs[key] = Input(value, location)
        self._define(name, _RawJob(include._replace(field=name), keywords, inputs, is_baton=True))


def _arguments(include: SourceLocation) -> dict[str, SourceLocation]:
    return entries(include.at("with")) | entries(include.at("inputs"))


def _interpolated(value: Any, values: Mapping[str, Any]) -> Any:
    """Substitute an include's inputs. A value that is just one input keeps that input's type."""
    if isinstance(value, YamlList):
        items = YamlList(_interpolated(each, values) for each in value)
        items.lines = value.lines
        return items
    if isinstance(value, YamlMap):
        keys = {key: text_of(_interpolated(key, values)) for key in value}
        pairs = YamlMap({keys[key]: _interpolated(each, values) for key, each in value.items()})
        pairs.lines = {keys[key]: line for key, line in value.lines.items()}
        return pairs
    if "$[[" not in value:
        return value
    if (whole := re.fullmatch(_INTERPOLATION, value)) and values.get(whole[1]) is not None:
        return values[whole[1]]
    return re.sub(_INTERPOLATION, lambda match: text_of(values.get(match[1], match[0])), value)


def _overrides(variables: SourceLocation) -> dict[str, Input]:
    """Return the inputs that a job overrides with its own BATON_INPUT_* variables."""
    inputs = {}
    for name, location in entries(variables).items():
        if name.startswith(PREFIX):
            text = text_of(location.value) or text_of(location.at("value").value)
            value = re.sub(f"{_INTERPOLATION}|{_VARIABLE}", COMPUTED, text)
            key = name.removeprefix(PREFIX).lower().replace("_", "-")
            inputs[key] = Input(value, location._replace(value=text), is_variable=True)
    return inputs


def _needs(draft: _RawJob) -> list[SourceLocation]:
    return [each for need in elements(draft.at("needs")) for each in elements(need)]


def _instances(
    name: str, draft: _RawJob, default: Mapping[str, SourceLocation]
) -> Iterator[PipelineJob]:
    if not draft.is_baton:
        return
    inherited = draft.at("inherit").at("default").value
    if text_of(inherited).lower() != "true":
        names = inherited if isinstance(inherited, list) else _INHERITED * (inherited is None)
        default = {name: location for name, location in default.items() if name in names}
    keywords = {**default, **draft.keywords}
    environment = draft.at("environment")
    whens = [draft.at("when"), *(rule.at("when") for rule in elements(draft.at("rules")))]
    job = PipelineJob(
        provider=PROVIDER,
        name=name,
        location=draft.location,
        group=name,
        inputs=draft.inputs,
        condition=str(draft.at("rules").value),
        preparation=str(keywords["before_script"].value) if "before_script" in keywords else "",
        has_own_machine="image" in draft.keywords or "tags" in keywords,
        environment=text_of(environment.value) or text_of(environment.at("name").value),
        may_await_a_person=any(re.match(r"manual|\$", text_of(each.value)) for each in whens),
    )
    parallel = draft.at("parallel")
    count = text_of(parallel.value)
    if "parallel" not in draft.inputs and not job.is_computed("shard"):
        yield job  # only the template's own input turns parallel jobs into shards
    elif count.isdecimal() and len(count) < 4 and int(count) > 1:
        total = min(int(count), MAX_PARALLEL)
        for shard in (f"{index}/{total}" for index in range(1, total + 1)):
            inputs = {**job.inputs, "shard": Input(shard, parallel)}
            yield job._replace(name=f"{name} {shard}", inputs=inputs)
    elif count and not count.isdecimal():
        yield job._replace(inputs={**job.inputs, "shard": Input(COMPUTED, parallel)})
    else:
        yield job
