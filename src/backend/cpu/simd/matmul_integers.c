/* A matmul's arithmetic in integers, for int8 weights.
 *
 * Each layer of a row of a is scaled to fill 16 bits. Real models have channels that are thousands
 * of times larger than the rest, and 8 bits would round the rest to zero. The sums of a layer are
 * exact in 32 bits, and the layers are added up in fp32. */
#include "backend/cpu/simd/matmul.h"

enum {
    INTEGER_DEPTH = 576,
    LARGEST = INT32_MAX / (128 * INTEGER_DEPTH), /* of a, so that no sum overflows */
    /* The scratch has a rounded row of a for each layer: its words, and after them its scale. */
    ROW_WORDS = INTEGER_DEPTH / 2,
    ROUNDED_STEP = ROW_WORDS + LINE,
    PAIRED_LANES = 2 * LANES, /* the elements in a vector of words */
};
_Static_assert((int)ROW_WORDS <= (int)DEPTH && LARGEST <= INT16_MAX, "a layer fits");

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
    if (count >= PAIRED_LANES)
        return (ivec)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)bytes));
#elif defined(HAS_AVX2)
    if (count >= PAIRED_LANES)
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
        float scale;
        const int8_t *even = weight_row(problem, ks.first + k, cols.first, &scale);
        const int8_t *odd = even; /* past the end, where a has a zero */
        if (k + 1 < ks.count)
            odd = weight_row(problem, ks.first + k + 1, cols.first, &scale);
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

static void pack_int8_b(const matmul_problem *problem, matmul_workspace *w, range ks, range cols)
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

/* The row's scale, which undoes the rounding, is not finite if an element is not. */
INLINE void round_row(float *words, yk_matrix row, const float *k_scales, int64_t depth)
{
    float values[INTEGER_DEPTH + LANES];
    ivec sizes = {0};
    FOR_VECTORS (k, left, depth) {
        const vec x = load(row, k, left) * load_floats(k_scales + k);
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
    const uvec zero = (uvec)splat(round_to_integer);
    for (int64_t k = 0; k < depth; k += PAIRED_LANES) {
        const uvec first = (uvec)(load_floats(values + k) * factor + round_to_integer) - zero;
        const uvec second =
            (uvec)(load_floats(values + k + LANES) * factor + round_to_integer) - zero;
        store_floats(words + k / 2, (vec)pair_neighbours((ivec)first, (ivec)second));
    }
    words[ROW_WORDS] = largest.value * (1.0f / LARGEST);
}

static float *rounded_row(const matmul_problem *problem, int64_t row, int64_t k)
{
    const int64_t rows = yk_round_up(problem->args.m, TILE_ROWS);
    return (float *)problem->scratch + (k / problem->depth * rows + row) * ROUNDED_STEP;
}

static void round_a(const matmul_problem *problem)
{
    const yk_matmul_args *args = &problem->args;
    for (int64_t k = 0; k < args->k; k += problem->depth) {
        const int64_t depth = YK_MIN(problem->depth, args->k - k);
        float k_scales[INTEGER_DEPTH];
        for (int64_t i = 0; i < INTEGER_DEPTH; i++)
            k_scales[i] = 1;
        for (int64_t i = 0; i < depth && !args->b_transposed; i++)
            weight_row(problem, k + i, 0, &k_scales[i]);
#pragma omp for schedule(static) nowait
        for (int64_t row = 0; row < yk_round_up(args->m, TILE_ROWS); row++) {
            float *words = rounded_row(problem, row, k);
            if (row < args->m)
                round_row(words, yk_matrix_from(args->a, row, k), k_scales, depth);
            else
                memset(words, 0, ROUNDED_STEP * sizeof *words);
        }
    }
#pragma omp barrier
}

static bool never_packs_a(const matmul_problem *problem)
{
    (void)problem; /* round_a() has done so */
    return false;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the table's type
static panel_group find_rounded_panels(const matmul_problem *problem, float *room, bool are_packed,
                                       range rows, range ks)
{
    (void)room, (void)are_packed;
    return (panel_group){{rounded_row(problem, rows.first, ks.first), ROUNDED_STEP, 1},
                         (int64_t)TILE_ROWS * ROUNDED_STEP};
}

static prefetcher locate_rounded_a(const matmul_problem *problem, range rows, range ks)
{
    return prefetcher_of(floats(rounded_row(problem, rows.first, ks.first)), 1,
                         rows.count * ROUNDED_STEP);
}

/* sums[0] and sums[1] gain the products of a word of a with the words of `left` and `right`. This
 * is assembly because compilers spill the sums, and since the build does not assume VNNI. */
INLINE void add_word_products(ivec sums[2], int32_t word, ivec left, ivec right, bool has_vnni)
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
    /* Unsigned, since the unused columns of a strip may hold anything. */
    const uvec a_low = (uvec)((ivec)((uvec)a << 16) >> 16), a_high = (uvec)(a >> 16);
    for (int i = 0; i < 2; i++) {
        const ivec b = i ? right : left;
        const uvec b_low = (uvec)((ivec)((uvec)b << 16) >> 16), b_high = (uvec)(b >> 16);
        sums[i] = (ivec)((uvec)sums[i] + a_low * b_low + a_high * b_high);
    }
#endif
}

INLINE void add_integer_products(ivec sums[TILE_ROWS][2], const float *a, const float *b,
                                 int64_t words, bool has_vnni)
{
#pragma GCC unroll 4
    for (int64_t k = 0; k < words; k++, a++, b += TILE_COLS) {
        const ivec left = (ivec)load_floats(b), right = (ivec)load_floats(b + LANES);
        UNROLL
        for (int64_t row = 0; row < TILE_ROWS; row++) {
            int32_t word;
            memcpy(&word, a + row * ROUNDED_STEP, sizeof word);
            add_word_products(sums[row], word, left, right, has_vnni);
        }
    }
}

INLINE void multiply_integer_row(const matmul_workspace *w, const tile_row *tiles, lookahead *ahead,
                                 bool has_vnni)
{
    const float *a = tiles->panel.data;
    const int64_t words = yk_ceil_div(tiles->depth, 2);
    for (int64_t strip = 0; strip < tiles->strips; strip++) {
        const float *b = w->strips + (tiles->first_strip + strip) * STRIP_SIZE;
        const float *col_scales = w->col_scales + (tiles->first_strip + strip) * TILE_COLS;
        float *out = tiles->out + strip * TILE_COLS;
        const float *addend = tiles->addend + strip * TILE_COLS;
        ivec sums[TILE_ROWS][2] = {0};
        prefetch_tile(out, tiles->out_stride);
        int64_t k = 0;
        for (; k + PREFETCH_PERIOD <= words; k += PREFETCH_PERIOD) {
            look_ahead(ahead);
            add_integer_products(sums, a + k, b + k * TILE_COLS, PREFETCH_PERIOD, has_vnni);
        }
        for (; k < words; k++)
            add_integer_products(sums, a + k, b + k * TILE_COLS, 1, has_vnni);
        UNROLL
        for (int64_t row = 0; row < TILE_ROWS; row++) {
            UNROLL
            for (int64_t col = 0; col < TILE_COLS; col += LANES) {
                const vec scale = a[row * ROUNDED_STEP + ROW_WORDS] * load_floats(col_scales + col);
                store_floats(out + row * tiles->out_stride + col,
                             __builtin_convertvector(sums[row][col / LANES], vec) * scale +
                                 load_floats(addend + row * tiles->addend_stride + col));
            }
        }
    }
}

static void multiply_integers(const matmul_workspace *w, const tile_row *tiles, lookahead *ahead)
{
    multiply_integer_row(w, tiles, ahead, false);
}

static void multiply_by_vnni(const matmul_workspace *w, const tile_row *tiles, lookahead *ahead)
{
    multiply_integer_row(w, tiles, ahead, true);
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
    static const matmul_arithmetic kinds[2] = {
        {INTEGER_DEPTH, round_a, pack_int8_b, never_packs_a, find_rounded_panels, locate_rounded_a,
         multiply_integers},
        {INTEGER_DEPTH, round_a, pack_int8_b, never_packs_a, find_rounded_panels, locate_rounded_a,
         multiply_by_vnni}};
    for (int i = 0; i < matrix->part_count; i++)
        if (matrix->parts[i].shape.quantization != YK_INT8)
            return NULL;
    return LANES > 4 ? &kinds[has_vnni()] : NULL;
}

size_t SIMD(quantized_scratch_size)(yk_device *device, const yk_quantized_matmul_args *args)
{
    (void)device;
    if (!SIMD(integer_arithmetic)(&args->b))
        return 0;
    const int64_t layers = yk_ceil_div(args->matmul.k, INTEGER_DEPTH);
    return (size_t)(layers * yk_round_up(args->matmul.m, TILE_ROWS)) * ROUNDED_STEP * sizeof(float);
}
