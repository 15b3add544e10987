// The stages of the cascade, as in lowrank_dpm/engine/cascade/search.py and stages.py.
//
// A launch applies the rules of the stage before and scores the survivors. It reads one array of
// scores and writes the other, so no decision depends on the order of threads. Every hypothesis
// keeps its place and its thread: there is no list to overflow, and no count for the host to await.

#include "deformation.cuh"
#include "rules.cuh"

constexpr int TERMS_AT_ONCE = 32;

// Stage 0. Rows of hypotheses are laid end to end, each with the columns that its last window
// overhangs. A block takes a strip of THREADS of those places: every thread does the vertical pass
// at one, and those whose window ends within the strip do the horizontal pass.
extern "C" __global__ void score_low_rank_roots(const Search* searches) {
    __shared__ short halfway[TERMS_AT_ONCE][THREADS];
    const Search& search = searches[blockIdx.y];
    const Job& job = owner(search.jobs, search.job_count, &Job::first_strip, blockIdx.x);
    const Component& component = search.components[job.component];
    const int height = component.rows, width = component.columns;
    const int pitch = job.columns + width - 1, outputs = THREADS - (width - 1);
    const int strip = blockIdx.x - job.first_strip;
    if (strip >= ceil_divide(job.rows * pitch, outputs)) return;
    const int place = strip * outputs + threadIdx.x;
    const int row = job.top + place / pitch, column = job.left + place % pitch;
    const long long number = threadIdx.x < outputs ? number_at(job, row, column) : -1;

    // Padding is 0, so the vertical pass leaves out the taps that fall on it.
    const int first_tap = max(-row, 0);
    const int end_tap =
        (unsigned)column < job.root_level_columns ? min(height, job.root_level_rows - row) : 0;
    const signed char* planes = (const signed char*)(search.planes + job.root_cell);

    int sum = 0;
    for (int first = 0; first < component.terms; first += TERMS_AT_ONCE) {
        const int count = min(TERMS_AT_ONCE, component.terms - first);
        for (int term = 0; term < count; ++term) {
            const int* taps = component.vertical + (first + term) * height;
            const int plane = component.term_planes[first + term];
            int down = 0;
            for (int y = first_tap; y < end_tap; ++y) {
                const long long cell = (row + y) * job.root_level_columns + column;
                down += __ldg(taps + y) * __ldg(planes + cell * PLANES + plane);
            }
            halfway[term][threadIdx.x] = down;
        }
        __syncthreads();
        for (int term = 0; term < count && number >= 0; ++term) {
            const int* taps = component.horizontal + (first + term) * width;
            for (int x = 0; x < width; ++x)
                sum += (halfway[term][threadIdx.x + x] * __ldg(taps + x)) >> PRODUCT_SHIFT;
        }
        __syncthreads();
    }
    if (number < 0) return;
    const float term = (float)sum * component.root_scale + component.root_bias;
    search.terms[number] = term;
    search.scores[number] = job.offset + term;
    search.totals[number] = job.offset;
}

struct ProjectedPlacement {
    float term, cost;
};

// The best of the placements that cost at most `slack`; minus infinity if there is none.
__device__ inline ProjectedPlacement place_projected(const MovingPart& part, float slack) {
    ProjectedPlacement best = {-infinity(), 0.0f};
    for (int dy = -PROJECTED_DISPLACEMENT; dy <= PROJECTED_DISPLACEMENT; ++dy)
#pragma unroll
        for (int dx = -PROJECTED_DISPLACEMENT; dx <= PROJECTED_DISPLACEMENT; ++dx) {
            const float cost = part.row_cost(dy) + part.column_cost(dx);
            const float offered =
                part.response(part.anchored_row + dy, part.anchored_column + dx) - cost;
            if (cost <= slack && offered > best.term) best = {offered, cost};
        }
    return best;
}

__device__ inline float full_root(const Search& search, const Hypothesis& at) {
    const Component& component = at.component;
    const float4* weights = component.root;
    float sum = 0.0f;
    for (int quad = 0; quad < QUADS; ++quad) {
        const Padded<float4> grid = root_quad(search, at.job, quad);
        for (int x = 0; x < component.columns; ++x, weights += root_pitch(component))
#pragma unroll 4
            for (int y = 0; y < component.rows; ++y)
                sum = multiply_add(grid.at(at.row + y, at.column + x), __ldg(weights + y), sum);
    }
    return sum;
}

// Ask correlate_wanted_parts for every response that the hypothesis's parts can reach. Neighbours
// ask for the same runs, and so share the work.
__device__ inline void want_full_parts(const Search& search, const Hypothesis& at) {
    for (int index = 0; index < at.component.part_count; ++index) {
        const MovingPart part(search, at, index);
        const Window window = part.in_range();
        const int top = max(part.map_row(window.top), 0);
        const int bottom = min(part.map_row(window.bottom), part.map.rows);
        const int left = max(part.map_column(window.left), 0);
        const int right = min(part.map_column(window.right), part.map.columns);
        unsigned char* wanted = search.wanted + first_run(at.job, index);
        for (int run = top / RUN; top < bottom && run * RUN < bottom; ++run)
            for (int x = left; x < right; ++x) wanted[run * part.map.columns + x] = 1;
    }
}

__device__ inline float& projected_term(const Search& search, const Hypothesis& at, int filter) {
    return search.terms[filter * search.hypothesis_count + at.number];
}

// One launch's view of the scores, for the thread's hypothesis.
struct Turn {
    const Search& search;
    const long long number;
    const float* before;
    float* after;

    __device__ Turn(const Search* searches, int turn)
        : search(searches[blockIdx.y]), number(thread_number()),
          before(search.scores + (turn - 1) % 2 * search.hypothesis_count),
          after(search.scores + turn % 2 * search.hypothesis_count) {}

    // Carry the score over, for a hypothesis that is pruned or whose component skips this turn.
    __device__ bool begin() const {
        if (number >= search.hypothesis_count) return false;
        after[number] = before[number];
        return !isnan(before[number]);
    }

    __device__ void prune(int stage, int rule) const {
        search.fates[number] = stage * OUTCOMES + rule;
        after[number] = search.totals[number] = not_a_number();
    }

    __device__ bool enters(const Hypothesis& at, int stage) const {
        const int verdict = Surroundings{search, at, before}.verdict(stage - 1);
        if (verdict != PASSED) prune(stage - 1, verdict);
        return verdict == PASSED;
    }

    __device__ void replace_term(const Hypothesis& at, int filter, float full) const {
        search.totals[number] += full;
        after[number] = before[number] + (full - projected_term(search, at, filter));
    }
};

// Stages 1 to n. This kernel and the next three have a thread for each hypothesis.
extern "C" __global__ void add_projected_part(const Search* searches, int stage) {
    const Turn turn(searches, stage);
    if (!turn.begin()) return;
    const Hypothesis at = hypothesis(turn.search, turn.number);
    if (stage > at.component.part_count || !turn.enters(at, stage)) return;

    const int part = at.component.order[stage - 1];
    const float score = turn.before[at.number];
    const float slack = score - thresholds_after(at, stage - 1)[DEFORMATION];
    const float term = place_projected(MovingPart(turn.search, at, part), slack).term;
    if (term == -infinity()) return turn.prune(stage, DEFORMATION);
    projected_term(turn.search, at, 1 + part) = term;
    turn.after[at.number] = score + term;
}

// Stage n + 1.
extern "C" __global__ void use_full_root(const Search* searches, int turn_number) {
    const Turn turn(searches, turn_number);
    if (!turn.begin()) return;
    const Hypothesis at = hypothesis(turn.search, turn.number);
    if (!turn.enters(at, at.component.part_count + 1)) return;
    turn.replace_term(at, 0, full_root(turn.search, at));
    want_full_parts(turn.search, at);
}

// Stage n + 2 + position.
extern "C" __global__ void use_full_part(const Search* searches, int turn_number, int position) {
    const Turn turn(searches, turn_number);
    if (!turn.begin()) return;
    const Hypothesis at = hypothesis(turn.search, turn.number);
    const int parts = at.component.part_count;
    if (position >= parts || !turn.enters(at, parts + 2 + position)) return;
    const int part = at.component.order[position];
    turn.replace_term(at, 1 + part, MovingPart(turn.search, at, part).best().term);
}

// The early fates, which nearly all hypotheses meet, are summed within the block first.
extern "C" __global__ void count_fates(const Search* searches) {
    __shared__ int early[THREADS];
    const Search& search = searches[blockIdx.y];
    const long long number = thread_number();
    early[threadIdx.x] = 0;
    __syncthreads();
    const bool exists = number < search.hypothesis_count;
    const bool refines = search.seed_threshold < infinity();
    if (exists && !(refines && hypothesis(search, number).job.is_refined)) {
        const float total = search.totals[number];
        int fate;
        if (isnan(total)) {
            fate = search.fates[number];
        } else {
            const int last_stage = 2 * hypothesis(search, number).component.part_count + 1;
            const bool passes = total > fminf(search.threshold, search.seed_threshold);
            fate = last_stage * OUTCOMES + (passes ? PASSED : HYPOTHESIS);
        }
        if (fate < THREADS) atomicAdd(&early[fate], 1);
        else atomicAdd(search.fate_counts + fate, 1ULL);
    }
    __syncthreads();
    if (early[threadIdx.x] > 0)
        atomicAdd(search.fate_counts + threadIdx.x, (unsigned long long)early[threadIdx.x]);
}

// The two halves of a trace, before and after correlate_wanted_parts. A thread for each of the
// given hypotheses, all of one component; terms is [count][2][1 + parts] and costs [count][parts].
extern "C" __global__ void trace_projected(
    const Search* search, const long long* numbers, int count, float* terms, float* costs
) {
    const long long index = thread_number();
    if (index >= count) return;
    const Hypothesis at = hypothesis(*search, numbers[index]);
    const int parts = at.component.part_count;
    float* projected = terms + index * 2 * (1 + parts);
    projected[0] = projected_term(*search, at, 0);
    for (int part = 0; part < parts; ++part) {
        const ProjectedPlacement best = place_projected(MovingPart(*search, at, part), infinity());
        projected[1 + part] = best.term;
        costs[index * parts + part] = best.cost;
    }
    want_full_parts(*search, at);
}

extern "C" __global__ void trace_full(
    const Search* search, const long long* numbers, int count, float* terms
) {
    const long long index = thread_number();
    if (index >= count) return;
    const Hypothesis at = hypothesis(*search, numbers[index]);
    const int parts = at.component.part_count;
    float* full = terms + (index * 2 + 1) * (1 + parts);
    full[0] = full_root(*search, at);
    for (int part = 0; part < parts; ++part)
        full[1 + part] = MovingPart(*search, at, part).best().term;
}
