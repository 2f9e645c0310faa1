"""Apply Biogeme's own JAX formula for one operation to values that are already known."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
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
from biogeme_star.graph import SAFE, Node, Op
from biogeme_star.likelihood.reference.compilation import Compilations

#: The precision in which Biogeme's formulas run.
HOST_FLOAT: type[np.floating[Any]] = NUMPY_FLOAT

_PIECE = 4096

#: Operations whose class takes the operands and nothing else.
PLAIN_OPERATORS: dict[Op, type[Expression]] = {
    Op.EQUAL: comparison_expressions.Equal,
    Op.NOT_EQUAL: comparison_expressions.NotEqual,
    Op.LESS: comparison_expressions.Less,
    Op.LESS_EQUAL: comparison_expressions.LessOrEqual,
    Op.GREATER: comparison_expressions.Greater,
    Op.GREATER_EQUAL: comparison_expressions.GreaterOrEqual,
    Op.AND: And,
    Op.OR: Or,
    Op.MINIMUM: host.BinaryMin,
    Op.MAXIMUM: host.BinaryMax,
    Op.DIVIDE: Divide,
    Op.POWER: Power,
    Op.EXP: host.exp,
    Op.EXPM1: host.expm1,
    Op.LOG: host.log,
    Op.LOGZERO: host.logzero,
    Op.SIN: host.sin,
    Op.COS: host.cos,
    Op.NORMAL_CDF: host.NormalCdf,
    Op.BOXCOX: host.BoxCox,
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
        self,
        original: Expression,
        children: Sequence[Expression | None],
        numerically_safe: bool,
        **fixed: Iterable[int],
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

        self.expression, self.numerically_safe = copy.copy(original), numerically_safe
        vars(self.expression).update(substitute(vars(original)))
        # One object may fill several places that we need to tell apart.
        for name, positions in fixed.items():
            setattr(self.expression, name, tuple(map(_Operand, positions)))

    def __str__(self) -> str:
        return type(self.expression).__name__

    def on_arrays(self, operands: Sequence[Any]) -> Floats:
        """The formula on NumPy arrays, in pieces of one size so as to compile once."""
        stacked = np.array(np.broadcast_arrays(*operands), dtype=HOST_FLOAT)
        flat = stacked.reshape(len(operands), -1)
        count, function = flat.shape[1], _vector_formula(self)
        padded = np.pad(flat, ((0, 0), (0, -count % _PIECE)), mode='edge')
        pieces = [function(list(padded[:, at : at + _PIECE])) for at in range(0, count, _PIECE)]
        return np.concatenate(pieces, dtype=np.float64)[:count].reshape(stacked.shape[1:])


def _scalar_formula(expression: Expression, safe: bool) -> Callable[[Any], Any]:
    function = expression.recursive_construct_jax_function(safe)
    return lambda operands: function(tuple(operands), None, None, None)


@lru_cache(maxsize=64)
def _vector_formula(template: Template) -> Callable[[Any], Any]:
    function = jax.vmap(_scalar_formula(template.expression, template.numerically_safe))
    return partial(Compilations().call, function)


def _expression(node: Node) -> Expression:
    operands = [_Operand(position) for position in range(len(node.args))]
    if node.op == Op.POWER_CONSTANT:
        return PowerConstant(operands[0], node.args[1].payload)
    if node.op == Op.BELONGS:
        return host.BelongsTo(operands[0], set(node.payload))
    return PLAIN_OPERATORS[node.op](*operands)


@lru_cache(maxsize=64)
def _logit_formula(codes: tuple[float, ...]) -> Callable[[Any], Any]:
    """Traced once, however many tasks or classes have such a logit."""
    operands = [_Operand(position) for position in range(1 + 2 * len(codes))]
    utilities = dict(zip(codes, operands[1:], strict=False))
    available = dict(zip(codes, operands[1 + len(codes) :], strict=True))
    # Its array of codes must outlive the trace in which it is first needed.
    with jax.ensure_compile_time_eval():
        logit = host.LogLogit(utilities, available, operands[0])
    return jax.jit(_scalar_formula(logit, False))


def apply_formula(node: Node, operands: Sequence[Any]) -> Any:
    """The node's operation on JAX scalars."""
    if node.op == Op.LOGIT:
        return _logit_formula(node.payload.keys)(operands)
    if (template := getattr(node.payload, 'template', None)) is not None:
        return _scalar_formula(template.expression, template.numerically_safe)(operands)
    return _scalar_formula(_expression(node), node.payload == SAFE)(operands)
