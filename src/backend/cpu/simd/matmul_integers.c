/* A matmul's arithmetic in integers, for int8 weights.
 *
 * Each layer of a row of a is scaled to fill 16 bits. Real models have channels that are thousands
 * of times larger than the rest, and 8 bits would round the rest to zero. The sums of a layer are
 * exact in 32 bits, and the layers are added up in fp32. */
#include "backend/cpu/simd/matmul.h"

enum {
    LARGEST = INT16_MAX,
    INTEGER_DEPTH = 512, /* the most products of LARGEST and -128 that fit 32 bits */
};
_Static_assert(INTEGER_DEPTH <= 2 * DEPTH, "a layer fits the workspace");

/* Below this, a row's scale would overflow. */
#define SMALLEST_RANGE 1e-30f

/* The words of two vectors of 16-bit values, which follow each other along k. */
INLINE ivec pair_neighbours(ivec first, ivec second)
{
#if defined(HAS_AVX512)
    return (ivec)_mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7),
                                          _mm512_packs_epi32((__m512i)first, (__m512i)second));
#elif defined(HAS_AVX2)
    return (ivec)_mm256_permute4x64_epi64(_mm256_packs_epi32((__m256i)first, (__m256i)second),
                                          0xD8);
#else
    const hvec halves[2] = {__builtin_convertvector(first, hvec),
                            __builtin_convertvector(second, hvec)};
    ivec words;
    memcpy(&words, halves, sizeof words);
    return words;
#endif
}

/* The words of 2 * LANES bytes, of which `count` are there. */
INLINE ivec widen_neighbours(const int8_t *bytes, int64_t count)
{
#if defined(HAS_AVX512)
    if (count >= 2 * LANES)
        return (ivec)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)bytes));
#elif defined(HAS_AVX2)
    if (count >= 2 * LANES)
        return (ivec)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)bytes));
#endif
    return pair_neighbours(load_bytes(bytes, count),
                           count > LANES ? load_bytes(bytes + LANES, count - LANES) : (ivec){0});
}

/* One row of the weights from a column on, and its scale. */
static const int8_t *weight_row(const matmul_problem *problem, int64_t row, int64_t col,
                                float *scale)
{
    const yk_quantized_tensor *part = part_with(problem->quantized, &row);
    *scale = part->scales[row];
    return (const int8_t *)part->values + row * part->shape.cols + col;
}

/* Going forward each row of the weights is a column of b, and its scale applies to the result. */
static void pack_transposed_b(const matmul_problem *problem, matmul_workspace *w, range ks,
                              range cols)
{
    const int64_t words = yk_ceil_div(ks.count, 2);
    float *strip = w->strips;
    for (int64_t first = 0; first < cols.count; first += TILE_COLS, strip += STRIP_SIZE) {
        const int64_t count = YK_MIN(TILE_COLS, cols.count - first);
        for (int64_t i = 0; i < count; i++) {
            const int8_t *row =
                weight_row(problem, cols.first + first + i, ks.first, &w->col_scales[first + i]);
            for (int64_t word = 0; word < words; word += LANES)
                store_floats(w->unpacked + i * ROW_STEP + word,
                             (vec)widen_neighbours(row + 2 * word, ks.count - 2 * word));
        }
        pack_transposed(strip, TILE_COLS, (yk_matrix){w->unpacked, YK_F32, ROW_STEP}, count,
                        yk_round_up(words, LANES), TILE_COLS);
    }
}

/* Going backward the scales lie along k, so they are applied to a before it is rounded. */
static void pack_plain_b(const matmul_problem *problem, matmul_workspace *w, range ks, range cols)
{
    for (int64_t k = 0; k < ks.count; k += 2) {
        const int8_t *even = weight_row(problem, ks.first + k, cols.first, &w->k_scales[k]);
        const int8_t *odd = even; /* past the end, where a has a zero */
        if (k + 1 < ks.count)
            odd = weight_row(problem, ks.first + k + 1, cols.first, &w->k_scales[k + 1]);
        float *to = w->strips + k / 2 * TILE_COLS;
        FOR_VECTORS (col, left, cols.count) {
            const uvec low = (uvec)load_bytes(even + col, left) & 0xFFFF;
            store_floats(to + col / TILE_COLS * STRIP_SIZE + col % TILE_COLS,
                         (vec)(low | (uvec)load_bytes(odd + col, left) << 16));
        }
    }
    for (int64_t col = 0; col < cols.count; col++)
        w->col_scales[col] = 1;
}

static void pack_b(const matmul_problem *problem, matmul_workspace *w, range ks, range cols)
{
    (problem->args.b_transposed ? pack_transposed_b : pack_plain_b)(problem, w, ks, cols);
}

/* As integers the magnitudes keep their order, and NaN is the largest. */
INLINE ivec larger_magnitude(ivec largest, vec x)
{
    const ivec size = (ivec)x & INT32_MAX;
#if defined(HAS_AVX512)
    return (ivec)_mm512_max_epi32((__m512i)largest, (__m512i)size);
#elif defined(HAS_AVX2)
    return (ivec)_mm256_max_epi32((__m256i)largest, (__m256i)size);
#else
    return (ivec)choose(size > largest, (vec)size, (vec)largest);
#endif
}

/* Returns the scale that undoes the rounding. It is not finite if an element is not. */
INLINE float round_row(float *words, yk_matrix row, const float *k_scales, int64_t depth)
{
    float values[INTEGER_DEPTH + LANES];
    ivec sizes = {0};
    FOR_VECTORS (k, left, depth) {
        vec x = load(row, k, left);
        if (k_scales)
            x = first_lanes(x * load_floats(k_scales + k), left, 0);
        sizes = larger_magnitude(sizes, x);
        store_floats(values + k, x);
    }
    store_floats(values + yk_round_up(depth, LANES), splat(0));
    union {
        float value;
        int32_t bits;
    } largest = {.value = SMALLEST_RANGE};
    for (int i = 0; i < LANES; i++)
        largest.bits = YK_MAX(largest.bits, sizes[i]);

    const float factor = LARGEST / largest.value, round_to_integer = 0x1.8p23f;
    const ivec zero = (ivec)splat(round_to_integer);
    for (int64_t k = 0; k < depth; k += 2 * LANES) {
        const vec first = load_floats(values + k) * factor + round_to_integer;
        const vec second = load_floats(values + k + LANES) * factor + round_to_integer;
        store_floats(words + k / 2, (vec)pair_neighbours((ivec)first - zero, (ivec)second - zero));
    }
    return largest.value * (1.0f / LARGEST);
}

static tile_operand pack_a(const matmul_problem *problem, matmul_workspace *w, range rows, range ks)
{
    for (int64_t i = 0; i < rows.count; i++) {
        const yk_matrix row = yk_matrix_from(problem->args.a, rows.first + i, ks.first);
        float *words = w->panels + i * ROW_STEP;
        w->row_scales[i] = problem->args.b_transposed
                               ? round_row(words, row, NULL, ks.count)
                               : round_row(words, row, w->k_scales, ks.count);
    }
    return (tile_operand){.data = w->panels, .row_step = ROW_STEP, .k_step = 1};
}

/* sums[0] and sums[1] gain the products of a word of a with the words of `left` and `right`. This
 * is assembly because compilers spill the sums, and since the build does not assume VNNI. */
INLINE void add_products(ivec sums[2], int32_t word, ivec left, ivec right, bool has_vnni)
{
    ivec a = word - (ivec){0};
#if defined(HAS_AVX512) || defined(HAS_AVX2)
#ifdef HAS_AVX2
#define VNNI "%{vex%} vpdpwssd"
#else
#define VNNI "vpdpwssd"
#endif
    ivec product;
    if (has_vnni)
        __asm__(VNNI " %[left], %[a], %[first]\n\t" VNNI " %[right], %[a], %[second]"
                : [first] "+&v"(sums[0]), [second] "+v"(sums[1])
                : [a] "v"(a), [left] "v"(left), [right] "v"(right));
    else
        __asm__(
            "vpmaddwd %[left], %[a], %[product]\n\t"
            "vpmaddwd %[right], %[a], %[a]\n\t"
            "vpaddd %[product], %[first], %[first]\n\t"
            "vpaddd %[a], %[second], %[second]"
            : [first] "+v"(sums[0]), [second] "+v"(sums[1]), [a] "+&v"(a), [product] "=&v"(product)
            : [left] "v"(left), [right] "v"(right));
#else
    (void)has_vnni;
    const ivec a_low = (ivec)((uvec)a << 16) >> 16, a_high = a >> 16;
    sums[0] += a_low * ((ivec)((uvec)left << 16) >> 16) + a_high * (left >> 16);
    sums[1] += a_low * ((ivec)((uvec)right << 16) >> 16) + a_high * (right >> 16);
#endif
}

INLINE void multiply_integers(const matmul_workspace *w, const tile_job *job, bool has_vnni)
{
    const float *a = w->panels + job->row * ROW_STEP;
    const float *b = w->strips + job->col / TILE_COLS * STRIP_SIZE;
    const float *end = a + yk_ceil_div(job->depth, 2);
    ivec sums[TILE_ROWS][2] = {0};
#pragma GCC unroll 4
    for (; a < end; a++, b += TILE_COLS) {
        const ivec left = (ivec)load_floats(b), right = (ivec)load_floats(b + LANES);
        UNROLL
        for (int64_t row = 0; row < TILE_ROWS; row++) {
            int32_t word;
            memcpy(&word, a + row * ROW_STEP, sizeof word);
            add_products(sums[row], word, left, right, has_vnni);
        }
    }
    static const float zeros[TILE_COLS];
    tile_job to = *job;
    if (!to.addend) {
        to.addend = zeros;
        to.addend_stride = 0;
    }
    UNROLL
    for (int64_t row = 0; row < TILE_ROWS; row++) {
        UNROLL
        for (int64_t half = 0; half < 2; half++) {
            const int64_t col = half * LANES;
            const vec scale =
                w->row_scales[to.row + row] * load_floats(w->col_scales + to.col + col);
            const vec start = load_floats(to.addend + row * to.addend_stride + col);
            store_floats(to.out + row * to.out_stride + col,
                         __builtin_convertvector(sums[row][half], vec) * scale + start);
        }
    }
}

static void multiply(const matmul_workspace *w, const tile_job *job)
{
    multiply_integers(w, job, false);
}

static void multiply_by_vnni(const matmul_workspace *w, const tile_job *job)
{
    multiply_integers(w, job, true);
}

static bool has_vnni(void)
{
#if defined(HAS_AVX512)
    return __builtin_cpu_supports("avx512vnni");
#elif defined(HAS_AVX2) && !defined(__clang__) && __GNUC__ >= 11
    return __builtin_cpu_supports("avxvnni");
#else
    return false;
#endif
}

const matmul_arithmetic *SIMD(integer_arithmetic)(const yk_quantized_matrix *matrix)
{
    static const matmul_arithmetic kinds[2] = {{INTEGER_DEPTH, pack_b, pack_a, multiply},
                                               {INTEGER_DEPTH, pack_b, pack_a, multiply_by_vnni}};
    for (int i = 0; i < matrix->part_count; i++)
        if (matrix->parts[i].shape.quantization != YK_INT8)
            return NULL;
    return LANES > 4 ? &kinds[has_vnni()] : NULL;
}
