// The end of a search: adding the parts, and listing what scores over the threshold.

#include "deformation.cuh"
#include "refinement.cuh"

// A thread for each hypothesis of the exact search.
extern "C" __global__ void add_parts(const Search* searches) {
    const Search& search = searches[blockIdx.y];
    const long long number = thread_number();
    if (number >= search.hypothesis_count) return;
    const Hypothesis at = hypothesis(search, number);
    float total = search.totals[number];
    for (int part = 0; part < at.component.part_count; ++part)
        total += MovingPart(search, at, part).best().term;
    search.totals[number] = total;
}

// Whether another component scores higher at this place, or as high with a lower index.
__device__ inline bool is_outscored(const Search& search, const Hypothesis& at, float score) {
    for (int index = at.job.scale; index < search.job_count; index += search.scales) {
        const Job& job = search.jobs[index];
        const float competitor = total_at(search, job, at.row, at.column);
        const bool leads = competitor > score || (competitor == score && job.component < at.job.component);
        if (leads && is_reached(search, job, at.row, at.column)) return true;
    }
    return false;
}

// A thread for each hypothesis. Candidates are few, so their parts are placed again.
//
// counts[0] is the number of all candidates and counts[1 + list] that of a list. They go on
// counting past the capacity, which tells the host how much room to come back with.
extern "C" __global__ void collect_candidates(
    const Search* searches, unsigned long long* counts, Candidate* candidates, int2* placements,
    int capacity, int parts_per_candidate, int best_component_only
) {
    const Search& search = searches[blockIdx.y];
    const long long number = thread_number();
    if (number >= search.hypothesis_count) return;
    const float score = search.totals[number];
    if (!(score > search.threshold)) return;
    const Hypothesis at = hypothesis(search, number);
    if (!is_reached(search, at.job, at.row, at.column)) return;
    if (best_component_only && is_outscored(search, at, score)) return;

    atomicAdd(counts + 1 + search.list, 1ULL);
    const unsigned long long slot = atomicAdd(counts, 1ULL);
    if (slot >= capacity) return;
    const Job& job = at.job;
    candidates[slot] = {
        job.cell_pixels, search.list, job.step, at.row, at.column, job.component, (int)slot, score
    };
    for (int part = 0; part < parts_per_candidate; ++part) {
        const Placement placement =
            part < at.component.part_count ? MovingPart(search, at, part).best() : Placement{};
        placements[slot * parts_per_candidate + part] = make_int2(placement.row, placement.column);
    }
}
