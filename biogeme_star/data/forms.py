"""The forms in which a problem's integrals can be taken. All have the same exact value."""

from dataclasses import dataclass, replace

from biogeme_star.data.audit.cells import is_ordinary
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Node, integrals
from biogeme_star.graph.centring import Change, centring
from biogeme_star.graph.classes import CLASS, Class, kernels_of, with_points_by_class


@dataclass(frozen=True)
class Form:
    #: The latent classes that have points of their own.
    classes: tuple[Class, ...] = ()
    #: For each variable of an inner integral, if not the first number.
    inner_points: int | None = None
    #: By class, the variables whose coefficients stay as they are at the parameters ``centre``.
    centred: tuple[frozenset[str], ...] = ()
    centre: tuple[float, ...] = ()

    @classmethod
    def by_class(cls, problem: Problem) -> 'Form':
        return cls(tuple(kernels_of(problem.model.log_likelihood)))

    def with_more_inner_points(self, problem: Problem) -> 'Form | None':
        """``None`` without an inner integral, or beyond the budget."""
        root = problem.model.log_likelihood
        count = self.inner_points or integrals.inner_points(root)
        # The errors of odd and even rules have opposite signs, so their gap bounds both.
        count += 1 + count // 6 * 2
        is_allowed = 1 < count ** integrals.inner_variables(root) <= integrals.MOST_INNER_TERMS
        return replace(self, inner_points=count) if is_allowed else None

    def centring(self, problem: Problem) -> Change | None:
        if not self.centred:
            return None
        assert problem.as_written is not None
        model, (root, table) = problem.model, problem.as_written

        def is_trait(name: str) -> bool:
            values = table.columns.get(name)
            if values is None or not is_ordinary(values, model.missing_data):
                return False
            return not table.varies_within_units(values).any()

        return centring(
            root, self.centred, dict(zip(model.names, self.centre, strict=True)), is_trait
        )

    def of(self, problem: Problem) -> Problem:
        if self == Form():
            return problem
        change, count = self.centring(problem), self.inner_points

        def reformed(root: Node) -> Node:
            root = with_points_by_class(root, self.classes)
            root = change.apply(root) if change else root
            return integrals.with_inner_points(root, count) if count else root

        model = replace(problem.model, log_likelihood=reformed(problem.model.log_likelihood))
        if self.classes:
            names = (*model.random_variables, CLASS)
            model = replace(model, random_variables=names, classes=len(self.classes))
        written = problem.as_written and (reformed(problem.as_written[0]), problem.as_written[1])
        return replace(problem, model=model, as_written=written)
