"""Show a graph: in brief for an error message, or whole for a developer."""

from biogeme_star.graph import Node, Op, postorder


def _spelt(node: Node, arguments: list[str]) -> str:
    if not node.args:
        return f'{node.payload:g}' if node.op == Op.CONSTANT else str(node.payload)
    if node.op.isidentifier():
        return f'{node.op}({", ".join(arguments)})'
    return '(' + f' {node.op} '.join(arguments) + ')'


def describe(node: Node, depth: int = 4) -> str:
    if node.args and depth == 0:
        return '...'
    shown = [describe(arg, depth - 1) for arg in node.args[:4]]
    return _spelt(node, shown + ['...'] * (len(node.args) > 4))


def listing(root: Node) -> str:
    """A numbered line for each operation, however often its result is used."""
    names: dict[Node, str] = {}
    lines: list[str] = []
    for node in postorder([root]):
        names[node] = text = _spelt(node, [names[arg] for arg in node.args])
        if node.args:
            names[node] = f'%{len(lines)}'
            lines.append(f'{names[node]} = {text}')
    return '\n'.join(lines) or names[root]
