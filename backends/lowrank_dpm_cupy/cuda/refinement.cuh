// Which hypotheses refinement would reach, as in lowrank_dpm/engine/coarse_to_fine.py.
//
// A second round would double the launches. So all scales are searched in one, and a hypothesis at
// a refined scale then looks for a seed that points to it.

#include "hypotheses.cuh"

// Scales within refinement's range differ by less than a third, so a seed lies within this many
// cells of the one that matches the hypothesis.
constexpr int SEED_SEARCH_RADIUS = REFINED_RADIUS + 2;

// NaN where the job has no hypothesis, or has pruned it.
__device__ inline float total_at(const Search& search, const Job& job, int row, int column) {
    const long long number = number_at(job, row, column);
    return number < 0 ? not_a_number() : search.totals[number];
}

// The row and column of the other job's window that has the nearest centre.
__device__ inline int2 matching_place(
    const Search& search, const Job& job, int row, int column, const Job& other
) {
    const Component &from = search.components[job.component];
    const Component &to = search.components[other.component];
    const int offset = other.scale - job.scale;
    return make_int2(
        matching_cell(search, row, from.rows, offset, to.rows),
        matching_cell(search, column, from.columns, offset, to.columns)
    );
}

__device__ inline bool is_seed(const Search& search, const Job& job, int row, int column) {
    const float score = total_at(search, job, row, column);
    if (!(score > search.seed_threshold)) return false;
    const int first = max(job.scale - search.competing_span, 0);
    const int end = min(job.scale + search.competing_span + 1, search.scales);
    for (int start = 0; start < search.job_count; start += search.scales)
        for (int scale = first; scale < end; ++scale) {
            const Job& competitor = search.jobs[start + scale];
            if (competitor.is_refined) continue;
            const int2 middle = matching_place(search, job, row, column, competitor);
            for (int y = middle.x - SEED_RADIUS; y <= middle.x + SEED_RADIUS; ++y)
                for (int x = middle.y - SEED_RADIUS; x <= middle.y + SEED_RADIUS; ++x)
                    if (total_at(search, competitor, y, x) - score > SEED_LEAD) return false;
        }
    return true;
}

// For a hypothesis that scores over the detector's threshold.
__device__ inline bool is_reached(const Search& search, const Job& job, int row, int column) {
    if (!job.is_refined) return true;
    if (!(total_at(search, job, row, column) > search.seed_threshold)) return false;
    for (int offset = -search.refined_steps; offset <= search.refined_steps; ++offset) {
        if ((unsigned)(job.scale + offset) >= search.scales) continue;
        const Job& coarse = (&job)[offset];
        if (coarse.is_refined) continue;
        const int2 middle = matching_place(search, job, row, column, coarse);
        for (int y = middle.x - SEED_SEARCH_RADIUS; y <= middle.x + SEED_SEARCH_RADIUS; ++y)
            for (int x = middle.y - SEED_SEARCH_RADIUS; x <= middle.y + SEED_SEARCH_RADIUS; ++x) {
                const int2 aim = matching_place(search, coarse, y, x, job);
                const int distance = max(abs(aim.x - row), abs(aim.y - column));
                if (distance <= REFINED_RADIUS && is_seed(search, coarse, y, x)) return true;
            }
    }
    return false;
}
