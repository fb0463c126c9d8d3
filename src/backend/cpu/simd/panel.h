/* Small fp32 matrices in a thread's own memory, and their products, which may be triangular. */
#ifndef YK_SIMD_PANEL_H
#define YK_SIMD_PANEL_H

#include "backend/cpu/simd/tile.h"

/* A product has a multiple of this many rows, and of TILE_COLS columns. A matmul's taller tile
 * would be mostly padding for a short row. */
enum { PANEL_ROWS = 4 };

typedef struct {
    float *data;
    int64_t stride;
} panel;

INLINE float *panel_row(panel p, int64_t row)
{
    return p.data + row * p.stride;
}

INLINE yk_matrix panel_matrix(panel p)
{
    return (yk_matrix){.data = p.data, .dtype = YK_F32, .stride = p.stride};
}

INLINE tile_operand as_is(panel p)
{
    return (tile_operand){.data = p.data, .row_step = p.stride, .k_step = 1};
}

INLINE tile_operand flipped(panel p)
{
    return (tile_operand){.data = p.data, .row_step = 1, .k_step = p.stride};
}

/* What a product may pass over. The squares of PANEL_ROWS on the diagonal are never passed over. */
typedef enum {
    NO_TRIANGLE,
    LOWER_OUT, /* only that triangle of the result is wanted */
    LOWER_A,   /* the rest of `a` is zeros */
    UPPER_A,
} panel_triangle;

/* out = kept * old + scales[row] * (a b). */
typedef struct {
    panel out, b;
    tile_operand a;
    int64_t rows, cols, depth;
    panel_triangle triangle;
    const float *scales; /* NULL for ones */
    panel old;           /* may be `out`, or absent */
    float kept;
} panel_product;

INLINE void multiply_panel_tile(const panel_product *p, int64_t row, int64_t col)
{
    const int64_t first = p->triangle == UPPER_A ? row : 0;
    const int64_t end = p->triangle == LOWER_A ? row + PANEL_ROWS : p->depth;
    const int64_t row_step = p->a.row_step, k_step = p->a.k_step, b_stride = p->b.stride;
    const float *a = p->a.data + row * row_step + first * k_step, *b = panel_row(p->b, first) + col;
    vec sums[PANEL_ROWS][2] = {0};
#pragma GCC unroll 2
    for (int64_t k = first; k < end; k++, a += k_step, b += b_stride) {
        const vec left = load_floats(b), right = load_floats(b + LANES);
        UNROLL
        for (int64_t i = 0; i < PANEL_ROWS; i++) {
            sums[i][0] += a[i * row_step] * left;
            sums[i][1] += a[i * row_step] * right;
        }
    }
    UNROLL
    for (int64_t i = 0; i < PANEL_ROWS; i++) {
        const float scale = p->scales ? p->scales[row + i] : 1;
        UNROLL
        for (int64_t half = 0; half < 2; half++) {
            const int64_t at = col + half * LANES;
            vec result = sums[i][half] * scale;
            if (p->old.data)
                result += p->kept * load_floats(panel_row(p->old, row + i) + at);
            store_floats(panel_row(p->out, row + i) + at, result);
        }
    }
}

static __attribute__((noinline, unused)) void multiply_panels(panel_product p)
{
    for (int64_t col = 0; col < p.cols; col += TILE_COLS)
        for (int64_t row = p.triangle == LOWER_OUT ? col : 0; row < p.rows; row += PANEL_ROWS)
            multiply_panel_tile(&p, row, col);
}

/* The same, added to `out`. */
INLINE void add_panel_product(panel_product p)
{
    p.old = p.out;
    p.kept = 1;
    multiply_panels(p);
}

/* The rest take rows of whole vectors. */

INLINE void scale_floats(float *out, const float *x, float factor, int64_t cols)
{
    for (int64_t col = 0; col < cols; col += LANES)
        store_floats(out + col, load_floats(x + col) * factor);
}

INLINE void add_scaled_floats(float *out, const float *x, float factor, int64_t cols)
{
    for (int64_t col = 0; col < cols; col += LANES)
        store_floats(out + col, load_floats(out + col) + load_floats(x + col) * factor);
}

INLINE float dot_floats(const float *a, const float *b, int64_t cols)
{
    vec sums = splat(0);
    for (int64_t col = 0; col < cols; col += LANES)
        sums += load_floats(a + col) * load_floats(b + col);
    return sum_of_lanes(sums);
}

#endif
