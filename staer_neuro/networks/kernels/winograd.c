/* A 3×3 convolution of stride 1 and both its gradients, by Winograd's algorithm F(4×4, 3×3).
 *
 * A tile of 4×4 results takes 36 multiplications in place of 144 (Lavin and Gray, 2016): inputs
 * and weights are transformed to 6×6 points, where each point is one matrix product over channels,
 * and the products are transformed back. The points are 0, ±A, ±B and infinity. These lose
 * fewer bits than the usual ±1 and ±2.
 *
 * The input gradient of bf16 maps uses bf16 dot products if there are any. Its points are then
 * rounded to bf16, which adds a noise of about 1%, so the other products keep their points in fp32.
 */
#include "convolution.h"
#include "matrices.h"

#define A 0.70710678118654752f
#define B 1.41421356237309505f
#define OVER_A (-1 / 1.5f) /* Lagrange's denominators */
#define OVER_B (1 / 6.f)
#define POINTS 36
#define TILES 48 /* tiles in one matrix product */

/* Each transform is along one axis, in place, on vectors that are `s` apart. */
typedef void Transform(Vector *, int s);

INLINE void inputs_to_points(Vector *x, int s) {
    const Vector even_a = x[4 * s] - 2 * x[2 * s], odd_a = x[3 * s] - 2 * x[s];
    const Vector even_b = x[4 * s] - .5f * x[2 * s], odd_b = x[3 * s] - .5f * x[s];
    x[0] += x[4 * s] - 2.5f * x[2 * s], x[5 * s] += x[s] - 2.5f * x[3 * s];
    x[s] = even_a + A * odd_a, x[2 * s] = even_a - A * odd_a;
    x[3 * s] = even_b + B * odd_b, x[4 * s] = even_b - B * odd_b;
}

INLINE void weights_to_points(Vector *x, int s) {
    const Vector even_a = OVER_A * (x[0] + .5f * x[2 * s]), odd_a = OVER_A * A * x[s];
    const Vector even_b = OVER_B * (x[0] + 2 * x[2 * s]), odd_b = OVER_B * B * x[s];
    x[5 * s] = x[2 * s];
    x[s] = even_a + odd_a, x[2 * s] = even_a - odd_a;
    x[3 * s] = even_b + odd_b, x[4 * s] = even_b - odd_b;
}

INLINE void points_to_results(Vector *x, int s) {
    const Vector even_a = x[s] + x[2 * s], odd_a = A * (x[s] - x[2 * s]);
    const Vector even_b = x[3 * s] + x[4 * s], odd_b = B * (x[3 * s] - x[4 * s]);
    x[0] += even_a + even_b, x[s] = odd_a + odd_b;
    x[2 * s] = .5f * even_a + 2 * even_b, x[3 * s] = x[5 * s] + .5f * odd_a + 2 * odd_b;
}

/* The weight gradient uses the transposes of the two transforms above. */
INLINE void results_to_points(Vector *x, int s) {
    const Vector even_a = x[0] + .5f * x[2 * s], odd_a = x[s] + .5f * x[3 * s];
    const Vector even_b = x[0] + 2 * x[2 * s], odd_b = x[s] + 2 * x[3 * s];
    x[5 * s] = x[3 * s];
    x[s] = even_a + A * odd_a, x[2 * s] = even_a - A * odd_a;
    x[3 * s] = even_b + B * odd_b, x[4 * s] = even_b - B * odd_b;
}

INLINE void points_to_weights(Vector *x, int s) {
    const Vector even_a = OVER_A * (x[s] + x[2 * s]), odd_a = OVER_A * A * (x[s] - x[2 * s]);
    const Vector even_b = OVER_B * (x[3 * s] + x[4 * s]), odd_b = OVER_B * B * (x[3 * s] - x[4 * s]);
    x[0] += even_a + even_b, x[s] = odd_a + odd_b, x[2 * s] = x[5 * s] + .5f * even_a + 2 * even_b;
}

/* A square of vectors in a map, of which only rows y0 to y1 and columns x0 to x1 exist. */
typedef struct {
    long corner, down, across, y0, y1, x0, x1;
} Square;

INLINE int has(Square s, int y, int x) { return y >= s.y0 && y < s.y1 && x >= s.x0 && x < s.x1; }

INLINE Square whole(long corner, long down, long across) {
    return (Square){corner, down, across, 0, 6, 0, 6};
}

/* Transforms a `side`×`side` square to 6×6 points, which are stored `apart` floats apart. */
INLINE void to_points(Transform *transform, int side, const void *map, Square s, int bf16,
                      float *points, long apart, int in_pairs) {
    Vector x[POINTS];
    UNROLLED (int column = 0; column < side; column++) {
        UNROLLED (int row = 0; row < side; row++) {
            const long at = s.corner + row * s.down + column * s.across;
            x[6 * row + column] = has(s, row, column) ? load(map, at, bf16) : (Vector){0};
        }
        transform(x + column, 6);
    }
    UNROLLED (int row = 0; row < POINTS; row += 6) {
        transform(x + row, 1);
        UNROLLED (int i = row; i < row + 6; i++, points += apart) store(points, 0, x[i], in_pairs);
    }
}

INLINE void from_points(Transform *transform, int side, void *map, Square s, int bf16,
                        const float *points, long apart, int in_pairs) {
    Vector x[POINTS];
    UNROLLED (int row = 0; row < POINTS; row += 6) {
        UNROLLED (int i = row; i < row + 6; i++, points += apart) x[i] = load(points, 0, in_pairs);
        transform(x + row, 1);
    }
    UNROLLED (int column = 0; column < side; column++) {
        transform(x + column, 6);
        UNROLLED (int row = 0; row < side; row++) {
            const long at = s.corner + row * s.down + column * s.across;
            if (has(s, row, column)) store(map, at, x[6 * row + column], bf16);
        }
    }
}

INLINE long tiles_in_all(const Convolution *c) {
    return c->frames * groups_of(c->result.height, 4) * groups_of(c->result.width, 4);
}

/* Returns a tile's square in a map of this shape, whose padding is `top` and `left`. */
INLINE Square square_of(const Convolution *c, long tile, Shape map, long top, long left) {
    const long across = groups_of(c->result.width, 4), down = groups_of(c->result.height, 4);
    const long frame = tile / across / down, y = tile / across % down * 4 - top, x = tile % across * 4 - left;
    const long corner = ((frame * map.height + y) * map.width + x) * map.channels;
    return (Square){corner, map.width * map.channels, map.channels, -y, map.height - y, -x, map.width - x};
}

/* The transformed tiles of a range of channels: `[point, tile, channel]`. */
typedef struct {
    float *values;
    long first, channels, row, plane;
} Points;

/* Planes and long rows are padded by a cache line, so that they don't share the same cache sets. */
static Points new_points(long first, long channels, int in_pairs) {
    const long floats = channels >> in_pairs, row = floats + (floats > 64 ? 16 : 0), plane = TILES * row + 16;
    return (Points){new_floats(POINTS * plane), first, channels, row, plane};
}

/* The loop is compiled for each number format, and again for tiles that touch no edge. */
#define EACH_SQUARE(move, transform, side, shape, top, left, in_pairs)                          \
    for (long tile = start; tile < start + count; tile++, p.values += p.row) {                  \
        Square s = square_of(c, tile, shape, top, left);                                        \
        const int inside = has(s, 0, 0) && has(s, side - 1, side - 1), bf16 = c->is_bf16;       \
        s.corner += p.first;                                                                    \
        for (long i = 0; i < p.channels; i += LANES, s.corner += LANES) {                       \
            const Square all = whole(s.corner, s.down, s.across);                               \
            if (in_pairs) move(transform, side, map, s, 1, p.values + i / 2, p.plane, 1);       \
            else if (bf16) move(transform, side, map, s, 1, p.values + i, p.plane, 0);          \
            else if (inside) move(transform, side, map, all, 0, p.values + i, p.plane, 0);      \
            else move(transform, side, map, s, 0, p.values + i, p.plane, 0);                    \
        }                                                                                       \
    }

static void read_inputs(const Convolution *c, const void *map, long start, long count, Points p) {
    EACH_SQUARE(to_points, inputs_to_points, 6, c->source, c->top, c->left, 0)
}

static void read_pairs(const Convolution *c, const void *map, long start, long count, Points p) {
    EACH_SQUARE(to_points, inputs_to_points, 6, c->source, c->top, c->left, 1)
}

static void read_results(const Convolution *c, const void *map, long start, long count, Points p) {
    EACH_SQUARE(to_points, results_to_points, 4, c->result, 0, 0, 0)
}

static void write_results(const Convolution *c, void *map, long start, long count, Points p) {
    EACH_SQUARE(from_points, points_to_results, 4, c->result, 0, 0, 0)
}

/* Transforms the job's weights to `[point, output panel, input or pair of inputs, output]`. */
static void read_weight(const Convolution *c, Job job, const float *weight, int backward, int in_pairs,
                         float *points, long plane) {
    const long inputs = c->source.channels, outputs = c->result.channels;
    float own[9][16][PANEL] ALIGNED, two[POINTS][2][PANEL] ALIGNED;
    for (long output = job.first; output < job.first + job.count; output += PANEL)
        for (long input = 0; input < inputs; input += 16) {
            for (int tap = 0; tap < 9; tap++)
                if (!backward) transpose(weight + (output * 9 + tap) * inputs + input, 9 * inputs, *own[tap], PANEL);
                else
                    for (int a = 0; a < 16; a++)
                        memcpy(own[8 - tap][a], weight + ((input + a) * 9 + tap) * outputs + output, 64);
            for (int i = 0; i < 16 * PANEL; i += LANES) {
                float *to = in_pairs ? **two + i % (2 * PANEL) : points;
                to_points(weights_to_points, 3, own, whole(i, 48 * PANEL, 16 * PANEL), 0, to, in_pairs ? 2 * PANEL : plane, 0);
                if (in_pairs && i / PANEL % 2 == 0) continue;
                for (int point = 0; in_pairs && point < POINTS; point++)
                    AT(points + point * plane) = paired(AT(two[point][0] + i % PANEL), AT(two[point][1] + i % PANEL));
                points += LANES;
            }
        }
}

INLINE int convolve(const Convolution *c, Job job, const void *source, const float *weight,
                    void *result, int backward, int in_pairs) {
    const long depth = c->source.channels >> in_pairs, plane = depth * job.count + 16;
    const long end = tiles_in_all(c) * (job.part + 1) / c->parts;
    const Points in = new_points(0, c->source.channels, in_pairs), out = new_points(job.first, job.count, 0);
    float *weights = new_floats(POINTS * plane);
    const int failed = !in.values || !out.values || !weights;
    if (!failed) read_weight(c, job, weight, backward, in_pairs, weights, plane);
    for (long start = tiles_in_all(c) * job.part / c->parts; start < end && !failed; start += TILES) {
        const long count = LEAST(TILES, end - start);
        (in_pairs ? read_pairs : read_inputs)(c, source, start, count, in);
        for (int i = 0; i < POINTS; i++)
            multiply((Matrix){in.values + i * in.plane, in.row, 1},
                     (Matrix){weights + i * plane, PANEL, depth * PANEL},
                     (Matrix){out.values + i * out.plane, out.row}, count, depth, job.count,
                     in_pairs ? SETS_FROM_PAIRS : SETS);
        write_results(c, result, start, count, out);
    }
    return free(in.values), free(out.values), free(weights), failed;
}

static int forward_job(const Convolution *c, Job job, const void *source, const void *weight, void *result) {
    return convolve(c, job, source, weight, result, 0, 0);
}

static int backward_job(const Convolution *c, Job job, const void *source, const void *weight, void *result) {
    if (USES_PAIRS && c->is_bf16) return convolve(c, job, source, weight, result, 1, 1);
    return convolve(c, job, source, weight, result, 1, 0);
}

static int gradient_job(const Convolution *c, Job job, const void *source, const void *d_result,
                        void *d_weight) {
    const long inputs = c->source.channels, plane = inputs * job.count + 16;
    const long end = tiles_in_all(c) * (job.part + 1) / c->parts;
    const Points in = new_points(0, inputs, 0), out = new_points(job.first, job.count, 0);
    float *sums = new_floats(POINTS * plane); /* [point, output, input] */
    if (!in.values || !out.values || !sums) return free(in.values), free(out.values), free(sums), 1;
    memset(sums, 0, sizeof(float) * POINTS * plane);
    for (long start = tiles_in_all(c) * job.part / c->parts; start < end; start += TILES) {
        const long count = LEAST(TILES, end - start);
        read_inputs(c, source, start, count, in), read_results(c, d_result, start, count, out);
        for (int i = 0; i < POINTS; i++)
            multiply((Matrix){out.values + i * out.plane, 1, out.row},
                     (Matrix){in.values + i * in.plane, in.row, PANEL},
                     (Matrix){sums + i * plane, inputs}, job.count, count, inputs, ADDS);
    }
    for (long output = 0; output < job.count; output++)
        for (long input = 0; input < inputs; input += LANES) {
            const long corner = (job.first + output) * 9 * inputs + input;
            from_points(points_to_weights, 3, d_weight, whole(corner, 3 * inputs, inputs), 0,
                        sums + output * inputs + input, plane, 0);
        }
    return free(in.values), free(out.values), free(sums), 0;
}

int forward(const Convolution *c, const void *source, const void *weight, void *result) {
    return run_jobs(forward_job, c, source, weight, result);
}

/* `c` has the convolution's own window, but leads back: its source is the result's gradient. */
int input_gradient(const Convolution *c, const void *d_result, const void *weight, void *d_source) {
    Convolution back = *c;
    back.top = 2 - c->top, back.left = 2 - c->left;
    return run_jobs(backward_job, &back, d_result, weight, d_source);
}

int weight_gradient(const Convolution *c, const void *source, const void *d_result, void *d_weight) {
    return run_gradient_jobs(gradient_job, c, source, d_result, d_weight);
}
