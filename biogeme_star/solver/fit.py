"""Fit a prepared problem under any weights: the whole data, a replicate or a fold."""

import threading
import time
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np

from biogeme_star import graph
from biogeme_star.arrays import Floats, Mask
from biogeme_star.data.blocks import Sample
from biogeme_star.data.forms import Form
from biogeme_star.data.problem import Problem
from biogeme_star.graph import Op
from biogeme_star.graph.landscape import parameter_products, share_parameters
from biogeme_star.graph.roles import loadings, shape_parameters
from biogeme_star.likelihood.objective import Evaluation, Objective
from biogeme_star.likelihood.rebased import Rebased
from biogeme_star.likelihood.reference.general import GeneralObjective
from biogeme_star.likelihood.selection import Selection
from biogeme_star.options import Method
from biogeme_star.reduction.points import first_survey
from biogeme_star.solver.accuracy import VALUE_TOLERANCE
from biogeme_star.solver.evaluator import Evaluator
from biogeme_star.solver.information import Information, information_at, without_scores
from biogeme_star.solver.integration import Integration, of_given_draws
from biogeme_star.solver.journal import Observer
from biogeme_star.solver.labels import Labels
from biogeme_star.solver.outcome import Outcome, without_collinearity
from biogeme_star.solver.records import Settings, Solution, Status
from biogeme_star.solver.refinement import Refinement
from biogeme_star.solver.restraints import Roles
from biogeme_star.solver.stages import Stages
from biogeme_star.threads import single_threaded_blas

# The initial log likelihood only enters the ρ², so a deviation of this share of it is enough.
_INITIAL_ERROR = 1e-4


@dataclass(frozen=True, eq=False)
class Fit:
    solution: Solution
    information: Information
    path: str
    #: Why the general path ran, if it did.
    reason: str | None
    unidentified: tuple[str, ...]
    diverging: tuple[str, ...]
    #: The others whose robust errors would be 0, because their scores vanish.
    without_scores: tuple[str, ...]
    #: Whether the steps used Hessians rather than BFGS.
    used_hessians: bool
    #: The log likelihood at the model's initial values.
    initial_value: float
    seconds: float
    #: Whether the weights are sampling weights, and the number of clusters if there are any.
    sampled: bool
    clusters: int
    #: ``None`` without integrals, and under ``integration='draws'``.
    integration: Integration | None

    @property
    def converged(self) -> bool:
        return self.solution.status is Status.CONVERGED

    @property
    def value(self) -> float:
        return self.solution.evaluation.value


@dataclass(frozen=True)
class Options:
    """Everything that steers an estimation, from the algorithm and from Biogeme's parameters."""

    algorithm: Method
    settings: Settings
    threads: int
    #: How many replicates, folds or entries run at once.
    workers: int
    #: ``None`` if the user fixed no seed.
    seed: int | None


class Estimator:
    """Builds and compiles its objective once, on first use, however many fits follow."""

    def __init__(self, problem: Problem, options: Options) -> None:
        # Biogeme also makes draws for other formulas, and for a deviation that is fixed at 0.
        used = {node.payload for node in graph.find([problem.model.log_likelihood], Op.DRAW)}
        draws = {name: source for name, source in problem.draws.items() if name in used}
        self.problem, self.options = replace(problem, draws=draws), options
        self._lock = threading.Lock()
        self._selections: dict[Form, Selection] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Estimator, (self.problem, self.options)

    def selection_in(self, form: Form) -> Selection:
        with self._lock:
            if form not in self._selections:
                shortcuts = self.options.algorithm.evaluator == 'auto'
                threads = self.options.threads
                self._selections[form] = Selection(form.of(self.problem), shortcuts, threads)
            return self._selections[form]

    @property
    def selection(self) -> Selection:
        return self.selection_in(Form())

    def among(self, names: set[str]) -> Mask:
        return np.array([name in names for name in self.problem.model.names])

    @cached_property
    def roles(self) -> Roles:
        root = self.problem.model.log_likelihood
        shapes = shape_parameters(root) | share_parameters(root)
        return Roles(
            self.among(shapes),
            list(map(self.among, loadings(root))),
            bool(parameter_products(root)),
        )

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.problem)

    def settings(self, objective: Objective) -> Settings:
        """Users switch Hessians off because Biogeme's are dear. Those of a fast path are not."""
        settings = self.options.settings
        if not isinstance(objective, GeneralObjective):
            never = settings.second_derivatives == 'never'
            return replace(settings, second_derivatives='analytical') if never else settings
        return replace(
            settings, newton=settings.newton and settings.second_derivatives == 'analytical'
        )

    def fit(
        self,
        start: Floats,
        weights: Floats | None = None,
        observer: Observer = lambda _: None,
        is_refit: bool = False,
        initial_value: float | None = None,
        integration: Integration | None = None,
        to_beat: float = -np.inf,
    ) -> Fit:
        """A refit starts near its optimum, and may take the ``integration`` of the first fit.

        Giving the ``initial_value`` saves a pass. An optimum that is clearly below the log
        likelihood ``to_beat`` is integrated only roughly.
        """
        units = Sample.from_weights(self.problem.weights if weights is None else weights)
        # Overflow is an ordinary event at a trial point, and the search tests for it.
        with single_threaded_blas(), np.errstate(all='ignore'):
            while True:
                began = time.perf_counter()
                algorithm, seed = (self.options.algorithm, self.options.seed)
                stages = Stages(algorithm, self.settings, self.roles, seed, observer)
                solution, used = self._searched(
                    stages, start, units, is_refit, integration, to_beat
                )
                selection = self.selection_in(used.form if used else Form())
                if selection.confirm(stages.evaluator.objective, solution.theta):
                    break
            if initial_value is None:
                initial_value = self._initial_value(stages, units, used)
            fit = self._judged(stages.evaluator, solution, used, not is_refit, initial_value)
        return replace(fit, reason=selection.reason, seconds=time.perf_counter() - began)

    def _searched(
        self,
        stages: Stages,
        start: Floats,
        units: Sample,
        is_refit: bool,
        given: Integration | None,
        to_beat: float,
    ) -> tuple[Solution, Integration | None]:
        def objective_in(form: Form) -> Objective:
            return self.selection_in(form).objective

        if given is not None and (points := given.points) is not None:
            full = replace(units, points=points[np.searchsorted(points.units, units.units)])
            solution = stages(objective_in(given.form), full, start, held=given.held)
            return solution, replace(given, value_shift=0.0)
        if self.problem.model.random_variables:
            # A deviation has the sign of its start, or else is positive.
            signs = np.where(start == 0, np.finfo(np.float64).eps, start)
            mirrored = partial(self.labels.with_signs_of, signs, scales=np.ones(len(start)))
            refinement = Refinement(objective_in, stages, mirrored, to_beat)
            solution, found = refinement.run(start, units, is_refit)
            return stages.joined(solution), found
        solution = stages(objective := self.selection.objective, units, start)
        if self.problem.draws and self.options.algorithm.integration == 'adaptive' and not is_refit:
            return solution, of_given_draws(objective, solution, units)
        return solution, None

    def _initial_value(self, stages: Stages, units: Sample, used: Integration | None) -> float:
        initial = self.problem.model.initial
        if used is not None and used.points is not None:
            objective = self.selection_in(replace(used.form, centred=(), centre=())).objective
            return (
                first_survey(objective, initial, units)
                .resolved(VALUE_TOLERANCE, _INITIAL_ERROR)
                .value
            )
        if np.array_equal(stages.start, initial):
            return stages.at_start.value
        return stages.evaluator.objective.value(initial, units)

    def _judged(
        self,
        evaluator: Evaluator,
        solution: Solution,
        integration: Integration | None,
        with_errors: bool,
        initial_value: float,
    ) -> Fit:
        problem = self.problem
        model = self.problem.model
        settings = self.settings(evaluator.objective)
        plain = Outcome.of(evaluator, solution)
        outcome = without_collinearity(plain, evaluator, settings)

        solution, diagnosis = outcome.solution, outcome.diagnosis
        if self.options.settings.second_derivatives == 'never':
            solution = replace(solution, evaluation=replace(solution.evaluation, hessian=None))
        kept = diagnosis.meaningful & plain.diagnosis.meaningful
        ridges = held = np.zeros(len(model.names), dtype=bool)
        if integration is not None:
            ridges, held = integration.ridges, integration.held
        kept &= np.outer(~held, ~held)
        information = information_at(outcome.objective, solution, evaluator.full, kept, with_errors)
        unidentified, diverging = diagnosis.unidentified, diagnosis.diverging
        if isinstance(rebased := outcome.objective, Rebased):
            gradient = np.linalg.solve(rebased.basis.T, solution.evaluation.gradient)
            evaluation = Evaluation(solution.evaluation.value, gradient, *information.unrebased())
            solution = replace(
                solution, theta=rebased.basis @ solution.theta, evaluation=evaluation
            )
            unidentified = rebased.support @ unidentified | plain.diagnosis.flat
        if solution.status is Status.CONVERGED:
            scales = solution.evaluation.score_deviations(evaluator.mean_weight)
            unidentified = unidentified | self.labels.coinciding(solution.theta, scales)
        vanished = without_scores(plain.solution.evaluation, information)
        unidentified = unidentified | ridges & ~diverging
        if integration is not None:
            # Near 0, a deviation's robust error is in proportion to the deviation, and so to noise.
            vanished |= integration.faded & self.labels.signless
            value = solution.evaluation.value + integration.value_shift
            solution = replace(solution, evaluation=replace(solution.evaluation, value=value))
            if integration.widening is not None:
                information = information.widened(*integration.widening)
        return Fit(
            solution=solution,
            information=information,
            path=evaluator.objective.path,
            reason=None,
            unidentified=tuple(compress(model.names, unidentified)),
            diverging=tuple(compress(model.names, diverging)),
            without_scores=tuple(compress(model.names, vanished & ~unidentified & ~diverging)),
            used_hessians=settings.newton,
            initial_value=initial_value,
            seconds=0.0,
            sampled=problem.sampled,
            clusters=0 if problem.clusters is None else int(problem.clusters.max()) + 1,
            integration=integration,
        )
