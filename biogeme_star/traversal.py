"""The one depth-first walk. It has no recursion, so a long formula cannot overflow the stack."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar('Item')


def depth_first(
    roots: Iterable[Item],
    children: Callable[[Item], Iterable[Item]],
    key: Callable[[Item], Hashable] | None = None,
) -> list[Item]:
    """Each item once, after its children. Items that cannot be hashed need a ``key``."""
    order, seen, path, waiting = [], set[object](), [], [iter(roots)]
    while waiting:
        for item in waiting[-1]:
            if (name := item if key is None else key(item)) not in seen:
                seen.add(name)
                if below := children(item):
                    path.append(item)
                    waiting.append(iter(below))
                    break
                order.append(item)
        else:
            waiting.pop()
            if path:
                order.append(path.pop())
    return order
