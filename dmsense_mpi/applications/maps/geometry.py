"""Where a descent on a map starts, and with what steps."""

from typing import cast

import numpy as np
from numpy.random import Generator

from dmsense_mpi.applications.maps.graph import RangeGraph
from dmsense_mpi.applications.maps.landmarks import first_map
from dmsense_mpi.applications.maps.preconditioner import TwoLevel
from dmsense_mpi.arrays import Array
from dmsense_mpi.methods.certificate import Pooled
from dmsense_mpi.methods.geometry import Geometry
from dmsense_mpi.methods.lbfgs import Coordinates

_GAIN = 0.7  # two nodes that both correct their range would overshoot


class MapGeometry(Geometry):
    """Its `scales` are the whole preconditioner, which every descent of `auto` brings along."""

    memory = 5  # under this preconditioner more pairs save no iterations

    def scales_at(self, factor: Array, streams: list[Generator]) -> TwoLevel:
        return TwoLevel(Pooled.of(self.problem, self.mix), factor)

    def coordinates(self, factor: Array, misfit: Array | float, gain: Array) -> Coordinates:
        return cast(TwoLevel, self.scales)

    def start_and_step(self, given: Array | None) -> tuple[Array, float]:
        """The automatic step is always safe."""
        pooled, step = Pooled.of(self.problem, self.mix), self.settings.step_size
        graph = RangeGraph(pooled, self.settings.columns)
        points = first_map(graph, self.seed, None if given is None else pooled.mean(given))
        # The loss is curved at most like half the weighted Laplacian, and so like its diagonal.
        curvature = graph.at_nodes(graph.weight).max() / max(graph.ranges, 1)
        return pooled.stack(points), 1 / (curvature or 1) if step == "auto" else step

    def start_and_gain(
        self, given: Array | None, accuracy: float | None = None
    ) -> tuple[Array, Array]:
        assert given is not None
        return given, np.full(len(given), _GAIN)

    def local_curvature(self, start: Array) -> float:
        return self._steepest(start)

    def start_near(self, factor: Array, noise: float) -> Array:
        return factor
