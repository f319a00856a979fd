"""Validate a `for_each` list, and work out the order that its items' `after` fields impose."""

from graphlib import CycleError, TopologicalSorter

from runner.engine.node import Node
from runner.errors import BatonError, Code
from runner.language.values import UNKNOWN, Json, to_text

MAX_ITEMS = 100_000


def item_order(items: Json, source: str) -> dict[int, list[int]]:
    """Validate the list, and map each item with `after` to the indexes of the items it follows."""
    if not isinstance(items, list):
        shown = "null" if items is None else to_text(items)[:80]
        raise _invalid(f"for_each needs a list, but {source} is {shown}.")
    if len(items) > MAX_ITEMS:
        raise _invalid(f"{source} has {len(items):,} items; the limit is {MAX_ITEMS:,}.")
    objects = {index: item for index, item in enumerate(items) if isinstance(item, dict)}
    ids = _ids(objects)
    order = {
        index: _after(index, item["after"], ids)
        for index, item in objects.items()
        if item.get("after") not in (None, [], UNKNOWN)
    }
    try:
        TopologicalSorter(order).prepare()
    except CycleError as error:
        cycle = " after ".join(items[index]["id"] for index in reversed(error.args[1]))
        message = f"The items wait for each other: {cycle}. Remove one of these from `after`."
        raise BatonError(Code.ITEM_CYCLE, message) from None
    return order


def followers_of_items(fan_out: Node) -> dict[int, list[int]]:
    followers: dict[int, list[int]] = {}
    for index, item in enumerate(fan_out.children.values()):
        for earlier in item.after:
            followers.setdefault(earlier, []).append(index)
    return followers


def _ids(objects: dict[int, dict[str, Json]]) -> dict[str, int]:
    ids: dict[str, int] = {}
    for index, item in objects.items():
        name = item.get("id")
        # An id that is not a string, such as an issue number, is just the item's own data.
        if isinstance(name, str) and ids.setdefault(name, index) != index:
            raise _invalid(f'Items {ids[name]} and {index} both have the id "{name}".')
    return ids


def _after(index: int, names: Json, ids: dict[str, int]) -> list[int]:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise _invalid(f"`after` of item {index} must be a list of other items' string ids.")
    for name in names:
        if name not in ids:
            raise _invalid(f'Item {index} comes after "{name}", but no item has that id.')
    return [ids[name] for name in dict.fromkeys(names)]


def _invalid(message: str) -> BatonError:
    return BatonError(Code.INVALID_ITEMS, message)
