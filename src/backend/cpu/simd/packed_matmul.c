/* The loop of a matmul: see matmul.h.
 *
 * The result is cut into patches, and a thread computes a patch alone, layer after layer of k, so
 * threads never wait for each other. While it multiplies, it prefetches what it will pack next.
 * Every output is summed in the same order whatever the thread count or m. */
#include <omp.h>

#include "backend/cpu/simd/matmul.h"

#ifndef MR
#define MR 22
#endif
enum {
    MOST_PATCH_ROWS = MR * GROUP_ROWS,
    LINE_BYTES = LINE * sizeof(float),
    /* Packing a row of a takes about as long as multiplying it by this many columns, and so on. */
    ROW_PACKING_COST = 4,
    COL_PACKING_COST = 12,
};

size_t SIMD(packing_size)(int threads)
{
    return sizeof(matmul_workspace) * (size_t)threads;
}

/* Part number `index` of `whole`, cut into parts of `size`. */
static range part_of(range whole, int64_t size, int64_t index)
{
    return (range){whole.first + index * size, YK_MIN(size, whole.count - index * size)};
}

/* The size of `count` equal parts. */
static int64_t part_size(int64_t total, int64_t count, int64_t multiple)
{
    return yk_round_up(yk_ceil_div(total, count), multiple);
}

/* Walks over the cache lines of some rows of memory. */
typedef struct {
    const char *row;
    int64_t stride, width; /* in bytes */
    int64_t rows, at;      /* how many rows are left, and the byte in the first */
    int64_t pace;          /* lines for each tile */
} prefetcher;

static prefetcher prefetcher_of(const void *data, int64_t stride, int64_t rows, int64_t width,
                                int64_t tiles)
{
    const int64_t lines = YK_MAX(rows, 0) * yk_ceil_div(width, LINE_BYTES);
    return (prefetcher){data, stride, width, rows, 0, yk_ceil_div(lines, tiles)};
}

static prefetcher prefetcher_of_matrix(yk_matrix matrix, range rows, range cols, int64_t tiles)
{
    const int64_t size = (int64_t)yk_dtype_size(matrix.dtype);
    if (rows.count <= 0 || cols.count <= 0)
        return (prefetcher){0};
    return prefetcher_of(yk_matrix_from(matrix, rows.first, cols.first).data, matrix.stride * size,
                         rows.count, cols.count * size, tiles);
}

static prefetcher prefetcher_of_a(const yk_matmul_args *args, range rows, range ks, int64_t tiles)
{
    return args->a_transposed ? prefetcher_of_matrix(args->a, ks, rows, tiles)
                              : prefetcher_of_matrix(args->a, rows, ks, tiles);
}

static prefetcher prefetcher_of_b(const matmul_problem *problem, range ks, range cols,
                                  int64_t tiles)
{
    range rows = problem->args.b_transposed ? cols : ks;
    cols = problem->args.b_transposed ? ks : cols;
    if (!problem->quantized || rows.count <= 0 || cols.count <= 0)
        return prefetcher_of_matrix(problem->args.b, rows, cols, tiles);
    const yk_quantized_tensor *part = part_with(problem->quantized, &rows.first);
    const yk_quantized_shape shape = part->shape;
    rows.count = YK_MIN(rows.count, shape.rows - rows.first);
    if (shape.quantization == YK_UNQUANTIZED)
        return prefetcher_of_matrix((yk_matrix){part->values, shape.dtype, shape.cols}, rows, cols,
                                    tiles);
    const int64_t per_byte = shape.quantization == YK_INT8 ? 1 : 2;
    return prefetcher_of((char *)part->values + (rows.first * shape.cols + cols.first) / per_byte,
                         shape.cols / per_byte, rows.count, cols.count / per_byte, tiles);
}

INLINE void prefetch_some(prefetcher *p)
{
    for (int64_t i = 0; i < p->pace && p->rows > 0; i++) {
        __builtin_prefetch(p->row + p->at, 0, 2);
        p->at += LINE_BYTES;
        if (p->at >= p->width) {
            p->at = 0;
            p->rows--;
            p->row += p->rows ? p->stride : 0;
        }
    }
}

/* One layer of one patch. */
typedef struct {
    range rows, cols, ks;
} layer;

/* Where a layer's sums go. Both matrices start at the patch. */
typedef struct {
    yk_matrix out, bias; /* the bias may be absent */
    bool adds;           /* to what `out` has */
} destination;

/* out = sums + bias, plus the old `out`. The order is that of a whole tile's sums. */
static void finish_rows(destination to, int64_t first_row, int64_t first_col, yk_matrix sums,
                        int64_t rows, int64_t cols)
{
    for (int64_t row = 0; row < rows; row++) {
        const yk_matrix out = yk_matrix_from(to.out, first_row + row, first_col);
        FOR_VECTORS (col, left, cols) {
            vec sum = load_floats((float *)row_of(sums, row).data + col);
            if (to.bias.data)
                sum += load(to.bias, first_col + col, left);
            if (to.adds)
                sum += load(out, col, left);
            store(out, col, left, sum);
        }
    }
}

/* A tile that is cut short, or that is not simply stored as fp32, goes through a buffer. It takes
 * its addend there too, so that it is rounded as a whole tile is. */
static void compute_buffered_tile(const matmul_problem *problem, const matmul_workspace *w,
                                  tile_job job, destination to, int64_t row, int64_t rows,
                                  int64_t cols)
{
    float tile[TILE_ROWS][TILE_COLS] = {0};
    const yk_matrix buffer = {tile, YK_F32, TILE_COLS};
    const yk_matrix out = yk_matrix_from(to.out, row, job.col);
    for (int64_t i = 0; i < rows; i++) {
        FOR_VECTORS (col, left, cols) {
            vec start = to.adds ? load(row_of(out, i), col, left) : splat(0);
            if (to.bias.data)
                start += load(to.bias, job.col + col, left);
            store_floats(&tile[i][col], start);
        }
    }
    job.addend = job.out = tile[0];
    job.addend_stride = job.out_stride = TILE_COLS;
    problem->arithmetic->multiply(w, &job);
    finish_rows((destination){.out = out}, 0, 0, buffer, rows, cols);
}

/* Multiplies a packed group of rows, which starts at `first_row` of the patch, by the block. */
static void compute_group(const matmul_problem *problem, const matmul_workspace *w, tile_job job,
                          destination to, range rows, int64_t cols, prefetcher ahead[2])
{
    const bool is_plain = to.out.dtype == YK_F32 && !(to.adds && to.bias.data);
    prefetcher next_a = ahead[0], next_b = ahead[1];
    job.out_stride = to.out.stride;
    job.addend_stride = to.adds ? to.out.stride : 0;
    for (job.row = 0; job.row < rows.count; job.row += TILE_ROWS) {
        const int64_t row = rows.first + job.row, height = YK_MIN(TILE_ROWS, rows.count - job.row);
        for (job.col = 0; job.col < cols; job.col += TILE_COLS) {
            prefetch_some(&next_a);
            prefetch_some(&next_b);
            if (!is_plain || height < TILE_ROWS || cols - job.col < TILE_COLS) {
                compute_buffered_tile(problem, w, job, to, row, height,
                                      YK_MIN(TILE_COLS, cols - job.col));
                continue;
            }
            job.out = (float *)to.out.data + row * to.out.stride + job.col;
            job.addend = to.adds ? job.out : to.bias.data ? (float *)to.bias.data + job.col : NULL;
            UNROLL
            for (int64_t i = 0; i < TILE_ROWS; i++)
                for (int64_t at = TILE_COLS - 1; at >= 0; at -= LINE)
                    __builtin_prefetch(job.out + i * job.out_stride + at, 1, 2);
            problem->arithmetic->multiply(w, &job);
        }
    }
    ahead[1] = next_b;
}

/* `next` is the layer that this thread will probably take after it, and may be empty. */
static void compute_layer(const matmul_problem *problem, matmul_workspace *w, layer now, layer next,
                          destination to)
{
    const int64_t strips = yk_ceil_div(now.cols.count, TILE_COLS);
    prefetcher ahead[2];
    ahead[1] = prefetcher_of_b(problem, next.ks, next.cols,
                               strips * yk_ceil_div(now.rows.count, TILE_ROWS));
    problem->arithmetic->pack_b(problem, w, now.ks, now.cols);
    for (int64_t group = 0; group * GROUP_ROWS < now.rows.count; group++) {
        const range rows = part_of(now.rows, GROUP_ROWS, group);
        const range following = part_of(now.rows, GROUP_ROWS, group + 1);
        const int64_t tiles = strips * yk_ceil_div(rows.count, TILE_ROWS);
        ahead[0] = following.count > 0
                       ? prefetcher_of_a(&problem->args, following, now.ks, tiles)
                       : prefetcher_of_a(&problem->args, part_of(next.rows, GROUP_ROWS, 0), next.ks,
                                         tiles);
        const tile_job job = {.panel = problem->arithmetic->pack_a(problem, w, rows, now.ks),
                              .depth = now.ks.count};
        compute_group(problem, w, job, to, (range){group * GROUP_ROWS, rows.count}, now.cols.count,
                      ahead);
    }
}

/* How a matmul is cut. Patches are numbered along the rows of the result. */
typedef struct {
    int64_t rows, cols, depth; /* of a patch and a layer */
    int64_t across, patches;
    bool is_staged; /* sums wait in fp32, so that a 16-bit result is rounded only once */
} grid;

/* The cut with which the busiest thread has the least to do. */
static grid choose_grid(const matmul_problem *problem, int threads)
{
    const int64_t m = problem->args.m, n = problem->args.n, k = problem->args.k;
    const int64_t layers = yk_ceil_div(k, problem->arithmetic->depth);
    grid best = {.depth = part_size(k, layers, 2 * LANES),
                 .is_staged = layers > 1 && problem->args.out.dtype != YK_F32};
    const int64_t fewest_down = yk_ceil_div(m, best.is_staged ? STAGE_ROWS : MOST_PATCH_ROWS);
    const int64_t fewest_across = yk_ceil_div(n, BLOCK_COLS);
    int64_t least = INT64_MAX;
    for (int64_t down = fewest_down; down < fewest_down + threads; down++) {
        for (int64_t more = 0; more <= threads / (down - fewest_down + 1); more++) {
            const int64_t rows = part_size(m, down, TILE_ROWS);
            const int64_t cols = part_size(n, fewest_across + more, TILE_COLS);
            const int64_t across = yk_ceil_div(n, cols), patches = yk_ceil_div(m, rows) * across;
            const int64_t time = yk_ceil_div(patches, threads) *
                                 (rows * cols + ROW_PACKING_COST * rows + COL_PACKING_COST * cols);
            if (time < least)
                best = (grid){rows, cols, best.depth, across, patches, best.is_staged};
            least = YK_MIN(least, time);
        }
    }
    return best;
}

/* Layer number `index` of a patch; an empty one past the last patch. */
static layer layer_of(const yk_matmul_args *args, const grid *cut, int64_t patch, int64_t index)
{
    if (patch >= cut->patches)
        return (layer){0};
    return (layer){.rows = part_of((range){0, args->m}, cut->rows, patch / cut->across),
                   .cols = part_of((range){0, args->n}, cut->cols, patch % cut->across),
                   .ks = part_of((range){0, args->k}, cut->depth, index)};
}

static void compute_patch(const matmul_problem *problem, matmul_workspace *w, const grid *cut,
                          int64_t patch)
{
    const yk_matmul_args *args = &problem->args;
    const layer first = layer_of(args, cut, patch, 0);
    const yk_matrix bias = {.data = (void *)args->bias, .dtype = args->out.dtype};
    const destination result = {
        .out = yk_matrix_from(args->out, first.rows.first, first.cols.first),
        .bias = bias.data ? yk_matrix_from(bias, 0, first.cols.first) : bias,
        .adds = args->accumulate};
    destination to = cut->is_staged ? (destination){.out = {w->stage, YK_F32, BLOCK_COLS}} : result;
    const int64_t layers = yk_ceil_div(args->k, cut->depth);
    for (int64_t i = 0; i < layers; i++) {
        const layer next = i + 1 < layers ? layer_of(args, cut, patch, i + 1)
                                          : layer_of(args, cut, patch + omp_get_num_threads(), 0);
        compute_layer(problem, w, layer_of(args, cut, patch, i), next, to);
        to = (destination){.out = to.out, .adds = true};
    }
    if (cut->is_staged)
        finish_rows(result, 0, 0, to.out, first.rows.count, first.cols.count);
}

static void solve(yk_cpu *cpu, const matmul_problem *problem)
{
    const yk_matmul_args *args = &problem->args;
    if (args->m == 0 || args->n == 0)
        return;
    const int threads = threads_for(&cpu->device, (args->m + 4) * args->n * args->k / 16);
    const grid cut = choose_grid(problem, threads);
#pragma omp parallel for schedule(dynamic) num_threads(threads)
    for (int64_t patch = 0; patch < cut.patches; patch++)
        compute_patch(problem, (matmul_workspace *)cpu->packing + omp_get_thread_num(), &cut,
                      patch);
}

void SIMD(packed_matmul)(yk_cpu *cpu, const yk_matmul_args *args)
{
    solve(cpu, &(matmul_problem){.args = *args, .arithmetic = &SIMD(float_arithmetic)});
}

void SIMD(quantized_matmul)(yk_device *device, const yk_quantized_matmul_args *args)
{
    const matmul_arithmetic *integers = SIMD(integer_arithmetic)(&args->b);
    solve((yk_cpu *)device,
          &(matmul_problem){.args = args->matmul,
                            .quantized = &args->b,
                            .arithmetic = integers ? integers : &SIMD(float_arithmetic)});
}
