// From candidates to detections, as in lowrank_dpm/selection.py: sorting, boxes and NMS.
//
// The arithmetic is in doubles and in the portable order, because windows on one grid often overlap
// by exactly the limit.

#include "common.cuh"

// By list, then best first, then by position. No two candidates tie.
__device__ inline bool precedes(const Candidate& a, const Candidate& b) {
    if (a.list != b.list) return a.list < b.list;
    if (a.score != b.score) return a.score > b.score;
    if (a.step != b.step) return a.step < b.step;
    return a.row != b.row ? a.row < b.row : a.column < b.column;
}

// Merge every MERGE_WAYS sorted runs into one. Each candidate's thread counts those before it.
extern "C" __global__ void merge_runs(
    const Candidate* runs, Candidate* merged, int count, int length
) {
    const long long index = thread_number();
    if (index >= count) return;
    const Candidate candidate = runs[index];
    const long long span = (long long)length * MERGE_WAYS, first = index / span * span;
    const long long end = min(first + span, (long long)count);
    long long place = first;
    for (long long start = first; start < end; start += length) {
        long long low = start, high = min(start + length, end);
        while (low < high) {
            const long long middle = (low + high) / 2;
            if (precedes(runs[middle], candidate)) low = middle + 1;
            else high = middle;
        }
        place += low - start;
    }
    merged[place] = candidate;
}

__device__ inline Box filter_box(int row, int column, int rows, int columns, double cell) {
    const double left = column + 1, top = row + 1;
    return {left * cell, top * cell, (left + columns) * cell, (top + rows) * cell};
}

__device__ inline Box part_box(const List& list, const Candidate& candidate, int2 placement) {
    return filter_box(
        placement.x, placement.y, list.part_rows, list.part_columns, candidate.cell_pixels / 2
    );
}

__device__ inline Box clipped(const Box& box, const List& list) {
    const auto clip = [](double value, double limit) { return fmin(fmax(value, 0.0), limit); };
    return {
        clip(box.left, list.image_columns), clip(box.top, list.image_rows),
        clip(box.right, list.image_columns), clip(box.bottom, list.image_rows),
    };
}

__device__ inline bool has_a_pixel(const Box& box) {
    return box.right - box.left >= 1 && box.bottom - box.top >= 1;
}

// A thread for each candidate. `dropped` is 0 for a box that stays, -1 for one outside the image,
// and else one more than the index of the best kept box that covers it.
extern "C" __global__ void make_boxes(
    const List* lists, const Candidate* candidates, const int2* placements, int count,
    int parts_per_candidate, Box* boxes, int* dropped
) {
    const long long index = thread_number();
    if (index >= count) return;
    const Candidate candidate = candidates[index];
    const List& list = lists[candidate.list];
    const Component& component = list.components[candidate.component];
    const int2* parts = placements + (long long)candidate.slot * parts_per_candidate;
    const Box window = filter_box(
        candidate.row, candidate.column, component.rows, component.columns, candidate.cell_pixels
    );
    const Box base = clipped(window, list);

    // The predictors were fitted to inclusive pixel coordinates, whose sides are one less.
    const double width = fmax(base.right - base.left - 1, 1.0);
    const double height = fmax(base.bottom - base.top - 1, 1.0);
    const int inputs = 2 * component.part_count + 3;
    double moves[4] = {};
    for (int filter = 0; filter <= component.part_count; ++filter) {
        const Box box = filter == 0 ? window : part_box(list, candidate, parts[filter - 1]);
        const double x = (box.left + box.right - (base.left + base.right)) / (2 * width);
        const double y = (box.top + box.bottom - (base.top + base.bottom)) / (2 * height);
        for (int side = 0; side < 4; ++side) {
            const double* slopes = component.predictor + side * inputs + 2 * filter;
            moves[side] += slopes[0] * x + slopes[1] * y;
        }
    }
    for (int side = 0; side < 4; ++side)
        moves[side] += component.predictor[(side + 1) * inputs - 1];
    const Box moved = {
        base.left + moves[0] * width, base.top + moves[1] * height,
        base.right + moves[2] * width, base.bottom + moves[3] * height,
    };
    boxes[index] = clipped(moved, list);
    dropped[index] = has_a_pixel(base) && has_a_pixel(boxes[index]) ? 0 : -1;
}

__device__ inline double area(const Box& box) {
    return (box.right - box.left) * (box.bottom - box.top);
}

__device__ inline double intersection(const Box& kept, const Box& box) {
    const double width = fmax(fmin(box.right, kept.right) - fmax(box.left, kept.left), 0.0);
    const double height = fmax(fmin(box.bottom, kept.bottom) - fmax(box.top, kept.top), 0.0);
    return width * height;
}

__device__ inline bool covers(const Box& kept, const Box& box, double overlap) {
    return intersection(kept, box) > overlap * area(box);
}

// Greedy NMS is serial, so a list goes SLAB boxes at a time. One block settles a slab here,
// and then the whole device drops what the slab's survivors cover. The indices that a list keeps
// are added from kept[list.first] on.
extern "C" __global__ void settle_slab(
    const List* lists, const Box* boxes, int* dropped, int* kept, int* kept_counts,
    int slab
) {
    __shared__ int next;
    const List list = lists[blockIdx.y];
    if (slab * SLAB >= list.count) return;
    const int begin = list.first + slab * SLAB;
    const int end = list.first + min((slab + 1) * SLAB, list.count);
    int count = kept_counts[blockIdx.y];
    for (int latest = -1;;) {
        if (threadIdx.x == 0) next = end;
        __syncthreads();
        int own_next = end;
        for (int i = begin + threadIdx.x; i < end; i += THREADS) {
            if (i <= latest || dropped[i]) continue;
            if (latest >= 0 && covers(boxes[latest], boxes[i], list.overlap))
                dropped[i] = latest + 1;
            else own_next = min(own_next, i);
        }
        if (own_next < end) atomicMin(&next, own_next);
        __syncthreads();
        latest = next;
        __syncthreads();
        if (latest == end) break;
        if (threadIdx.x == 0) kept[list.first + count] = latest;
        ++count;
    }
    if (threadIdx.x == 0) kept_counts[blockIdx.y] = count;
}

// A thread for each box after the slab.
extern "C" __global__ void drop_covered(
    const List* lists, const Box* boxes, int* dropped, const int* kept,
    const int* kept_counts, int slab
) {
    const List list = lists[blockIdx.y];
    const long long position = (slab + 1) * SLAB + thread_number();
    if (position >= list.count || dropped[list.first + position]) return;
    const Box box = boxes[list.first + position];
    for (int k = kept_counts[blockIdx.y] - 1; k >= 0; --k) {
        const int better = kept[list.first + k];
        if (better < list.first + slab * SLAB) return;
        if (covers(boxes[better], box, list.overlap)) dropped[list.first + position] = better + 1;
    }
}

// As `voted` in boxes.py, for one kept box.
__device__ inline Box voted(
    const List& list, const Candidate* candidates, const Box* boxes, const int* dropped, int index
) {
    const Box own = boxes[index];
    Box sum = own;
    double total = 1;
    for (int i = index + 1; i < list.first + list.count; ++i) {
        if (dropped[i] != index + 1) continue;
        const Box box = boxes[i];
        const double common = intersection(own, box);
        if (common < VOTING_OVERLAP * (area(box) + area(own) - common)) continue;
        const double lag = (double)candidates[i].score - candidates[index].score;
        const double weight = exp(VOTING_SHARPNESS * lag);
        sum.left += weight * box.left, sum.top += weight * box.top;
        sum.right += weight * box.right, sum.bottom += weight * box.bottom;
        total += weight;
    }
    return {sum.left / total, sum.top / total, sum.right / total, sum.bottom / total};
}

__device__ inline float* write_box(float* row, const Box& box) {
    row[0] = box.left, row[1] = box.top, row[2] = box.right, row[3] = box.bottom;
    return row + 4;
}

// A thread for each kept box. Its row holds the score, the component, the box and each part's box.
// The lists follow one another without gaps, so that one short copy fetches them all.
extern "C" __global__ void write_detections(
    const List* lists, const Candidate* candidates, const int2* placements, int parts_per_candidate,
    const Box* boxes, const int* dropped, const int* kept, const int* kept_counts, float* rows
) {
    const List& list = lists[blockIdx.y];
    const long long position = thread_number();
    if (position >= kept_counts[blockIdx.y]) return;
    long long place = position;
    for (int earlier = 0; earlier < blockIdx.y; ++earlier) place += kept_counts[earlier];
    const int index = kept[list.first + position];
    const Candidate candidate = candidates[index];
    const int2* parts = placements + (long long)candidate.slot * parts_per_candidate;
    const int part_count = list.components[candidate.component].part_count;

    float* row = rows + place * (2 + 4 * (1 + parts_per_candidate));
    row[0] = candidate.score, row[1] = candidate.component;
    const Box box = list.box_voting ? voted(list, candidates, boxes, dropped, index) : boxes[index];
    row = write_box(row + 2, box);
    const Box absent = {not_a_number(), not_a_number(), not_a_number(), not_a_number()};
    for (int part = 0; part < parts_per_candidate; ++part)
        row = write_box(row, part < part_count ? part_box(list, candidate, parts[part]) : absent);
}
