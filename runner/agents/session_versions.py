"""Keep a session's earlier versions in its file, so that a rerun can go back to a kept step's.

A version is stored as its differences from the next: a record that both have is just an index.
"""

import json
from itertools import takewhile
from typing import Any

SIZE_LIMIT = 16 * 2**20  # for all the earlier versions of one session; the oldest go first

Fields = tuple[str, str, list[dict[str, Any]], str]  # the tool, id, records and transcript


def earlier_versions(old: dict[str, Any], new: dict[str, Any]) -> list[object]:
    """Return the `earlier` of a session file that replaces `old`, newest first."""
    indexes = {json.dumps(record): index for index, record in enumerate(new["records"])}
    same = map(str.__eq__, old["transcript"], new["transcript"])
    shared = sum(takewhile(bool, same))
    version = {
        "version": old.get("version", ""),
        "tool": old["tool"],
        "id": old["id"],
        "records": [indexes.get(json.dumps(record), record) for record in old["records"]],
        "transcript": [shared, old["transcript"][shared:]],
    }
    older = old.get("earlier")
    kept, size = [], 0
    for each in (version, *(older if isinstance(older, list) else ())):
        if (size := size + len(json.dumps(each))) > SIZE_LIMIT:
            break
        kept.append(each)
    return kept


def rewound(latest: Fields, earlier: list[Any], version: str) -> Fields:
    """Return the named version, or the latest if that one was not kept."""
    *_, records, transcript = latest
    for each in earlier:
        records = [records[one] if isinstance(one, int) else dict(one) for one in each["records"]]
        shared, rest = each["transcript"]
        transcript = transcript[:shared] + rest
        if each["version"] == version:
            return str(each["tool"]), str(each["id"]), records, transcript
    return latest
