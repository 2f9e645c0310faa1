"""Follow ``change_init_values`` into a trajectory, where Biogeme reaches only its flat copies.

The new value is noted on the Beta, and takes effect when STAR next reads the model. A later
change to the Beta itself takes its place.
"""

from collections.abc import Iterable
from functools import wraps

from biogeme.expressions import Beta, Expression, PanelLikelihoodTrajectory

from biogeme_star.host.trees import walk

_NOTE = 'star_pending_value'


def watch_initial_values() -> None:
    of_trajectory, of_beta = PanelLikelihoodTrajectory.change_init_values, Beta.change_init_values

    @wraps(of_trajectory)
    def change_trajectory(trajectory: PanelLikelihoodTrajectory, betas: dict[str, float]) -> None:
        of_trajectory(trajectory, betas)
        for leaf in walk([trajectory]):
            if isinstance(leaf, Beta) and betas.get(leaf.name) is not None:
                vars(leaf)[_NOTE] = leaf.init_value, betas[leaf.name]

    @wraps(of_beta)
    def change_beta(beta: Beta, betas: dict[str, float]) -> None:
        of_beta(beta, betas)
        if betas.get(beta.name) is not None:
            vars(beta).pop(_NOTE, None)

    PanelLikelihoodTrajectory.change_init_values = change_trajectory
    Beta.change_init_values = change_beta


def apply_pending_values(leaves: Iterable[Expression]) -> None:
    for leaf in leaves:
        if _NOTE in vars(leaf):
            old, new = vars(leaf).pop(_NOTE)
            # Otherwise the user has assigned to ``init_value`` since.
            if leaf.init_value == old:
                leaf.init_value = new
