/* A matmul's arithmetic in fp32. Operands of other types are converted as they are packed. */
#include "backend/cpu/simd/matmul.h"

/* Some rows of b as it is stored, at most TILE_COLS of them. */
static yk_matrix stored_rows(const matmul_problem *problem, matmul_workspace *w, range rows,
                             range cols)
{
    if (!problem->quantized)
        return yk_matrix_from(problem->args.b, rows.first, cols.first);
    for (int64_t i = 0; i < rows.count; i++) {
        int64_t row = problem->first_b_row + rows.first + i;
        const yk_quantized_tensor *part = part_with(problem->quantized, &row);
        SIMD(dequantize_row)(part, row, cols, w->unpacked + i * ROW_STEP);
    }
    return (yk_matrix){w->unpacked, YK_F32, ROW_STEP};
}

/* A band is a strip of the matrix's transpose, so that is read where it lies. For the matrix
 * itself, each band gives TILE_COLS rows of every strip. */
static void use_bands(const matmul_problem *problem, matmul_workspace *w, range ks, range cols)
{
    const yk_quantized_tensor *matrix = problem->quantized->parts;
    const int64_t width = matrix->shape.cols;
    const float *bands = (const float *)matrix->values + problem->first_b_row * width;
    if (problem->args.b_transposed) {
        w->block = bands + cols.first * width + ks.first * TILE_COLS;
        w->strip_step = width * TILE_COLS;
        return;
    }
    for (int64_t k = 0; k < ks.count; k += TILE_COLS) {
        const float *from = bands + (ks.first + k) * width + cols.first * TILE_COLS;
        for (int64_t col = 0; col < cols.count; col += TILE_COLS)
            pack_transposed(w->strips + col / TILE_COLS * STRIP_SIZE + k * TILE_COLS, TILE_COLS,
                            (yk_matrix){(void *)(from + col * TILE_COLS), YK_F32, TILE_COLS},
                            cols.count - col, TILE_COLS, TILE_COLS);
    }
}

static void pack_b(const matmul_problem *problem, matmul_workspace *w, range ks, range cols)
{
    _Static_assert(BLOCK_COLS <= ROW_STEP, "a row of a block fits a row of `unpacked`");
    w->block = w->strips;
    w->strip_step = STRIP_SIZE;
    if (problem->quantized && problem->quantized->is_packed) {
        use_bands(problem, w, ks, cols);
        return;
    }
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

/* Six rows can be read where they lie. Twelve could all fall into one set of the L1 cache. Six that
 * do so crowd b out of it, which costs more than packing them does in a large matmul. */
static bool packs_a(const matmul_problem *problem)
{
    enum { L1_WAY_FLOATS = 1024 };
    const yk_matmul_args *args = &problem->args;
    const bool is_crowding = args->a.stride % L1_WAY_FLOATS == 0 && args->m > BLOCK_COLS &&
                             args->n > 2 * (int64_t)BLOCK_COLS;
    return TILE_ROWS > 6 || args->a_transposed || args->a.dtype != YK_F32 || is_crowding;
}

static panel_group find_panels(const matmul_problem *problem, float *room, bool are_packed,
                               range rows, range ks)
{
    const yk_matmul_args *args = &problem->args;
    if (args->a_transposed) {
        if (!are_packed)
            interleave(room, yk_matrix_from(args->a, ks.first, rows.first), rows.count,
                       args->m - rows.first, ks.count);
        return (panel_group){{room, .row_step = 1, .k_step = TILE_ROWS}, PANEL_SIZE};
    }
    const yk_matrix a = yk_matrix_from(args->a, rows.first, ks.first);
    /* A last panel that is cut short would be read past its end. */
    if (!packs_a(problem) && rows.count % TILE_ROWS == 0)
        return (panel_group){{a.data, .row_step = a.stride, .k_step = 1}, TILE_ROWS * a.stride};
    if (!are_packed)
        pack_rows(room, ROW_STEP, a, rows.count, ks.count, yk_round_up(ks.count, LANES));
    return (panel_group){{room, .row_step = ROW_STEP, .k_step = 1}, PANEL_SIZE};
}

static prefetcher locate_a(const matmul_problem *problem, range rows, range ks)
{
    const yk_matrix a = problem->args.a;
    if (problem->args.a_transposed)
        return prefetcher_of(yk_matrix_from(a, ks.first, rows.first), ks.count, rows.count);
    return prefetcher_of(yk_matrix_from(a, rows.first, ks.first), rows.count, ks.count);
}

INLINE void multiply_row(const matmul_workspace *w, const tile_row *tiles, lookahead *ahead,
                         int64_t row_step, int64_t k_step)
{
    for (int64_t strip = 0; strip < tiles->strips; strip++) {
        tile_operand a = {tiles->panel.data, row_step, k_step};
        const float *b = w->block + (tiles->first_strip + strip) * w->strip_step;
        float *out = tiles->out + strip * TILE_COLS;
        vec sums[TILE_ROWS][2] = {0};
        prefetch_tile(out, tiles->out_stride);
        int64_t left = tiles->depth;
        for (; left >= PREFETCH_PERIOD; left -= PREFETCH_PERIOD) {
            look_ahead(ahead);
            add_products(sums, a, b, TILE_COLS, PREFETCH_PERIOD);
            a.data += PREFETCH_PERIOD * k_step;
            b += (int64_t)PREFETCH_PERIOD * TILE_COLS;
        }
        for (; left > 0; left--, a.data += k_step, b += TILE_COLS)
            add_products(sums, a, b, TILE_COLS, 1);
        store_tile(out, tiles->out_stride, sums, tiles->addend + strip * TILE_COLS,
                   tiles->addend_stride);
    }
}

/* Constant steps let the compiler address the whole panel from one register. */
static void multiply_floats(const matmul_workspace *w, const tile_row *tiles, lookahead *ahead)
{
    if (tiles->panel.k_step != 1)
        multiply_row(w, tiles, ahead, 1, TILE_ROWS);
    else
        multiply_row(w, tiles, ahead, TILE_ROWS <= 6 ? tiles->panel.row_step : ROW_STEP, 1);
}

const matmul_arithmetic SIMD(float_arithmetic) = {.most_depth = DEPTH,
                                                  .pack_b = pack_b,
                                                  .packs_a = packs_a,
                                                  .find_panels = find_panels,
                                                  .locate_a = locate_a,
                                                  .multiply = multiply_floats};
