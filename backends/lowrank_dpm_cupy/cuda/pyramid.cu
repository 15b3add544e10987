// From an image to the HOG features of all its levels, as in lowrank_dpm/engine/features/.

#include "common.cuh"

// No image is reduced more than twofold at once, so an output covers at most three samples.
constexpr int TAPS = 3;
constexpr int ORIENTATION_BITS = 5;

struct Taps {
    int samples[TAPS], weights[TAPS];
};

// One row of resampling_taps in resize.py.
__device__ inline Taps resampling_taps(
    long long output, long long source, long long target, int bits
) {
    Taps taps = {};
    long long first;
    if (target > source) {
        const long long centre = (2 * output + 1) * source - target;
        const long long position = min(max(centre, 0LL), 2 * target * (source - 1));
        first = position / (2 * target);
        taps.weights[1] = (((position % (2 * target)) << bits) + target) / (2 * target);
        taps.weights[0] = (1 << bits) - taps.weights[1];
    } else {
        first = output * source / target;
        int before = 0;
        for (int tap = 0; tap < TAPS; ++tap) {
            const long long covered = min((first + tap + 1) * target - output * source, source);
            const int so_far = ((covered << bits) + source / 2) / source;
            taps.weights[tap] = so_far - before;
            before = so_far;
        }
    }
    for (int tap = 0; tap < TAPS; ++tap) taps.samples[tap] = min(first + tap, source - 1);
    return taps;
}

// A block for each TILE x TILE square of the images at one depth. The taps take 64-bit divisions,
// so the block works them out once.
extern "C" __global__ void resize(const Pyramid* pyramids, int depth) {
    __shared__ Taps down[TILE], across[TILE];
    const Pyramid& pyramid = pyramids[blockIdx.y];
    if (depth >= pyramid.depths) return;
    const ResizedImage image = owner(
        pyramid.images + depth * pyramid.chains, pyramid.chains, &ResizedImage::first_tile,
        blockIdx.x
    );
    const int tile = blockIdx.x - image.first_tile;
    const int tiles_across = ceil_divide(image.columns, TILE);
    if (tile >= tiles_across * ceil_divide(image.rows, TILE)) return;
    const int top = tile / tiles_across * TILE, left = tile % tiles_across * TILE;

    const int x = threadIdx.x % TILE, first_y = threadIdx.x / TILE;
    if (first_y == 0)
        down[x] = resampling_taps(top + x, image.source_rows, image.rows, VERTICAL_BITS);
    if (first_y == 1)
        across[x] =
            resampling_taps(left + x, image.source_columns, image.columns, HORIZONTAL_BITS);
    __syncthreads();
    if (left + x >= image.columns) return;

    constexpr int BITS = VERTICAL_BITS + HORIZONTAL_BITS;
    const unsigned char* source =
        image.source_pixel < 0 ? pyramid.original : pyramid.pixels + 3 * image.source_pixel;
    unsigned char* target = pyramid.pixels + 3 * image.first_pixel;
    for (int y = first_y; y < min(TILE, image.rows - top); y += THREADS / TILE) {
        int sums[3] = {};
        for (int i = 0; i < TAPS; ++i) {
            const long long start = (long long)down[y].samples[i] * image.source_columns;
            for (int j = 0; j < TAPS; ++j) {
                const unsigned char* pixel = source + 3 * (start + across[x].samples[j]);
                const int weight = down[y].weights[i] * across[x].weights[j];
                for (int colour = 0; colour < 3; ++colour) sums[colour] += weight * pixel[colour];
            }
        }
        unsigned char* pixel = target + 3 * ((long long)(top + y) * image.columns + left + x);
        for (int colour = 0; colour < 3; ++colour)
            pixel[colour] = (sums[colour] + (1 << (BITS - 1))) >> BITS;
    }
}

// A thread for each pixel. Its vote is the strongest colour's squared gradient and, in the low
// bits, its orientation; both cell sizes of an image read it.
extern "C" __global__ void vote(const Pyramid* pyramids) {
    const Pyramid& pyramid = pyramids[blockIdx.y];
    const long long number = thread_number();
    const ResizedImage& image =
        owner(pyramid.images, pyramid.depths * pyramid.chains, &ResizedImage::first_vote, number);
    if (number - image.first_vote >= image.vote_count) return;
    const int index = number - image.first_vote;
    const int y = index / image.columns, x = index % image.columns;
    if (y < 1 || x < 1 || y > image.rows - 2 || x > image.columns - 2) return;

    const unsigned char* pixel = pyramid.pixels + 3 * (image.first_pixel + index);
    const int line = 3 * image.columns;
    int strongest = -1, entry = 0;
    for (int colour = 0; colour < 3; ++colour) {
        const int dx = pixel[colour + 3] - pixel[colour - 3];
        const int dy = pixel[colour + line] - pixel[colour - line];
        if (dx * dx + dy * dy > strongest) {
            strongest = dx * dx + dy * dy;
            entry = (dy + 255) * 511 + dx + 255;
        }
    }
    pyramid.votes[number] = strongest << ORIENTATION_BITS | pyramid.orientations[entry];
}

// The pixels along one axis that vote for a cell.
struct Catchment {
    int first, end, origin;
    float centre, per_pixel;

    __device__ Catchment(int cell, int cells, int size) {
        const int start = cell * size + size / 2 - size;
        first = max(start, 1);
        end = min(start + 2 * size, cells * size - 1);
        origin = cell * size;
        centre = 0.5f * (size - 1);
        per_pixel = 1.0f / size;
    }

    __device__ float share(int pixel) const {
        return 1.0f - fabsf(pixel - origin - centre) * per_pixel;
    }
};

// A thread for each histogram. It gathers its votes, as atomic sums would vary from run to run.
extern "C" __global__ void gather_votes(const Pyramid* pyramids) {
    // Registers cannot be indexed by orientation. Each thread has its own column.
    __shared__ float bins[ORIENTATIONS][THREADS];
    const Pyramid& pyramid = pyramids[blockIdx.y];
    const long long number = thread_number();
    if (number >= pyramid.histogram_count) return;
    const Level level = owner(pyramid.levels, pyramid.level_count, &Level::first_histogram, number);
    const int index = number - level.first_histogram, pitch = level.columns + 2;
    const Catchment down(index / pitch, level.rows + 2, level.cell_size);
    const Catchment across(index % pitch, pitch, level.cell_size);

    for (int bin = 0; bin < ORIENTATIONS; ++bin) bins[bin][threadIdx.x] = 0.0f;
    for (int y = down.first; y < down.end; ++y) {
        // Where the grid overhangs the image, the last gradient votes again.
        const int* votes = pyramid.votes + level.first_vote +
                           (long long)min(y, level.image_rows - 2) * level.image_columns;
        const float row_share = down.share(y);
        for (int x = across.first; x < across.end; ++x) {
            const int vote = __ldg(votes + min(x, level.image_columns - 2));
            const float magnitude = sqrtf((float)(vote >> ORIENTATION_BITS));
            bins[vote & ((1 << ORIENTATION_BITS) - 1)][threadIdx.x] +=
                magnitude * row_share * across.share(x);
        }
    }

    float energy = 0.0f;
    for (int bin = 0; bin < HALF_TURN; ++bin) {
        const float folded = bins[bin][threadIdx.x] + bins[bin + HALF_TURN][threadIdx.x];
        energy += folded * folded;
    }
    for (int bin = 0; bin < ORIENTATIONS; ++bin)
        pyramid.histograms[bin * pyramid.histogram_count + number] = bins[bin][threadIdx.x];
    pyramid.histograms[ORIENTATIONS * pyramid.histogram_count + number] = energy;
}

// The four features of colour.py, for one cell of a level.
__device__ inline float4 cell_colour(const Pyramid& pyramid, const Level& level, int index) {
    const int size = level.cell_size;
    const int top = (index / level.columns + 1) * size, left = (index % level.columns + 1) * size;
    int sums[3] = {};
    for (long long y = top; y < top + size; ++y) {
        const unsigned char* row =
            pyramid.pixels + 3 * (level.first_pixel + y * level.image_columns + left);
        for (int x = 0; x < size; ++x)
            for (int colour = 0; colour < 3; ++colour) sums[colour] += row[3 * x + colour];
    }
    const float full = 255.0f * size * size;
    const float red = sums[0] / full, green = sums[1] / full, blue = sums[2] / full;
    const float intensity = (red + green + blue) / 3;
    const float red_green = red - green, yellow_blue = (red + green) / 2 - blue;
    const float chroma = sqrtf(red_green * red_green + yellow_blue * yellow_blue);
    const float gain = COLOUR_WEIGHT / (chroma + HALF_CHROMA * (intensity + DARK));
    return make_float4(
        red_green * gain, yellow_blue * gain, chroma * gain, COLOUR_WEIGHT * (intensity - 0.5f)
    );
}

// A thread for each cell of features.
extern "C" __global__ void normalize_cells(const Pyramid* pyramids) {
    const Pyramid& pyramid = pyramids[blockIdx.y];
    const long long number = thread_number();
    if (number >= pyramid.cell_count) return;
    const Level& level = owner(pyramid.levels, pyramid.level_count, &Level::first_cell, number);
    const int index = number - level.first_cell, pitch = level.columns + 2;
    const float* histogram = pyramid.histograms + level.first_histogram +
                             (index / level.columns + 1) * pitch + index % level.columns + 1;
    const float* energy = histogram + ORIENTATIONS * pyramid.histogram_count;

    const int corners[4] = {0, -pitch, -1, -pitch - 1};
    float scales[4];
#pragma unroll
    for (int block = 0; block < 4; ++block) {
        const float* corner = energy + corners[block];
        const float sum = (corner[0] + corner[pitch]) + (corner[1] + corner[pitch + 1]);
        scales[block] = 1.0f / sqrtf(sum + ENERGY_EPSILON);
    }

    constexpr int FIRST_TEXTURE = ORIENTATIONS + HALF_TURN;
    float bins[FIRST_TEXTURE], cell[CHANNELS] = {};
#pragma unroll
    for (int bin = 0; bin < FIRST_TEXTURE; ++bin) {
        bins[bin] = bin < ORIENTATIONS ? histogram[bin * pyramid.histogram_count]
                                       : bins[bin - ORIENTATIONS] + bins[bin - HALF_TURN];
#pragma unroll
        for (int block = 0; block < 4; ++block) {
            const float capped = fminf(bins[bin] * scales[block], CAP);
            cell[bin] += 0.5f * capped;
            if (bin < ORIENTATIONS) cell[FIRST_TEXTURE + block] += capped;
        }
    }
#pragma unroll
    for (int block = 0; block < 4; ++block) cell[FIRST_TEXTURE + block] *= TEXTURE_WEIGHT;
    if (level.has_colour) {
        const float4 colour = cell_colour(pyramid, level, index);
        cell[FIRST_TEXTURE] = colour.x, cell[FIRST_TEXTURE + 1] = colour.y;
        cell[FIRST_TEXTURE + 2] = colour.z, cell[FIRST_TEXTURE + 3] = colour.w;
    }
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad)
        pyramid.features[quad * pyramid.cell_count + number] =
            make_float4(cell[4 * quad], cell[4 * quad + 1], cell[4 * quad + 2], cell[4 * quad + 3]);
}

// A thread for each cell.
extern "C" __global__ void project(const Projection* projections) {
    const Projection& projection = projections[blockIdx.y];
    const long long number = thread_number();
    if (number >= projection.cell_count) return;
    float sums[PLANES] = {};
#pragma unroll
    for (int quad = 0; quad < QUADS; ++quad) {
        const float4 four = projection.features[quad * projection.cell_count + number];
        // The truncation channel is shifted, so that padding projects to 0.
        const float channels[4] = {four.x, four.y, four.z, four.w - (quad == QUADS - 1)};
#pragma unroll
        for (int i = 0; i < 4 * PLANES; ++i) {
            const float weight = __ldg(projection.basis + 4 * PLANES * quad + i);
            sums[i % PLANES] = fmaf(channels[i / PLANES], weight, sums[i % PLANES]);
        }
    }
    unsigned words[2] = {};
#pragma unroll
    for (int plane = 0; plane < PLANES; ++plane) {
        const int value = min(max((int)rintf(sums[plane]), -PLANE_LIMIT), PLANE_LIMIT);
        words[plane / 4] |= (value & 0xffu) << (8 * (plane % 4));
    }
    projection.planes[number] = make_int2(words[0], words[1]);
}

// A pyramid's first level as (rows, columns, CHANNELS), for the user. A thread for each quad.
extern "C" __global__ void interleave(const Pyramid* pyramid, float4* interleaved) {
    const Level& level = pyramid->levels[0];
    const long long number = thread_number();
    if (number / QUADS >= level.rows * level.columns) return;
    interleaved[number] =
        pyramid->features[number % QUADS * pyramid->cell_count + level.first_cell + number / QUADS];
}
