"""The vector engine: any likelihood, as a tape of vector operations with exact derivatives.

``translation`` turns the graph into a ``circuit``, ``derivatives`` extends that, ``tape`` orders
it by level, and the ``interpreter`` runs the tape on a block of units.
"""
