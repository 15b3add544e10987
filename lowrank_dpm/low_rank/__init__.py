"""Filters of low rank (Yan et al., section 4): learning one from any examples, and applying it."""

from lowrank_dpm.low_rank.filters import Factors, LowRankFilter, apply_low_rank_filter
from lowrank_dpm.low_rank.learning import learn_low_rank_filter
