// The records that the host writes and the kernels read. sources.py makes NumPy dtypes of them, so
// fields are plain numbers or pointers. Names in capitals come from constants.py.
//
// One launch serves many images and models: blockIdx.y picks a Pyramid, Projection, Search or
// List. Along x, the work of all its levels or jobs is numbered in one run, and each record holds
// the number at which its own share starts.

// A resized image: rows of RGB bytes.
struct ResizedImage {
    long long first_tile;  // among the images at the same depth of their chains
    long long first_pixel;
    long long first_vote;
    long long vote_count;    // 0 where no level is made from it
    long long source_pixel;  // -1 for the original
    int rows, columns, source_rows, source_columns;
};

struct Level {
    long long first_pixel, first_vote, first_histogram, first_cell;
    int image_rows, image_columns, cell_size, has_colour;
    int rows, columns;  // of features; there is one more ring of histograms
};

struct Pyramid {
    const unsigned char* original;
    const ResizedImage* images;  // [depths][chains]
    const Level* levels;
    const signed char* orientations;  // [511][511]
    unsigned char* pixels;
    int* votes;
    float* histograms;  // [ORIENTATIONS + 1][histogram_count]; the last plane is their energy
    float4* features;   // [QUADS][cell_count], so that neighbouring threads load neighbouring bytes
    long long histogram_count, cell_count;
    int chains, depths, level_count;
};

struct Projection {
    const float4* features;
    const float* basis;  // [CHANNELS][PLANES], times the planes' scales
    int2* planes;        // [cell_count], PLANES signed bytes each
    long long cell_count;
};

struct Part {
    float row_quadratic, row_linear, column_quadratic, column_linear;
    float on_padding;       // its response to padding alone
    float projected_scale;  // of its integer responses
    int anchor_row, anchor_column;
};

struct Component {
    const float4* root;     // [QUADS][columns][rows, with zeros up to a multiple of ROOT_STRIDE]
    const float4* filters;  // [groups][QUADS][part columns][part rows][GROUP]
    const Part* parts;
    const double* predictor;  // [4][2 * part_count + 3]
    int rows, columns, part_count;

    // The rest is for cascades; see lowrank_dpm/engine/cascade/quantized.py.
    int terms;
    const int* term_planes;
    const int* vertical;    // [terms][rows]
    const int* horizontal;  // [terms][columns]
    float root_scale, root_bias;
    const int2* projected_filters;  // [groups][part columns][part rows][GROUP]
    const int* order;
    const float* thresholds;          // [stages - 1][RULES]
    const float* refined_thresholds;  // the same for the second round of coarse-to-fine
};

// One component at one scale. A run is RUN positions below one another.
struct Job {
    long long first_hypothesis, first_root_run, first_strip, first_part_run, first_part_block;
    long long root_cell, part_cell;  // where its two levels start
    double cell_pixels;
    int component, scale, step;
    int top, left, rows, columns;  // of its hypotheses
    int root_level_rows, root_level_columns, part_level_rows, part_level_columns;
    int runs_down, map_columns;  // of each part's responses; 0 where the job has none
    float offset;
    int is_refined;  // whether a coarse-to-fine search leaves this scale to its second round
};

// One model on one pyramid. Arrays by hypothesis hold NaN for those that were pruned.
struct Search {
    const Component* components;
    const Job* jobs;  // [components][scales]
    const float4* features;
    float* responses;  // by job, [parts][runs_down * RUN][map_columns]
    float* totals;     // the exact score, so far, of each hypothesis
    int* peaks;        // [jobs][most_parts], only where the displacement has no limit
    long long cell_count, hypothesis_count, part_run_count;
    int job_count, scales, most_parts, part_rows, part_columns, padding_rows, padding_columns;
    int max_displacement;  // -1 for no limit
    int list;   // that its candidates belong to
    float threshold;

    // The rest is for cascades.
    const int2* planes;
    const long long* ratios;          // [2 * ratio_span + 1]
    float* scores;                    // [2][hypothesis_count], read and written in turn
    float* terms;                     // [1 + most_parts][hypothesis_count], the projected ones
    int* fates;                       // of each pruned hypothesis: stage * OUTCOMES + rule
    unsigned char* wanted;            // whether the full stages read each run of responses
    unsigned long long* fate_counts;  // [stages][OUTCOMES]
    int ratio_span, competing_span, refined_steps;
    float seed_threshold;  // infinity for the other cascades
};

struct Candidate {
    double cell_pixels;
    int list, step, row, column, component;
    int slot;  // of its placements
    float score;
};

struct Box {
    double left, top, right, bottom;
};

// The sorted candidates of one model in one image.
struct List {
    const Component* components;
    double overlap;
    int first, count, image_rows, image_columns, part_rows, part_columns, box_voting;
};
