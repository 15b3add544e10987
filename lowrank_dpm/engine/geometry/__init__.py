"""Where things lie: the levels of a pyramid, the hypotheses on them, and the places of parts."""

from lowrank_dpm.engine.geometry.deformation import (
    anchor_positions,
    deformation_costs,
    largest_displacement,
    placement_bounds,
)
from lowrank_dpm.engine.geometry.grids import (
    Cells,
    Grids,
    Maps,
    cover,
    overlap,
    padded,
    table_length,
    take,
)
from lowrank_dpm.engine.geometry.plan import Level, PyramidPlan, ScaledImage
from lowrank_dpm.engine.geometry.scan import Hypotheses, Pass, Scan, Scanner, lay_out, plan_passes
