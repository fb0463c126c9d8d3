/* A matmul's arithmetic in fp32. Operands of other types are converted as they are packed. */
#include "backend/cpu/simd/matmul.h"

/* Some rows of b as it is stored, at most TILE_COLS of them. */
static yk_matrix stored_rows(const matmul_problem *problem, matmul_workspace *w, range rows,
                             range cols)
{
    if (!problem->quantized)
        return yk_matrix_from(problem->args.b, rows.first, cols.first);
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t row = rows.first + i;
        const yk_quantized_tensor *part = part_with(problem->quantized, &row);
        SIMD(dequantize_row)(part, row, cols, w->unpacked + i * ROW_STEP);
    }
    return (yk_matrix){w->unpacked, YK_F32, ROW_STEP};
}

static void pack_b(const matmul_problem *problem, matmul_workspace *w, range ks, range cols)
{
    _Static_assert(BLOCK_COLS <= ROW_STEP, "a row of a block fits a row of `unpacked`");
    if (problem->args.b_transposed) {
        float *strip = w->strips;
        for (int64_t col = 0; col < cols.count; col += TILE_COLS, strip += STRIP_SIZE) {
            const range rows = {cols.first + col, YK_MIN(TILE_COLS, cols.count - col)};
            pack_transposed(strip, TILE_COLS, stored_rows(problem, w, rows, ks), rows.count,
                            ks.count, TILE_COLS);
        }
        return;
    }
    for (int64_t k = 0; k < ks.count; k++) {
        const yk_matrix from = stored_rows(problem, w, (range){ks.first + k, 1}, cols);
        float *to = w->strips + k * TILE_COLS;
        for (int64_t col = 0; col < cols.count; col += TILE_COLS, to += STRIP_SIZE) {
            store_floats(to, load(from, col, cols.count - col));
            store_floats(to + LANES, load(from, col + LANES, cols.count - col - LANES));
        }
    }
}

/* A panel of a transposed a has its rows interleaved. Each vector spills past its panel's TILE_ROWS
 * floats, and the next k overwrites that. */
static void interleave(float *panels, yk_matrix a, int64_t rows, int64_t readable, int64_t depth)
{
    if (a.dtype == YK_F32 && rows == GROUP_ROWS && readable >= GROUP_ROWS + LANES) {
        for (int64_t k = 0; k < depth; k++) {
            const float *from = row_of(a, k).data;
            UNROLL
            for (int64_t row = 0; row < GROUP_ROWS; row += TILE_ROWS)
                for (int64_t lane = 0; lane < TILE_ROWS; lane += LANES)
                    store_floats(panels + row * ROW_STEP + k * TILE_ROWS + lane,
                                 load_floats(from + row + lane));
        }
        return;
    }
    for (int64_t k = 0; k < depth; k++) {
        float line[GROUP_ROWS + 2 * LANES];
        FOR_VECTORS (row, left, GROUP_ROWS + LANES)
            store_floats(line + row, load(row_of(a, k), row, rows - row));
        for (int64_t row = 0; row < rows; row += TILE_ROWS)
            for (int64_t lane = 0; lane < TILE_ROWS; lane += LANES)
                store_floats(panels + row * ROW_STEP + k * TILE_ROWS + lane,
                             load_floats(line + row + lane));
    }
}

static tile_operand pack_a(const matmul_problem *problem, matmul_workspace *w, range rows, range ks)
{
    const yk_matmul_args *args = &problem->args;
    if (args->a_transposed) {
        interleave(w->panels, yk_matrix_from(args->a, ks.first, rows.first), rows.count,
                   args->m - rows.first, ks.count);
        return (tile_operand){.data = w->panels, .row_step = 1, .k_step = TILE_ROWS};
    }
    const yk_matrix a = yk_matrix_from(args->a, rows.first, ks.first);
#ifndef NODIRECT
    if (LANES < 16 && a.dtype == YK_F32 && rows.count % TILE_ROWS == 0)
        return (tile_operand){.data = a.data, .row_step = a.stride, .k_step = 1};
#endif
    pack_rows(w->panels, ROW_STEP, a, rows.count, ks.count, yk_round_up(ks.count, LANES));
    return (tile_operand){.data = w->panels, .row_step = ROW_STEP, .k_step = 1};
}

/* Constant steps let the compiler address the whole panel from one register. */
static void multiply(const matmul_workspace *w, const tile_job *job)
{
    const float *strip = w->strips + job->col / TILE_COLS * STRIP_SIZE;
    const tile_operand a = job->panel;
    if (a.k_step != 1)
        multiply_tile(job->out, job->out_stride,
                      (tile_operand){a.data + job->row * ROW_STEP, 1, TILE_ROWS}, strip, TILE_COLS,
                      job->depth, job->addend, job->addend_stride);
    else if (a.row_step == ROW_STEP)
        multiply_tile(job->out, job->out_stride,
                      (tile_operand){a.data + job->row * ROW_STEP, ROW_STEP, 1}, strip, TILE_COLS,
                      job->depth, job->addend, job->addend_stride);
    else
        multiply_tile(job->out, job->out_stride,
                      (tile_operand){a.data + job->row * a.row_step, a.row_step, 1}, strip,
                      TILE_COLS, job->depth, job->addend, job->addend_stride);
}

const matmul_arithmetic SIMD(float_arithmetic) = {
    .depth = DEPTH, .pack_b = pack_b, .pack_a = pack_a, .multiply = multiply};
