/* Matmuls in fp32, from operands of any dtype, which are converted as they are packed.
 *
 * The threads pack a slab of a together. Each then packs blocks of b that fit its L2 cache, and
 * runs the slab's panels, which fit L1, across them. Every output is summed in the same order
 * whatever the thread count or m. */
#include <omp.h>
#include <stdatomic.h>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/tile.h"

enum {
    DEPTH = 384,
    SLAB_ROWS = 2052,
    BLOCK_COLS = 12 * TILE_COLS,
    /* A panel holds TILE_ROWS rows of a: one after another, or interleaved if a is transposed. */
    ROW_STEP = DEPTH + 16,
    PANEL_SIZE = TILE_ROWS * ROW_STEP,
    SLAB_SIZE = SLAB_ROWS / TILE_ROWS * PANEL_SIZE,
    STRIP_SIZE = DEPTH * TILE_COLS + 16, /* TILE_COLS columns of b, off the next one's cache set */
    BLOCK_SIZE = BLOCK_COLS / TILE_COLS * STRIP_SIZE,
    PACKED_TOGETHER = 16 * TILE_ROWS,
    WORTH_PACKING = 48, /* rows of a block that another thread has begun */
    LINE = 16,          /* floats in a cache line */
    STAGE_ROWS = 1032,
    STAGE_COLS = 1536,
    STAGE_SIZE = STAGE_ROWS * STAGE_COLS,
};

static size_t stage_offset(int threads)
{
    return SLAB_SIZE + (size_t)threads * BLOCK_SIZE;
}

/* For each of the last blocks, on a cache line of its own: the rows that threads have taken. */
static atomic_int *rows_taken(const yk_cpu *cpu, int64_t index)
{
    return (atomic_int *)(cpu->packing + stage_offset(cpu->threads) + STAGE_SIZE + index * LINE);
}

size_t SIMD(packing_size)(int threads)
{
    return sizeof(float) * (stage_offset(threads) + STAGE_SIZE + (size_t)threads * LINE);
}

typedef struct {
    int64_t first, count;
} range;

static void pack_a(const yk_matmul_args *args, float *panels, range rows, range ks)
{
    if (!args->a_transposed) {
        pack_rows(panels, ROW_STEP, yk_matrix_from(args->a, rows.first, ks.first), rows.count,
                  ks.count, yk_round_up(ks.count, LANES));
        return;
    }
    /* Each vector spills past its panel's TILE_ROWS floats, and the next k overwrites that. */
    for (int64_t k = 0; k < ks.count; k++) {
        yk_matrix from = yk_matrix_from(args->a, ks.first + k, rows.first);
        float *to = panels + k * TILE_ROWS;
        for (int64_t row = 0; row < rows.count; row += TILE_ROWS, to += PANEL_SIZE)
            for (int64_t lane = 0; lane < TILE_ROWS; lane += LANES)
                store_floats(to + lane, load(from, row + lane, args->m - rows.first - row - lane));
    }
}

static void pack_b(const yk_matmul_args *args, float *strips, range ks, range cols)
{
    if (args->b_transposed) {
        for (int64_t col = 0; col < cols.count; col += TILE_COLS, strips += STRIP_SIZE)
            pack_transposed(strips, TILE_COLS, yk_matrix_from(args->b, cols.first + col, ks.first),
                            cols.count - col, ks.count, TILE_COLS);
        return;
    }
    for (int64_t k = 0; k < ks.count; k++) {
        yk_matrix from = yk_matrix_from(args->b, ks.first + k, cols.first);
        float *to = strips + k * TILE_COLS;
        for (int64_t col = 0; col < cols.count; col += TILE_COLS, to += STRIP_SIZE) {
            store_floats(to, load(from, col, cols.count - col));
            store_floats(to + LANES, load(from, col + LANES, cols.count - col - LANES));
        }
    }
}

/* Constant steps let the compiler address the whole panel from one register. */
static void multiply_panel(float *out, int64_t stride, const float *panel, bool interleaved,
                           const float *strip, int64_t depth, const float *addend,
                           int64_t addend_stride)
{
    if (interleaved)
        multiply_tile(out, stride,
                      (tile_operand){.data = panel, .row_step = 1, .k_step = TILE_ROWS}, strip,
                      TILE_COLS, depth, addend, addend_stride);
    else
        multiply_tile(out, stride, (tile_operand){.data = panel, .row_step = ROW_STEP, .k_step = 1},
                      strip, TILE_COLS, depth, addend, addend_stride);
}

/* out = sums + bias, plus the old `out` if `add`. */
INLINE void finish_row(yk_matrix out, const float *sums, yk_matrix bias, bool add, int64_t cols)
{
    FOR_VECTORS (at, left, cols) {
        vec sum = load_floats(sums + at);
        if (bias.data)
            sum += load(bias, at, left);
        if (add)
            sum += load(out, at, left);
        store(out, at, left, sum);
    }
}

static yk_matrix bias_from(const yk_matmul_args *args, int64_t col)
{
    yk_matrix bias = {.data = (void *)args->bias, .dtype = args->out.dtype, .stride = 0};
    return bias.data ? yk_matrix_from(bias, 0, col) : bias;
}

static void compute_tile(const yk_matmul_args *args, const float *panel, const float *strip,
                         int64_t row, int64_t col, range ks)
{
    yk_matrix out = yk_matrix_from(args->out, row, col);
    yk_matrix bias = ks.first == 0 ? bias_from(args, col) : (yk_matrix){0};
    bool add = args->accumulate || ks.first > 0;
    int64_t rows = YK_MIN(TILE_ROWS, args->m - row), cols = YK_MIN(TILE_COLS, args->n - col);

    if (rows == TILE_ROWS && cols == TILE_COLS && out.dtype == YK_F32 && !(add && bias.data)) {
        UNROLL
        for (int64_t i = 0; i < TILE_ROWS; i++)
            for (int64_t at = TILE_COLS - 1; at >= 0; at -= LINE)
                __builtin_prefetch((float *)out.data + i * out.stride + at, 1, 2);
        multiply_panel(out.data, out.stride, panel, args->a_transposed, strip, ks.count,
                       add ? out.data : bias.data, add ? out.stride : 0);
        return;
    }
    float tile[TILE_ROWS][TILE_COLS];
    multiply_panel(tile[0], TILE_COLS, panel, args->a_transposed, strip, ks.count, NULL, 0);
    for (int64_t i = 0; i < rows; i++)
        finish_row(row_of(out, i), tile[i], bias, add, cols);
}

/* Part number `index` of `whole`, cut into parts of `size`. */
static range part_of(range whole, int64_t size, int64_t index)
{
    return (range){whole.first + index * size, YK_MIN(size, whole.count - index * size)};
}

/* The size of equal parts, none larger than `most`. */
static int64_t even_size(int64_t total, int64_t most, int64_t multiple)
{
    return yk_round_up(yk_ceil_div(total, yk_ceil_div(total, most)), multiple);
}

/* Computes panel after panel of one block, until no rows are left to take. */
static void compute_block(const yk_cpu *cpu, const yk_matmul_args *args, range rows, range ks,
                          int64_t block, atomic_int *taken)
{
    float *strips = cpu->packing + SLAB_SIZE + (size_t)omp_get_thread_num() * BLOCK_SIZE;
    range cols = part_of((range){0, args->n}, BLOCK_COLS, block);
    pack_b(args, strips, ks, cols);
    for (int64_t row; (row = atomic_fetch_add(taken, TILE_ROWS)) < rows.count;) {
        const float *panel = cpu->packing + row / TILE_ROWS * PANEL_SIZE;
        for (int64_t strip = 0; strip * TILE_COLS < cols.count; strip++)
            compute_tile(args, panel, strips + strip * STRIP_SIZE, rows.first + row,
                         cols.first + strip * TILE_COLS, ks);
    }
}

/* Every thread of the team calls this. */
static void multiply_slab(const yk_cpu *cpu, const yk_matmul_args *args, range rows, range ks)
{
    int64_t blocks = yk_ceil_div(args->n, BLOCK_COLS), thread = omp_get_thread_num();
    int64_t shared = YK_MIN(blocks, omp_get_num_threads()), first_shared = blocks - shared;
    atomic_store(rows_taken(cpu, thread), 0);
#pragma omp for schedule(dynamic)
    for (int64_t row = 0; row < rows.count; row += PACKED_TOGETHER)
        pack_a(args, cpu->packing + row / TILE_ROWS * PANEL_SIZE,
               part_of(rows, PACKED_TOGETHER, row / PACKED_TOGETHER), ks);

#pragma omp for schedule(dynamic) nowait
    for (int64_t block = 0; block < blocks; block++) {
        atomic_int own = 0;
        compute_block(cpu, args, rows, ks, block,
                      block < first_shared ? &own : rows_taken(cpu, block - first_shared));
    }
    /* A thread that has no block left helps with the last ones. */
    for (int64_t i = 0; i < shared; i++) {
        int64_t index = (thread + i) % shared;
        if (rows.count - atomic_load(rows_taken(cpu, index)) >= WORTH_PACKING)
            compute_block(cpu, args, rows, ks, first_shared + index, rows_taken(cpu, index));
    }
#pragma omp barrier
}

static void multiply_packed(yk_cpu *cpu, const yk_matmul_args *args)
{
    int64_t slab_rows = even_size(args->m, SLAB_ROWS, TILE_ROWS);
    int64_t depth = even_size(args->k, DEPTH, LANES);
#pragma omp parallel num_threads(threads_for(&cpu->device, (args->m + args->k) * args->n))
    for (int64_t slab = 0; slab * slab_rows < args->m; slab++)
        for (int64_t layer = 0; layer * depth < args->k; layer++)
            multiply_slab(cpu, args, part_of((range){0, args->m}, slab_rows, slab),
                          part_of((range){0, args->k}, depth, layer));
}

static void multiply_in_stage(yk_cpu *cpu, const yk_matmul_args *args, range rows, range cols)
{
    float *stage = cpu->packing + stage_offset(cpu->threads);
    yk_matmul_args part = {
        .out = {stage, YK_F32, STAGE_COLS},
        .a = args->a_transposed ? yk_matrix_from(args->a, 0, rows.first)
                                : row_of(args->a, rows.first),
        .b = args->b_transposed ? row_of(args->b, cols.first)
                                : yk_matrix_from(args->b, 0, cols.first),
        .m = rows.count,
        .n = cols.count,
        .k = args->k,
        .a_transposed = args->a_transposed,
        .b_transposed = args->b_transposed,
    };
    multiply_packed(cpu, &part);
#pragma omp parallel for num_threads(threads_for(&cpu->device, rows.count *cols.count))
    for (int64_t i = 0; i < rows.count; i++)
        finish_row(yk_matrix_from(args->out, rows.first + i, cols.first), stage + i * STAGE_COLS,
                   bias_from(args, cols.first), args->accumulate, cols.count);
}

void SIMD(packed_matmul)(yk_cpu *cpu, const yk_matmul_args *args)
{
    if (args->out.dtype == YK_F32 || args->k <= DEPTH) {
        multiply_packed(cpu, args);
        return;
    }
    /* Sums wait in fp32 between the layers of k, so that a 16-bit result is rounded only once. */
    for (int64_t row = 0; row * STAGE_ROWS < args->m; row++)
        for (int64_t col = 0; col * STAGE_COLS < args->n; col++)
            multiply_in_stage(cpu, args, part_of((range){0, args->m}, STAGE_ROWS, row),
                              part_of((range){0, args->n}, STAGE_COLS, col));
}
