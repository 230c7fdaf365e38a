"""Changes to an answer that is otherwise right: chosen by a test, or drawn at random."""

import json
import random
from collections.abc import Iterator
from typing import Any

from .wire import Reply

ODD_VALUES: list[Any] = [None, {}, [], [{"key": "?"}], {"id": 102}, -1.5, "", "a\0b", "\ud800", "x" * 3000]


def edit(reply: Reply, edits: dict[str, Any], remove: list[str]) -> Reply:
    """Set or remove the fields at dotted paths, such as `data.rows.0.nome`. `*` stands for every item of a list."""
    answer = json.loads(reply.body)
    for path, value in edits.items():
        for parent, key in _find(answer, path.split(".")):
            parent[key] = value
    for path in remove:
        for parent, key in _find(answer, path.split(".")):
            parent.pop(key, None)
    return Reply(reply.status, json.dumps(answer).encode())


def spoil_one_field(reply: Reply, dice: random.Random) -> Reply:
    """Give one field of a successful answer a value of the wrong sort."""
    answer = json.loads(reply.body)
    if fields := reply.status == 200 and [place for place in _fields(answer) if place != (answer, "status")]:
        parent, key = dice.choice(fields)
        parent[key] = dice.choice([value for value in ODD_VALUES if value != parent[key]])
    return Reply(reply.status, json.dumps(answer).encode())


def _find(node: Any, path: list[str]) -> Iterator[tuple[Any, Any]]:
    step, *rest = path
    keys: list[Any] = [step] if isinstance(node, dict) else []
    if isinstance(node, list):
        keys = [index for index in range(len(node)) if step in ("*", str(index))]
    for key in keys:
        if not rest:
            yield node, key
        elif isinstance(node, list) or key in node:
            yield from _find(node[key], rest)


def _fields(node: Any) -> Iterator[tuple[Any, Any]]:
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _fields(node[key])
