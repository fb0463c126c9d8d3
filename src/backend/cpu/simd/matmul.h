/* What the loop of packed_matmul.c shares with its two kinds of arithmetic.
 *
 * The result is made of register tiles. A tile is the product of a panel, which is TILE_ROWS rows
 * of a, and a strip, which is TILE_COLS columns of b, over one layer of k. Both are packed first,
 * as 32-bit words: a word is a float, or the 16-bit integers of two neighbours along k. */
#ifndef YK_SIMD_MATMUL_H
#define YK_SIMD_MATMUL_H

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/tile.h"

#ifndef DP
#define DP 256
#endif
#ifndef BS
#define BS 12
#endif
enum {
    /* A panel stays in the L1 cache while it meets a block of strips, which stays in L2. */
    DEPTH = LANES == 16 ? 384 : DP,
    BLOCK_STRIPS = BS,
    BLOCK_COLS = BLOCK_STRIPS * TILE_COLS,
    GROUP_ROWS = 48, /* of a, packed at once: whole cache lines if it is transposed */

    LINE = 16, /* words in a cache line. The next two have one more, to move on to another set. */
    ROW_STEP = DEPTH + LINE,
    STRIP_SIZE = DEPTH * TILE_COLS + LINE,
    PANEL_SIZE = TILE_ROWS * ROW_STEP,

    STAGE_ROWS = 6 * GROUP_ROWS,
};

typedef struct {
    int64_t first, count;
} range;

/* One thread's. */
typedef struct {
    float strips[BLOCK_STRIPS * STRIP_SIZE];
    float panels[GROUP_ROWS * ROW_STEP];
    float unpacked[TILE_COLS * ROW_STEP]; /* rows of a quantized b, on their way to a strip */
    float row_scales[GROUP_ROWS], col_scales[BLOCK_COLS], k_scales[2 * DEPTH]; /* of integers */
    float stage[STAGE_ROWS * BLOCK_COLS]; /* the sums of a 16-bit result, between layers */
} matmul_workspace;

typedef struct matmul_arithmetic matmul_arithmetic;

typedef struct {
    yk_matmul_args args;
    const yk_quantized_matrix *quantized; /* stands for args.b, unless it is NULL */
    const matmul_arithmetic *arithmetic;
} matmul_problem;

/* out = a tile + addend, as in multiply_tile(). */
typedef struct {
    float *out;
    const float *addend;
    int64_t out_stride, addend_stride;
    int64_t row, col; /* within the packed group and block */
    int64_t depth;    /* in elements */
    tile_operand panel;
} tile_job;

struct matmul_arithmetic {
    int64_t depth; /* the most elements of k in a layer */
    void (*pack_b)(const matmul_problem *problem, matmul_workspace *w, range ks, range cols);
    /* At most GROUP_ROWS, after pack_b. Returns the first panel. */
    tile_operand (*pack_a)(const matmul_problem *problem, matmul_workspace *w, range rows,
                           range ks);
    void (*multiply)(const matmul_workspace *w, const tile_job *job);
};

extern const matmul_arithmetic SIMD(float_arithmetic);

/* NULL if the matrix has other parts than int8 ones, or if floats are faster in this build. */
const matmul_arithmetic *SIMD(integer_arithmetic)(const yk_quantized_matrix *matrix);

/* The part that has a row of the matrix. `*row` becomes the row's number in that part. */
static inline const yk_quantized_tensor *part_with(const yk_quantized_matrix *matrix, int64_t *row)
{
    const yk_quantized_tensor *part = matrix->parts;
    for (; *row >= part->shape.rows; part++)
        *row -= part->shape.rows;
    return part;
}

/* `cols` of one row as floats. It writes whole vectors. */
void SIMD(dequantize_row)(const yk_quantized_tensor *tensor, int64_t row, range cols, float *out);

#endif
