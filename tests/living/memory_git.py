"""Git's plumbing over objects in memory, for the fast tier. Origin and all clones share them.

It merges whole files, never lines. A command or option that it lacks fails the trial by name.
"""

import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

Files = dict[str, str]  # path -> blob


class StoredCommit(NamedTuple):
    tree: str
    parents: list[str]
    at: int
    message: str
    order: int
    ancestry: frozenset[str]  # with itself


class GitCall(NamedTuple):
    options: list[str]
    words: list[str]
    stdin: bytes
    env: Mapping[str, str]
    refs: dict[str, str]  # of the repository that it runs in

    def values(self, name: str) -> list[str]:
        return [each.partition("=")[2] for each in self.options if each.startswith(f"{name}=")]

    @property
    def lines(self) -> list[str]:
        return self.stdin.decode().splitlines()

    def rows(self, rows: Iterable[str]) -> str:
        return "".join(row + ("\0" if "-z" in self.options else "\n") for row in rows)


class GitExit(Exception):
    def __init__(self, status: int, output: str = "") -> None:
        self.status, self.output = status, output


class MemoryGit:
    def __init__(self) -> None:
        self.refs: dict[str, str] = {}
        self.data: dict[str, bytes] = {}  # blobs and commits
        self.commits: dict[str, StoredCommit] = {}
        self._published: set[str] = set()  # a clone can fetch these, even after a force-push
        self._trees: dict[str, dict[str, str]] = {}  # name -> "MODE TYPE ID"
        self._trees[hashlib.sha1(b"tree 0\0").hexdigest()] = {}  # git always has the empty tree

    def run(self, arguments, stdin: bytes, env, refs: dict[str, str]) -> tuple[int, bytes]:
        arguments = list(arguments)
        while arguments[0] == "-c":
            del arguments[:2]
        name, options, words, rest = arguments[0], [], [], iter(arguments[1:])
        for word in rest:
            if name == "commit-tree" and word in ("-p", "-m"):
                word = f"{word}={next(rest)}"
            (options if word.startswith("-") else words).append(word)
        command = getattr(self, f"_{name.replace('-', '_')}", None)
        assert command, f"error: memory_git.py lacks `git {' '.join(arguments)}`"
        try:
            status, output = 0, command(GitCall(options, words, stdin, env, refs))
        except GitExit as ended:
            status, output = ended.status, ended.output
        if name in ("push", "update-ref"):
            self._published.update(self.refs.values())
        return status, output.encode() if isinstance(output, str) else output or b""

    # Objects.

    def resolve(self, name: str) -> str:
        name, _, path = name.partition(":")
        name, _, kind = name.partition("^")
        found = self.refs.get("refs/heads/main" if name == "HEAD" else name, name)
        if found not in self.data and found not in self._trees:
            raise GitExit(128)
        if path:
            return self.files(found).get(path) or self.resolve("")
        return self.commits[found].tree if kind == "{tree}" and found in self.commits else found

    def files(self, name: str, prefix: str = "") -> Files:
        files = {}
        for path, entry in self._trees[self.resolve(f"{name}^{{tree}}")].items():
            _, kind, found = entry.split()
            files |= (
                self.files(found, f"{prefix}{path}/") if kind == "tree" else {prefix + path: found}
            )
        return files

    def write_blob(self, data: bytes) -> str:
        self.data[name := _id(b"blob", data)] = data
        return name

    def write_tree(self, files: Files) -> str:
        entries, folders = {}, {}
        for path, blob in files.items():
            name, _, rest = path.partition("/")
            if rest:
                folders.setdefault(name, {})[rest] = blob
            else:
                entries[name] = f"100644 blob {blob}"
        entries |= {name: f"040000 tree {self.write_tree(each)}" for name, each in folders.items()}
        return self._store_tree(entries)

    def _store_tree(self, entries: dict[str, str]) -> str:
        entries = dict(sorted(entries.items()))
        self._trees[name := _id(b"tree", repr(entries).encode())] = entries
        return name

    def merge(self, ours: str, theirs: str) -> tuple[Files, list[str]]:
        """Return the merged files, and the paths that conflict."""
        sides = self.files(ours), self.files(theirs)
        return self._merge_files(self._base_files(self._bases([ours], [theirs])), *sides)

    def _bases(self, ours: list[str], theirs: list[str]) -> list[str]:
        common = self._reach(ours) & self._reach(theirs)
        below = self._reach(parent for each in common for parent in self.commits[each].parents)
        return self._in_order(common - below)

    def _base_files(self, bases: list[str]) -> Files:
        """Several merge bases are merged first, as in git."""
        if len(bases) < 2:
            return self.files(bases[0]) if bases else {}
        *others, last = bases
        base = self._base_files(self._bases(others, [last]))
        return self._merge_files(base, self._base_files(others), self.files(last))[0]

    def _merge_files(self, base: Files, ours: Files, theirs: Files) -> tuple[Files, list[str]]:
        merged, conflicts = {}, []
        for path in sorted(ours | theirs):
            old, left, right = base.get(path), ours.get(path), theirs.get(path)
            if len({old, left, right}) == 3:
                conflicts.append(path)
                merged[path] = self.write_blob(f"<<<<<<< {left}\n>>>>>>> {right}\n".encode())
            elif blob := right if left == old else left:
                merged[path] = blob
        return merged, conflicts

    def _reach(self, tips: Iterable[str]) -> set[str]:
        return set().union(*(self.commits[self.resolve(tip)].ancestry for tip in tips))

    def _in_order(self, commits: Iterable[str]) -> list[str]:
        return sorted(commits, key=lambda each: self.commits[each].order)

    def _changes(self, old: Files, new: Files) -> list[str]:
        return [path for path in sorted(old | new) if old.get(path) != new.get(path)]

    # The commands.

    def _hash_object(self, call: GitCall) -> str:
        if "--stdin-paths" in call.options:
            return call.rows(self.write_blob(Path(path).read_bytes()) for path in call.lines)
        return call.rows([self.write_blob(call.stdin)])

    def _mktree(self, call: GitCall) -> str:
        rows = call.stdin.decode().split("\0" if "-z" in call.options else "\n")[:-1]
        return self._store_tree({n: e for e, n in (row.split("\t") for row in rows)}) + "\n"

    def _var(self, call: GitCall) -> str:
        at = call.env.get("GIT_COMMITTER_DATE", "").lstrip("@").partition(" ")[0]
        at = at if at.isdecimal() else 0 if at else int(time.time())
        return f"Test <test@example.invalid> {at} +0000\n"

    def _commit_tree(self, call: GitCall) -> str:
        tree, who = self.resolve(call.words[0]), self._var(call)
        parents = list(dict.fromkeys(map(self.resolve, call.values("-p"))))
        message = "".join(f"{each}\n" for each in call.values("-m")) or call.stdin.decode()
        headers = "".join([f"tree {tree}\n", *(f"parent {each}\n" for each in parents)])
        data = f"{headers}author {who}committer {who}\n{message}".encode()
        self.data[name := _id(b"commit", data)] = data
        ancestry, at = frozenset({name, *self._reach(parents)}), int(who.split()[-2])
        commit = StoredCommit(tree, parents, at, message, len(self.commits), ancestry)
        self.commits.setdefault(name, commit)
        return f"{name}\n"

    def _ls_tree(self, call: GitCall) -> str:
        name, *paths = call.words
        entries = self._trees[self.resolve(f"{name}^{{tree}}")]
        if "-r" in call.options:
            size = (lambda blob: f" {len(self.data[blob])}") if "--long" in call.options else None
            files = self.files(name).items()
            entries = {p: f"100644 blob {blob}{size(blob) if size else ''}" for p, blob in files}
        prefixes = tuple(path.removeprefix(":(literal)") for path in paths) or ""
        return call.rows(f"{e}\t{path}" for path, e in entries.items() if path.startswith(prefixes))

    def _cat_file(self, call: GitCall) -> bytes | str:
        if "--batch" in call.options:
            return b"".join(map(self._batch_entry, call.lines))
        if "--batch-check" in call.options:  # of COMMIT:FILE
            names = (line.partition(":") for line in call.lines)
            blobs = (self.files(commit).get(path) for commit, _, path in names)
            return call.rows(f"{b} blob {len(self.data[b])}" if b else "missing" for b in blobs)
        data = self.data[self.resolve(call.words[-1])]
        return f"{len(data)}\n" if "-s" in call.options else data

    def _batch_entry(self, name: str) -> bytes:
        try:
            found = self.resolve(name)
        except GitExit:
            return f"{name} missing\n".encode()
        kind, data = "commit" if found in self.commits else "blob", self.data[found]
        return f"{found} {kind} {len(data)}\n".encode() + data + b"\n"

    def _rev_parse(self, call: GitCall) -> str:
        if prefixes := tuple(call.values("--disambiguate")):
            return call.rows(each for each in self.commits if each.startswith(prefixes))
        return call.rows(map(self.resolve, call.words))

    def _rev_list(self, call: GitCall) -> str:
        options, names = call.options, [*call.words, *call.lines]
        if "--ignore-missing" in options:
            names = [name for name in names if name.lstrip("^") in self.commits]
        listed = [self.resolve(name) for name in names if name[0] != "^"]
        if not any(each.startswith("--no-walk") for each in options):
            without = [name[1:] for name in names if name[0] == "^"]
            if "--not" in options:  # what came from origin
                without += self._published
            listed = self._in_order(self._reach(listed) - self._reach(without))[::-1]
        listed = listed[:1] if "-1" in options else listed
        rows = (self._show(each, call) for each in listed[:: -1 if "--reverse" in options else 1])
        return call.rows(rows)

    def _show(self, name: str, call: GitCall) -> str:
        commit = self.commits[name]
        if formats := call.values("--format"):
            fields = {"P": " ".join(commit.parents), "B": commit.message, "n": "\n", "x00": "\0"}
            fields["s"] = commit.message.partition("\n")[0]
            return f"commit {name}\n" + re.sub("%(x00|.)", lambda m: fields[m[1]], formats[0])
        at = [str(commit.at)] * ("--timestamp" in call.options)
        return " ".join([*at, name, *commit.parents * ("--parents" in call.options)])

    def _merge_base(self, call: GitCall) -> str:
        first, second = map(self.resolve, call.words)
        if "--is-ancestor" in call.options:
            raise GitExit(int(first not in self.commits[second].ancestry))
        bases = self._bases([first], [second])
        return call.rows(bases if "--all" in call.options else bases[-1:])

    def _merge_tree(self, call: GitCall) -> str:
        files, conflicts = self.merge(*call.words)
        raise GitExit(int(bool(conflicts)), call.rows([self.write_tree(files), *conflicts]))

    def _diff_tree(self, call: GitCall) -> str:
        if "--stdin" in call.options:
            return call.rows(row for commit in call.lines for row in self._raw_diff(commit))
        assert "--name-only" in call.options, f"error: memory_git.py lacks {call.options}"
        return call.rows(self._changes(*map(self.files, call.words)))

    def _raw_diff(self, commit: str) -> Iterator[str]:
        new, olds = self.files(commit), [self.files(p) for p in self.commits[commit].parents]
        yield commit
        for path, blob in new.items():
            if all(old.get(path) != blob for old in olds):
                yield from (f":000000 100644 {'0' * 40} {blob} A", path)

    def _diff(self, call: GitCall) -> str:
        """The fake forges place comments by it. Each file has one line."""
        paths = self._changes(*map(self.files, call.words))
        if "--name-status" in call.options:
            return call.rows(f"M\t{path}" for path in paths)
        return call.rows(f"diff --git \n+++ b/{path}\n@@ -1 +1 @@\n-\n+" for path in paths)

    def _for_each_ref(self, call: GitCall) -> str:
        [form], prefixes = call.values("--format") or [""], tuple(call.words) or ""
        return call.rows(
            form.replace("%(refname)", ref)
            .replace("%(objectname)", commit)
            .replace("%(committerdate:unix)", str(self.commits[commit].at))
            for ref, commit in sorted(call.refs.items())
            if ref.startswith(prefixes)
        )

    def _update_ref(self, call: GitCall) -> None:
        for verb, ref, *commits in map(str.split, call.lines or [" ".join(["set", *call.words])]):
            call.refs.pop(ref, None)
            if verb != "delete":
                call.refs[ref] = commits[0]

    def _ls_remote(self, call: GitCall) -> str:
        patterns = call.words[1:] or ["*"]
        refs = {"HEAD": self.resolve("HEAD")} | dict(sorted(self.refs.items()))
        rows = ["ref: refs/heads/main\tHEAD"] * ("--symref" in call.options)
        rows += (f"{c}\t{r}" for r, c in refs.items() if any(fnmatchcase(r, p) for p in patterns))
        return call.rows(rows)

    def _fetch(self, call: GitCall) -> None:
        for refspec in call.words[1:] + call.lines:
            source, _, target = refspec.lstrip("+").partition(":")
            if "*" in source:
                pattern = re.escape(source).replace(r"\*", "(.*)")
                found = (re.fullmatch(pattern, ref) for ref in self.refs)
                call.refs.update({target.replace("*", m[1]): self.refs[m[0]] for m in found if m})
            elif (commit := self.resolve(source)) and target:
                call.refs[target] = commit

    def _push(self, call: GitCall) -> str:
        leases = dict(each.split(":") for each in call.values("--force-with-lease"))
        refspecs = [each.split(":") for each in call.words[1:]]
        updates = {ref: commit.lstrip("+") for commit, ref in refspecs}
        forced = {*leases, *(ref for commit, ref in refspecs if commit.startswith("+"))}
        refused = {}
        for ref, commit in updates.items():
            old = self.refs.get(ref, "")
            if ref in leases and leases[ref] != old != commit:
                refused[ref] = "stale info"
            elif ref not in forced and old and commit and old not in self.commits[commit].ancestry:
                refused[ref] = "non-fast-forward"
        if refused and "--atomic" in call.options:
            refused = dict.fromkeys(updates, "atomic push failed") | refused
        rows = []
        for ref, commit in updates.items():
            if ref in refused:
                rows.append(f"!\t{commit}:{ref}\t[rejected] ({refused[ref]})")
                continue
            rows.append(f" \t{commit}:{ref}\t[done]")
            self.refs[ref] = commit
            if not commit:
                del self.refs[ref]
        raise GitExit(int(bool(refused)), call.rows(rows))

    def _status(self, call: GitCall) -> str:
        return ""

    _ls_files = _status


def _id(kind: bytes, data: bytes) -> str:
    return hashlib.sha1(kind + b"\0" + data).hexdigest()
