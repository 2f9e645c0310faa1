"""The expression graph, and what can be learnt from a model's form alone."""

from biogeme_star.graph.nodes import *  # noqa: F403 - users write graph.add(...)
from biogeme_star.graph.operations import *  # noqa: F403
