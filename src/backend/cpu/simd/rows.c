/* Kernels that move and add rows. */
#include "backend/cpu/simd/kernels.h"

static void copy_row(yk_matrix out, yk_matrix x, int64_t cols)
{
    FOR_VECTORS (col, left, cols)
        store(out, col, left, load(x, col, left));
}

static void scale_row(yk_matrix out, yk_matrix x, int64_t cols, float factor)
{
    FOR_VECTORS (col, left, cols)
        store(out, col, left, factor * load(x, col, left));
}

static void add_row(yk_matrix out, yk_matrix x, int64_t cols)
{
    FOR_VECTORS (col, left, cols)
        store(out, col, left, load(out, col, left) + load(x, col, left));
}

void SIMD(copy)(yk_device *device, const yk_copy_args *args)
{
    const int64_t piece = 1 << 16;
#pragma omp parallel for collapse(2) num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++) {
        for (int64_t col = 0; col < args->cols; col += piece) {
            const int64_t cols = YK_MIN(piece, args->cols - col);
            const yk_matrix x = yk_matrix_from(args->x, row, col);
            const yk_matrix out =
                yk_matrix_from(args->out, args->out_rows ? args->out_rows[row] : row, col);
            if (args->factor)
                scale_row(out, x, cols, *args->factor);
            else
                copy_row(out, x, cols);
        }
    }
}

void SIMD(gather)(yk_device *device, const yk_gather_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++)
        (args->accumulate ? add_row : copy_row)(row_of(args->out, row),
                                                row_of(args->table, args->ids[row]), args->cols);
}

/* Sums a group before touching the table, so that a 16-bit table is rounded only once. */
static void add_group(const yk_scatter_add_args *args, int64_t group)
{
    yk_matrix target = row_of(args->table, args->group_ids[group]);
    FOR_VECTORS (col, left, args->cols) {
        vec sum = splat(0);
        for (int32_t i = args->group_starts[group]; i < args->group_starts[group + 1]; i++)
            sum += load(row_of(args->x, args->members[i]), col, left);
        store(target, col, left, load(target, col, left) + sum);
    }
}

void SIMD(scatter_add)(yk_device *device, const yk_scatter_add_args *args)
{
#pragma omp parallel for schedule(dynamic, 8) \
    num_threads(threads_for(device, args->groups * args->cols))
    for (int64_t group = 0; group < args->groups; group++)
        add_group(args, group);
}

void SIMD(dropout_add_row)(const yk_dropout_add_args *args, int64_t row)
{
    yk_matrix out = row_of(args->out, row), x = row_of(args->x, row);
    yk_matrix residual = row_if_present(args->residual, row);
    yk_dropout dropout = args->dropout;
    uint32_t line = 0;
    if (dropout.threshold)
        line = yk_random_line(dropout.key, args->places[row], args->positions[row], 0);
    FOR_VECTORS (col, left, args->cols) {
        vec value = load(x, col, left) * args->factor;
        if (dropout.threshold)
            value *= dropout_factors(dropout, line, col);
        if (residual.data)
            value += load(residual, col, left);
        store(out, col, left, value);
    }
}

void SIMD(dropout_add)(yk_device *device, const yk_dropout_add_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++)
        SIMD(dropout_add_row)(args, row);
}

void SIMD(add_noise)(yk_device *device, const yk_add_noise_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++) {
        const yk_matrix x = row_of(args->x, row);
        const uint32_t line = yk_random_line(args->key, args->places[row], args->positions[row], 0);
        FOR_VECTORS (col, left, args->cols) {
            const uvec bits = random_bits(line, col);
            vec noise = splat(0);
            for (int lane = 0; lane < LANES; lane++)
                noise[lane] = yk_random_signed(bits[lane]);
            store(x, col, left, load(x, col, left) + args->bound * noise);
        }
    }
}

void SIMD(column_sum)(yk_device *device, const yk_column_sum_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t first = 0; first < args->cols; first += STRIP_COLS) {
        int64_t cols = YK_MIN(STRIP_COLS, args->cols - first);
        vec sums[STRIP_COLS / LANES] = {0};
        for (int64_t row = 0; row < args->rows; row++) {
            yk_matrix x = yk_matrix_from(args->x, row, first);
            /* Rows lie too far apart for the CPU to guess the next. */
            int64_t ahead = YK_MIN(row + 4, args->rows - 1);
            FOR_VECTORS (col, left, cols) {
                __builtin_prefetch(yk_matrix_from(args->x, ahead, first + col).data);
                sums[col / LANES] += load(x, col, left);
            }
        }
        add_row(floats(args->sums + first), floats((float *)sums), cols);
    }
}
