/* The register tile that matmuls and attention are made of, and the copies that feed it. */
#ifndef YK_SIMD_TILE_H
#define YK_SIMD_TILE_H

#include "backend/cpu/simd/access.h"

/* The sums, two vectors of b and an element of a fit AVX2's 16 registers, or AVX-512's 32. */
enum { TILE_ROWS = LANES == 16 ? 12 : 6, TILE_COLS = 2 * LANES };

/* The left operand of a tile: element [row, k] is data[row * row_step + k * k_step]. */
typedef struct {
    const float *data;
    int64_t row_step, k_step;
} tile_operand;

/* sums += a b, over `depth` steps of k. */
INLINE void add_products(vec sums[TILE_ROWS][2], tile_operand a, const float *b, int64_t b_stride,
                         int64_t depth)
{
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; k++, a.data += a.k_step, b += b_stride) {
        if (LANES == 16) {
            __builtin_prefetch(b + 8 * b_stride);
            __builtin_prefetch(b + 8 * b_stride + LANES);
        }
        vec left = load_floats(b), right = load_floats(b + LANES);
        UNROLL
        for (int64_t row = 0; row < TILE_ROWS; row++) {
            vec factor = splat(a.data[row * a.row_step]);
            sums[row][0] += factor * left;
            sums[row][1] += factor * right;
        }
    }
}

/* out = sums + addend. `addend` may be `out` or NULL, and a stride of 0 makes it a bias. */
INLINE void store_tile(float *out, int64_t out_stride, vec sums[TILE_ROWS][2], const float *addend,
                       int64_t addend_stride)
{
    UNROLL
    for (int64_t row = 0; row < TILE_ROWS; row++) {
        if (addend) {
            sums[row][0] += load_floats(addend + row * addend_stride);
            sums[row][1] += load_floats(addend + row * addend_stride + LANES);
        }
        store_floats(out + row * out_stride, sums[row][0]);
        store_floats(out + row * out_stride + LANES, sums[row][1]);
    }
}

INLINE void transpose_square(vec rows[LANES])
{
#if defined(HAS_AVX512)
    /* Interleaving the halves moves each index round by one bit, so four rounds swap the two. */
    const ivec lanes = lane_numbers(), low = (lanes >> 1) + ((lanes & 1) << 4), high = low + 8;
    UNROLL
    for (int round = 0; round < 4; round++) {
        vec mixed[16];
        UNROLL
        for (int64_t i = 0; i < 8; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(rows[i], (__m512i)low, rows[i + 8]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(rows[i], (__m512i)high, rows[i + 8]);
        }
        UNROLL
        for (int i = 0; i < 16; i++)
            rows[i] = mixed[i];
    }
#elif defined(HAS_AVX2)
    vec pairs[8], quads[8];
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        pairs[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    UNROLL
    for (int i = 0; i < 8; i += 2) {
        int from = (i & 4) + (i >> 1 & 1);
        quads[i] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0x44);
        quads[i + 1] = _mm256_shuffle_ps(pairs[from], pairs[from + 2], 0xEE);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quads[i], quads[i + 4], 0x31);
    }
#else
    float square[LANES][LANES];
    for (int i = 0; i < LANES; i++)
        for (int j = 0; j < LANES; j++)
            square[j][i] = rows[i][j];
    memcpy(rows, square, sizeof square);
#endif
}

INLINE void store_transposed(float *to, int64_t stride, vec square[LANES])
{
    transpose_square(square);
    UNROLL
    for (int i = 0; i < LANES; i++)
        store_floats(to + i * stride, square[i]);
}

/* Copies x[rows, cols] as fp32, and fills each row up to `width`, a multiple of LANES, with 0. */
static inline void pack_rows(float *to, int64_t stride, yk_matrix x, int64_t rows, int64_t cols,
                             int64_t width)
{
    for (int64_t row = 0; row < rows; row++, to += stride) {
        yk_matrix from = yk_matrix_from(x, row, 0);
        for (int64_t col = 0; col < width; col += LANES)
            store_floats(to + col, load(from, col, cols - col));
    }
}

/* The same for the transpose of x. Writes `cols` rows, rounded up to a multiple of LANES. */
static inline void pack_transposed(float *to, int64_t stride, yk_matrix x, int64_t rows,
                                   int64_t cols, int64_t width)
{
    for (int64_t first = 0; first < width; first += LANES) {
        int64_t col = 0;
        vec square[LANES];
        /* Whole squares of fp32 have a loop of their own, which stays in registers. */
        for (; x.dtype == YK_F32 && first + LANES <= rows && col + LANES <= cols; col += LANES) {
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = load_floats((const float *)x.data + (first + i) * x.stride + col);
            store_transposed(to + col * stride + first, stride, square);
        }
        for (; col < cols; col += LANES) {
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] =
                    first + i < rows ? load(x, (first + i) * x.stride + col, cols - col) : splat(0);
            store_transposed(to + col * stride + first, stride, square);
        }
    }
}

#endif
