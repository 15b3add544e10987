// The pruning rules, as in lowrank_dpm/engine/cascade/rules.py.

#include "hypotheses.cuh"

__device__ inline const float* thresholds_after(const Hypothesis& at, int stage) {
    const Component& own = at.component;
    return (at.job.is_refined ? own.refined_thresholds : own.thresholds) + stage * RULES;
}

struct Extremes {
    float lowest, highest;
};

// What surrounds a hypothesis among the scores that a stage left.
struct Surroundings {
    const Search& search;
    const Hypothesis& at;
    const float* scores;

    // The matching cell, counted from the first of that scale's hypotheses.
    __device__ int nearest(int cell, int side, int offset, int first, int count) const {
        return min(max(matching_cell(search, cell, side, offset, side) - first, 0), count - 1);
    }

    // fminf and fmaxf pass over NaN, so pruned hypotheses count as absent.
    __device__ Extremes square(int offset, int radius) const {
        Extremes found = {infinity(), -infinity()};
        if ((unsigned)(at.job.scale + offset) >= search.scales) return found;
        const Job& job = (&at.job)[offset];
        const int y = nearest(at.row, at.component.rows, offset, job.top, job.rows);
        const int x = nearest(at.column, at.component.columns, offset, job.left, job.columns);
        for (int i = max(y - radius, 0); i < min(y + radius + 1, job.rows); ++i)
            for (int j = max(x - radius, 0); j < min(x + radius + 1, job.columns); ++j) {
                const float score = scores[job.first_hypothesis + i * job.columns + j];
                found = {fminf(found.lowest, score), fmaxf(found.highest, score)};
            }
        return found;
    }

    __device__ float lowest_in_pyramid(int size) const {
        float lowest = infinity();
        for (int offset = -size; offset <= size; ++offset)
            lowest = fminf(lowest, square(offset, size - abs(offset)).lowest);
        return lowest;
    }

    __device__ int rank_among_scales() const {
        int rank = 1;
        for (int offset = -search.competing_span; offset <= search.competing_span; ++offset)
            rank += offset != 0 && square(offset, COMPETING_RADIUS).highest > scores[at.number];
        return rank;
    }

    __device__ float statistic(int rule) const {
        switch (rule) {
            case HYPOTHESIS: return scores[at.number];
            case SEMI_POSITIVE: return scores[at.number] - square(0, NEIGHBORHOOD_RADIUS).highest;
            case SEMI_NEGATIVE: return square(0, NEIGHBORHOOD_RADIUS).lowest;
            case SCALE: return -rank_among_scales();
            default: return lowest_in_pyramid(1 + rule - PYRAMID_1);
        }
    }

    // The first rule that prunes the hypothesis after this stage, or PASSED.
    __device__ int verdict(int stage) const {
        const float* thresholds = thresholds_after(at, stage);
#pragma unroll 1
        for (int rule = 0; rule < RULES; ++rule) {
            if (rule == DEFORMATION || thresholds[rule] == -infinity()) continue;
            if (!(statistic(rule) >= thresholds[rule])) return rule;
        }
        return PASSED;
    }
};
