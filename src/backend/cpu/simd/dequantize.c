/* Turns rows of 4-bit and 8-bit weights into floats. */
#include "backend/cpu/simd/matmul.h"

/* The levels of LANES codes, times `scale`. */
INLINE vec look_up(const float *levels, float scale, const uint8_t *codes)
{
#if defined(HAS_AVX512)
    const __m512i shifts = _mm512_set4_epi32(0, 4, 0, 4);
    const __m128i bytes = _mm_loadl_epi64((const __m128i *)codes);
    const __m512i pairs = _mm512_cvtepu8_epi32(_mm_unpacklo_epi8(bytes, bytes));
    return _mm512_permutexvar_ps(_mm512_srlv_epi32(pairs, shifts), load_floats(levels) * scale);
#elif defined(HAS_AVX2)
    int32_t word;
    memcpy(&word, codes, sizeof word);
    const __m256i shifts = _mm256_setr_epi32(4, 0, 12, 8, 20, 16, 28, 24);
    const __m256i indices = _mm256_srlv_epi32(_mm256_set1_epi32(word), shifts);
    /* A permutation reads three bits of the index. The fourth chooses between the halves. */
    const vec level = _mm256_blendv_ps(_mm256_permutevar8x32_ps(load_floats(levels), indices),
                                       _mm256_permutevar8x32_ps(load_floats(levels + 8), indices),
                                       (vec)_mm256_slli_epi32(indices, 28));
    return level * scale;
#else
    vec level = {0};
    for (int i = 0; i < LANES; i++)
        level[i] = levels[i % 2 ? codes[i / 2] & 15 : codes[i / 2] >> 4];
    return level * scale;
#endif
}

/* `first` and `count` are multiples of LANES, so no vector lies in two blocks. */
static void dequantize_4bit(const yk_quantized_tensor *tensor, int64_t first, int64_t count,
                            float *out)
{
    const uint8_t *codes = (const uint8_t *)tensor->values + first / 2;
    float levels[YK_4BIT_LEVELS];
    memcpy(levels, tensor->levels, sizeof levels);
    for (int64_t at = first, end = first + count; at < end;) {
        const int64_t block = at / YK_4BIT_BLOCK;
        const int64_t block_end = YK_MIN((block + 1) * YK_4BIT_BLOCK, end);
        const float scale = yk_block_scale(tensor, block);
        for (; at < block_end; at += LANES, codes += LANES / 2, out += LANES)
            store_floats(out, look_up(levels, scale, codes));
    }
}

void SIMD(dequantize_row)(const yk_quantized_tensor *tensor, int64_t row, range cols, float *out)
{
    const int64_t first = row * tensor->shape.cols + cols.first;
    if (tensor->shape.quantization == YK_UNQUANTIZED) {
        const yk_matrix values = {tensor->values, tensor->shape.dtype, 0};
        FOR_VECTORS (col, left, cols.count)
            store_floats(out + col, load(values, first + col, left));
    } else if (tensor->shape.quantization == YK_INT8) {
        const int8_t *values = (const int8_t *)tensor->values + first;
        const float scale = tensor->scales[row];
        FOR_VECTORS (col, left, cols.count)
            store_floats(out + col,
                         __builtin_convertvector(load_bytes(values + col, left), vec) * scale);
    } else {
        const int64_t whole = first % LANES ? 0 : cols.count / LANES * LANES;
        dequantize_4bit(tensor, first, whole, out);
        for (int64_t col = whole; col < yk_round_up(cols.count, LANES); col++)
            out[col] = col < cols.count ? yk_quantized_element(tensor, first + col) : 0;
    }
}

void SIMD(dequantize)(yk_device *device, const yk_dequantize_args *args)
{
    enum { PIECE_COLS = 1024 };
    const int64_t cols = args->tensor.shape.cols;
#pragma omp parallel for num_threads(threads_for(device, args->rows *cols))
    for (int64_t row = 0; row < args->rows; row++) {
        for (int64_t first = 0; first < cols; first += PIECE_COLS) {
            const range piece = {first, YK_MIN(PIECE_COLS, cols - first)};
            float values[PIECE_COLS];
            SIMD(dequantize_row)(&args->tensor, args->first_row + row, piece, values);
            FOR_VECTORS (col, left, piece.count)
                store(row_of(args->out, row), first + col, left, load_floats(values + col));
        }
    }
}
