"""Apply Biogeme's own JAX formula for one operation to values that are already known."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from biogeme import expressions as host
from biogeme.expressions import Expression, comparison_expressions
from biogeme.expressions.divide import Divide
from biogeme.expressions.logical_and import And
from biogeme.expressions.logical_or import Or
from biogeme.expressions.power import Power
from biogeme.expressions.power_constant import PowerConstant
from biogeme.floating_point import NUMPY_FLOAT

from biogeme_star.arrays import Floats
from biogeme_star.compilation import compile_for
from biogeme_star.model.graph import Node

#: The precision in which Biogeme's formulas run.
HOST_FLOAT: type[np.floating[Any]] = NUMPY_FLOAT

_PIECE = 4096

#: Operations whose class takes the operands and nothing else.
PLAIN_OPERATORS: dict[str, type[Expression]] = {
    '==': comparison_expressions.Equal,
    '!=': comparison_expressions.NotEqual,
    '<': comparison_expressions.Less,
    '<=': comparison_expressions.LessOrEqual,
    '>': comparison_expressions.Greater,
    '>=': comparison_expressions.GreaterOrEqual,
    'and': And,
    'or': Or,
    'minimum': host.BinaryMin,
    'maximum': host.BinaryMax,
    'divide': Divide,
    'power': Power,
    'exp': host.exp,
    'expm1': host.expm1,
    'log': host.log,
    'logzero': host.logzero,
    'sin': host.sin,
    'cos': host.cos,
    'normal_cdf': host.NormalCdf,
    'boxcox': host.BoxCox,
}


class _Operand(Expression):
    """Stands for a child. Operand values travel in the slot meant for the parameters."""

    def __init__(self, position: int) -> None:
        super().__init__()
        self.position = position

    def recursive_construct_jax_function(self, numerically_safe: bool) -> Callable[..., Any]:
        return lambda operands, *_: operands[self.position]


class Template:
    """A private copy of one Biogeme node, with numbered operands in place of its children."""

    def __init__(
        self, original: Expression, children: Sequence[Expression | None], **fixed: Iterable[int]
    ) -> None:
        operands = {
            id(child): _Operand(position)
            for position, child in enumerate(children)
            if child is not None
        }

        def substitute(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: substitute(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                build = getattr(value, '_make', type(value))
                return build(substitute(item) for item in value)
            return operands.get(id(value), value)

        self.expression = copy.copy(original)
        vars(self.expression).update(substitute(vars(original)))
        # One object may fill several places that we need to tell apart.
        for name, positions in fixed.items():
            setattr(self.expression, name, tuple(map(_Operand, positions)))


def _expression(op: str, payload: Any, arity: int) -> Expression:
    operands = [_Operand(position) for position in range(arity)]
    if op in PLAIN_OPERATORS:
        return PLAIN_OPERATORS[op](*operands)
    if op == 'power_constant':
        return PowerConstant(operands[0], payload)
    if op == 'belongs':
        return host.BelongsTo(operands[0], set(payload))
    if op == 'logit':
        count = len(payload.keys)
        utilities = dict(zip(payload.keys, operands[1 : 1 + count], strict=True))
        available = dict(zip(payload.keys, operands[1 + count :], strict=True))
        return host.LogLogit(utilities, available, operands[0])
    return payload.template.expression


def _scalar_formula(op: str, payload: Any, arity: int, safe: bool) -> Callable[[Any], Any]:
    function = _expression(op, payload, arity).recursive_construct_jax_function(safe)
    return lambda operands: function(tuple(operands), None, None, None)


def apply_formula(node: Node, operands: Sequence[Any], numerically_safe: bool) -> Any:
    """The node's operation on JAX scalars."""
    return _scalar_formula(node.op, node.payload, len(operands), numerically_safe)(operands)


@lru_cache(maxsize=64)
def _vector_formula(op: str, payload: Any, arity: int, safe: bool) -> Callable[[Any], Any]:
    example = [np.zeros(_PIECE, HOST_FLOAT)] * arity
    return compile_for(jax.vmap(_scalar_formula(op, payload, arity, safe)), (example,))


def apply_elementwise(node: Node, operands: Sequence[Any], numerically_safe: bool) -> Floats:
    """The node's operation on NumPy arrays, in pieces of one size so as to compile once."""
    function = _vector_formula(node.op, node.payload, len(operands), numerically_safe)
    stacked = np.array(np.broadcast_arrays(*operands), dtype=HOST_FLOAT)
    flat = stacked.reshape(len(operands), -1)
    count = flat.shape[1]
    padded = np.pad(flat, ((0, 0), (0, -count % _PIECE)), mode='edge')
    pieces = [
        function(list(padded[:, start : start + _PIECE])) for start in range(0, count, _PIECE)
    ]
    return np.concatenate(pieces, dtype=np.float64)[:count].reshape(stacked.shape[1:])
