/* Moves vectors to and from rows of any dtype. `count` is how many elements the row still has; any
 * lanes past it load as 0 and are not stored, so loops need no code for their tails. */
#ifndef YK_SIMD_ACCESS_H
#define YK_SIMD_ACCESS_H

#include "backend/cpu/simd/vector.h"

INLINE vec load_floats(const float *from)
{
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store_floats(float *to, vec x)
{
    memcpy(to, &x, sizeof x);
}

/* Floats as one row of a matrix. */
INLINE yk_matrix floats(const float *data)
{
    return (yk_matrix){.data = (void *)data, .dtype = YK_F32, .stride = 0};
}

INLINE yk_matrix row_of(yk_matrix matrix, int64_t row)
{
    return yk_matrix_from(matrix, row, 0);
}

INLINE yk_matrix row_if_present(yk_matrix matrix, int64_t row)
{
    return matrix.data ? row_of(matrix, row) : matrix;
}

static __attribute__((noinline, unused)) vec load_slowly(yk_matrix from, int64_t count)
{
    float values[LANES] = {0};
    yk_convert(values, YK_F32, from.data, from.dtype, (size_t)YK_MIN(count, LANES));
    return load_floats(values);
}

static __attribute__((noinline, unused)) void store_slowly(yk_matrix to, int64_t count, vec x)
{
    yk_convert(to.data, to.dtype, &x, YK_F32, (size_t)YK_MIN(count, LANES));
}

INLINE vec load(yk_matrix row, int64_t col, int64_t count)
{
    if (__builtin_expect(count >= LANES && row.dtype == YK_F32, 1))
        return load_floats((const float *)row.data + col);
    if (count >= LANES) {
        hvec halves;
        memcpy(&halves, (const uint16_t *)row.data + col, sizeof halves);
        if (row.dtype == YK_BF16)
            return (vec)(__builtin_convertvector(halves, uvec) << 16);
#if defined(HAS_AVX512)
        return _mm512_cvtph_ps((__m256i)halves);
#elif defined(HAS_AVX2)
        return _mm256_cvtph_ps((__m128i)halves);
#endif
    }
    return count > 0 ? load_slowly(yk_matrix_from(row, 0, col), count) : splat(0);
}

INLINE ivec load_bytes(const int8_t *from, int64_t count)
{
#if defined(HAS_AVX512)
    if (count >= LANES)
        return (ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)from));
#elif defined(HAS_AVX2)
    if (count >= LANES)
        return (ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)from));
#endif
    int32_t values[LANES] = {0};
    for (int64_t i = 0; i < YK_MIN(count, LANES); i++)
        values[i] = (int32_t)from[i];
    ivec x;
    memcpy(&x, values, sizeof x);
    return x;
}

INLINE hvec to_bf16(vec x)
{
    uvec bits = (uvec)x, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    ivec is_nan = (ivec)(bits & 0x7FFFFFFF) > 0x7F800000;
    return __builtin_convertvector((uvec)choose(is_nan, splat(NAN), (vec)rounded) >> 16, hvec);
}

INLINE void store_halves(yk_matrix row, int64_t col, hvec halves)
{
    memcpy((uint16_t *)row.data + col, &halves, sizeof halves);
}

INLINE void store(yk_matrix row, int64_t col, int64_t count, vec x)
{
    if (__builtin_expect(count >= LANES && row.dtype == YK_F32, 1))
        store_floats((float *)row.data + col, x);
    else if (count >= LANES && row.dtype == YK_BF16)
        store_halves(row, col, to_bf16(x));
#if defined(HAS_AVX512)
    else if (count >= LANES)
        store_halves(row, col, (hvec)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#elif defined(HAS_AVX2)
    else if (count >= LANES)
        store_halves(row, col, (hvec)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
#endif
    else if (count > 0)
        store_slowly(yk_matrix_from(row, 0, col), count, x);
}

/* Runs over a row of `cols` elements, declaring the column and how many elements are left. */
#define FOR_VECTORS(col, left, cols) \
    for (int64_t(col) = 0, (left) = (cols); (left) > 0; (col) += LANES, (left) -= LANES)

#endif
