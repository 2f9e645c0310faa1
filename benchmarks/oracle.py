"""An oracle that shares no code with the package: Biogeme's trees in NumPy, and differences.

It is written for clean data, and to be read rather than to be quick.
"""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import combinations, compress
from typing import Any

import numpy as np
from biogeme.biogeme import BIOGEME
from biogeme.draws.factory import DrawFactory
from scipy.special import expit, ndtr

_PLAIN: dict[str, Callable[..., Any]] = {
    'Plus': operator.add,
    'Minus': operator.sub,
    'Times': operator.mul,
    'Divide': operator.truediv,
    'Power': np.power,
    'UnaryMinus': operator.neg,
    'exp': np.exp,
    'log': np.log,
    'logzero': lambda x: np.log(np.where(x == 0, 1, x)),
    'NormalCdf': ndtr,
    'BinaryMin': np.minimum,
    'BinaryMax': np.maximum,
    'BoxCox': lambda x, power: np.expm1(power * np.log(x)) / power,
    'MultipleSum': lambda *terms: sum(terms),
    'MultipleProduct': lambda *factors: reduce(operator.mul, factors),
    'Equal': lambda a, b: 1.0 * (a == b),
    'NotEqual': lambda a, b: 1.0 * (a != b),
    'Greater': lambda a, b: 1.0 * (a > b),
    'Less': lambda a, b: 1.0 * (a < b),
    'And': lambda a, b: 1.0 * ((a != 0) & (b != 0)),
    'sin': np.sin,
}


class _Evaluation:
    """Values broadcast to (rows, draws). A person's value stands in each of their rows."""

    def __init__(self, oracle: 'Oracle', values: dict[str, float]) -> None:
        self._oracle, self._values, self._known = oracle, values, {}

    def __call__(self, e: Any) -> Any:
        if id(e) not in self._known:
            self._known[id(e)] = self._evaluate(e, type(e).__name__)
        return self._known[id(e)]

    def _evaluate(self, e: Any, kind: str) -> Any:
        oracle = self._oracle
        if kind in _PLAIN:
            return _PLAIN[kind](*map(self, e.children))
        match kind:
            case 'Numeric':
                return np.float64(e.value)
            case 'Beta':
                return np.float64(self._values[e.name] if e.is_free else e.init_value)
            case 'Variable':
                return oracle.columns[e.name]
            case 'Draws':
                return oracle.draws(e.name, e.draw_type)
            case 'RandomVariable':
                return oracle.quadrature[0][None]
            case 'PowerConstant':
                return self(e.child) ** e.exponent
            case 'LinearUtility':
                return sum(self(b) * self(x) for b, x in e.list_of_terms)
            case 'ConditionalSum':
                return sum(np.where(self(test), self(term), 0) for test, term in e.list_of_terms)
            case 'Elem':
                key = self(e.key_expression)
                return sum(np.where(key == k, self(x), 0) for k, x in e.dict_of_expressions.items())
            case 'MonteCarlo':
                return self(e.child).mean(axis=1, keepdims=True)
            case 'IntegrateNormal':
                return np.average(self(e.child), 1, oracle.quadrature[1], keepdims=True)
            case 'PanelLikelihoodTrajectory':
                return np.multiply.reduceat(self(e.initial_formula), oracle.firsts)[oracle.owners]
            case 'OrderedLogLogit' | 'OrderedLogProbit':
                return self._ordered(e, expit if kind.endswith('Logit') else ndtr)
            case 'OrderedLogit' | 'OrderedProbit':
                return np.exp(self._ordered(e, expit if kind.endswith('Logit') else ndtr))
        return self._choice(e, kind)

    def _ordered(self, e: Any, cdf: Callable[..., Any]) -> Any:
        cuts = np.array(list(map(self, e.cutpoints)))
        if e.enforce_order:
            cuts = cuts[0] + np.cumsum([0, *np.logaddexp(0, np.diff(cuts))])
        rank = np.searchsorted(e.categories, self(e.y)).clip(max=len(cuts))
        cuts = np.array([-np.inf, *cuts, np.inf])
        own = np.log(cdf(cuts[rank + 1] - self(e.eta)) - cdf(cuts[rank] - self(e.eta)))
        return np.where(np.isin(self(e.y), e.neutral_labels), 0, own)

    def _choice(self, e: Any, kind: str) -> Any:
        offered = {
            j: np.where(self(e.av[j]) if e.av else 1, self(v), -np.inf) for j, v in e.util.items()
        }
        highest = reduce(np.maximum, offered.values())
        odds = {j: np.exp(v - highest) for j, v in offered.items()}
        if kind != 'LogLogit':
            plain, odds = odds, dict.fromkeys(odds, 0)
            for rank, mu in enumerate(map(self, e.nest_parameters)):
                shares = (
                    e.nest_membership[rank]
                    if kind == 'LogNested'
                    else map(self, e.alpha_matrix[rank])
                )
                inside = {
                    j: (share * plain[j]) ** mu for j, share in zip(plain, shares, strict=True)
                }
                total = sum(inside.values())
                factor = np.where(total > 0, total, 1) ** (1 / mu - 1)
                odds = {j: odds[j] + inside[j] * factor for j in odds}
        chosen = sum(np.where(self(e.choice) == j, value, 0) for j, value in odds.items())
        return np.log(chosen / sum(odds.values()))


class Oracle:
    """For a table sorted by person, and draws that need no seed."""

    def __init__(self, model: BIOGEME) -> None:
        frame, self._model = model.database.dataframe, model
        self.columns = {name: frame[name].to_numpy(float)[:, None] for name in frame}
        persons = frame[model.database.panel_column] if model.database.is_panel() else frame.index
        _, self.firsts, self.owners = np.unique(persons, return_index=True, return_inverse=True)
        self.quadrature = np.polynomial.hermite_e.hermegauss(30)
        self._draws: dict[str, np.ndarray] = {}
        self.weights = np.ones(len(self.firsts))
        if model.weight is not None:
            self.weights = _Evaluation(self, {})(model.weight)[self.firsts, 0].copy()

    def draws(self, name: str, kind: str) -> np.ndarray:
        if name not in self._draws:
            generator = DrawFactory(None).get_generator(kind, name)
            self._draws[name] = generator(len(self.firsts), self._model.number_of_draws)[
                self.owners
            ]
        return self._draws[name]

    def by_unit(self, values: dict[str, float]) -> np.ndarray:
        with np.errstate(all='ignore'):
            return _Evaluation(self, values)(self._model.log_like)[self.firsts, 0]

    def derivatives(
        self, values: dict[str, float], size: float = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each unit's scores, one parameter a line, and the Hessian. ``size`` scales the steps."""
        point, here = np.array(list(values.values())), self.by_unit(values)

        def moved(step: np.ndarray) -> np.ndarray:
            return self.by_unit(dict(zip(values, point + step, strict=True))) - here

        slopes = np.array([np.std(moved(step)) * 1e6 for step in 1e-6 * np.eye(len(point))])
        steps = size * np.diag(
            np.minimum(2e-4 / (slopes + 1e-300), np.maximum(1e-3, 1e-4 * np.abs(point)))
        )
        above, below = (np.array([moved(sign * step) for step in steps]) for sign in (1, -1))
        seconds = np.diag((above + below) @ self.weights)
        for i, j in combinations(range(len(point)), 2):
            both = (moved(steps[i] + steps[j]) + moved(-steps[i] - steps[j])) @ self.weights
            seconds[i, j] = seconds[j, i] = (both - seconds[i, i] - seconds[j, j]) / 2
        sizes = steps.diagonal()
        return (above - below) / (2 * sizes[:, None]), seconds / np.outer(sizes, sizes)

    def faults(
        self,
        values: dict[str, float],
        held: set[str],
        log_likelihood: float,
        errors: dict[str, dict[str, float]],
        sides: dict[str, int],
        size: float = 1,
    ) -> list[str]:
        """What is wrong with an alleged maximum. Those ``held`` are irregular.

        ``sides`` has 1 for a parameter on its upper bound, and -1 for one on its lower bound.
        """
        faults, scale = [], self.weights.mean()
        if not abs(self.by_unit(values) @ self.weights - log_likelihood) < 1e-5 * scale:
            faults.append('log likelihood')
        scores, hessian = self.derivatives(values, size)
        # One that has no effect at all counts as fixed.
        acts = (np.abs(scores).max(axis=1) > 1e-8) | [name not in held for name in values]
        scores, hessian, names = (
            scores[acts],
            hessian[np.ix_(acts, acts)],
            list(compress(values, acts)),
        )
        # A bound holds a parameter only if the gradient presses on it.
        outwards = np.array([sides.get(name, 0) for name in names]) * (scores @ self.weights)
        is_held = np.array([name in held for name in names])
        if (outwards / np.sqrt(np.abs(hessian.diagonal()) * scale) < -0.02)[~is_held].any():
            faults.append('not pressed on its bound')
        free = ~is_held & [name not in sides for name in names]
        sizes = np.sqrt(np.abs(hessian.diagonal()[free]))
        if not (sizes > 0).all():
            return [*faults, 'no curvature']
        curvatures, directions = np.linalg.eigh(
            -hessian[np.ix_(free, free)] / np.outer(sizes, sizes)
        )
        slopes = directions.T @ ((scores @ self.weights)[free] / sizes)
        if curvatures.min(initial=1) < 0 or (slopes**2 / curvatures).sum() / 2 > 1e-4 * scale:
            # A draw with a huge scale bends a unit's likelihood within the usual step.
            if size == 1:
                return self.faults(values, held, log_likelihood, errors, sides, 0.01)
            faults.append('no maximum')
        # No model here has counts of merged rows, so any weights are sampling weights.
        squares = self.weights**2
        # If the point is a maximum only thanks to its bounds, those parameters count as fixed.
        on_bounds = np.array([name in sides for name in names])
        classical = np.linalg.inv(-hessian)
        if on_bounds.any() and np.linalg.eigvalsh(classical[np.ix_(on_bounds, on_bounds)])[0] < 0:
            classical, inside = np.zeros_like(classical), np.ix_(~on_bounds, ~on_bounds)
            classical[inside] = np.linalg.inv(-hessian[inside])
        covariances = {
            'rao_cramer': classical,
            'robust': classical @ (scores * squares) @ scores.T @ classical,
        }
        for kind, found in errors.items():
            variances = dict(zip(names, covariances[kind].diagonal(), strict=True))
            # Where a parameter's scores vanish, as at a deviation of 0, so does the sandwich.
            least = dict(zip(names, 0.01 * np.sqrt(np.abs(classical.diagonal())), strict=True))
            gaps = {}
            for k in found.keys() & variances.keys():
                expected = np.sqrt(max(variances[k], 0))
                # A parameter that counts as fixed has no error.
                is_rightly_unknown = np.isnan(found[k]) and expected == 0
                gaps[k] = (
                    0 if is_rightly_unknown else (found[k] - expected) / max(expected, least[k])
                )
            faults += [
                f'{kind} error of {k} {gap:+.1%}' for k, gap in gaps.items() if not abs(gap) < 0.005
            ]
        return faults
