/* The matmul whose b is quantized. Only the CPU has it, so b lies in host memory. */
#include "backend/cpu/cpu.h"
#include "harness.h"

static float some_scale(void)
{
    return (float)(1 + below(1000)) / 1000;
}

static void fill_floats(float *values, int64_t count, float offset, float factor)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = (some_scale() + offset) * factor;
}

yk_quantized_tensor some_quantized_tensor(yk_quantized_shape shape)
{
    const size_t size = yk_quantized_size(shape);
    const int64_t count = shape.rows * shape.cols, blocks = yk_ceil_div(count, YK_4BIT_BLOCK);
    uint8_t *memory = for_this_case(size, 1);
    for (size_t i = 0; i < size; i++)
        memory[i] = (uint8_t)below(256);
    const yk_quantized_tensor part = yk_quantized_view(shape, memory);
    if (shape.quantization == YK_UNQUANTIZED) {
        float *values = for_this_case((size_t)count, sizeof *values);
        fill_floats(values, count, -0.5f, 2);
        yk_convert(part.values, shape.dtype, values, YK_F32, (size_t)count);
    } else if (shape.quantization == YK_INT8) {
        fill_floats(part.scales, shape.rows, 0, 1.0f / 127);
    } else {
        const bool is_nested = shape.quantization == YK_4BIT_NESTED;
        fill_floats(part.scales, is_nested ? yk_ceil_div(blocks, YK_NESTED_BLOCK) : blocks, 0, 1);
        fill_floats(part.levels, YK_4BIT_LEVELS, -0.5f, 2);
        fill_floats(part.scale_levels, is_nested ? YK_NESTED_LEVELS : 0, 0, 1);
        fill_floats(part.scale_offset, is_nested ? 1 : 0, 0, 1);
    }
    return part;
}

/* `values` gets its elements. */
static yk_quantized_matrix some_matrix(int64_t rows, int64_t cols, bool all_int8, float *values)
{
    yk_quantized_matrix matrix = {0};
    for (int64_t done = 0; done < rows; matrix.part_count++) {
        const bool is_last = matrix.part_count == YK_MAX_PACKED - 1 || maybe();
        const yk_quantized_shape shape = {.quantization =
                                              all_int8 ? YK_INT8 : (yk_quantization)below(4),
                                          .dtype = some_dtype(),
                                          .rows = is_last ? rows - done : 1 + below(rows - done),
                                          .cols = cols};
        matrix.parts[matrix.part_count] = some_quantized_tensor(shape);
        yk_dequantize(&matrix.parts[matrix.part_count], 0, shape.rows * cols, values + done * cols);
        done += shape.rows;
    }
    return matrix;
}

static int64_t band_rows(void)
{
    return ((const yk_cpu *)device)->simd->tile_cols;
}

yk_quantized_matrix some_packed_matrix(int64_t rows, int64_t cols, float *values)
{
    const int64_t band = band_rows();
    float *packed = for_this_case((size_t)(rows * cols), sizeof *packed);
    fill_floats(values, rows * cols, -0.5f, 2);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t col = 0; col < cols; col++)
            packed[(row / band * cols + col) * band + row % band] = values[row * cols + col];
    return (yk_quantized_matrix){
        .parts = {{.shape = {YK_UNQUANTIZED, YK_F32, rows, cols}, .values = packed}},
        .part_count = 1,
        .is_packed = true};
}

static bool is_all_int8(const yk_quantized_matrix *matrix)
{
    for (int i = 0; i < matrix->part_count; i++)
        if (matrix->parts[i].shape.quantization != YK_INT8)
            return false;
    return true;
}

static void run(yk_matmul_args matmul, yk_quantized_matrix b)
{
    yk_quantized_matmul_args args = {.matmul = matmul, .b = b};
    args.scratch = on_device(NULL, device->backend->quantized_scratch_size(device, &args));
    device->backend->quantized_matmul(device, &args);
}

static void check_product(int64_t m, int64_t n, int64_t k)
{
    const yk_dtype dtype = some_dtype(), out_dtype = maybe() ? dtype : YK_F32;
    const bool transposed = maybe(), accumulate = maybe(), is_packed = below(3) == 0;
    int64_t *rows = transposed ? &n : &k;
    if (is_packed)
        *rows = yk_round_up(*rows, band_rows());
    float *b = for_this_case((size_t)(n * k), sizeof *b);
    const yk_quantized_matrix matrix = is_packed
                                           ? some_packed_matrix(*rows, transposed ? k : n, b)
                                           : some_matrix(*rows, transposed ? k : n, maybe(), b);
    array *a = make_array(m, k, dtype, 1, ANY_LAYOUT);
    array *out = make_array(m, n, out_dtype, accumulate ? 1 : NAN, ANY_LAYOUT);
    array *bias = maybe() ? make_array(1, n, out_dtype, 1, ANY_LAYOUT) : NULL;
    run((yk_matmul_args){out->matrix,
                         a->matrix,
                         {0},
                         matrix_of(bias).data,
                         m,
                         n,
                         k,
                         false,
                         transposed,
                         accumulate},
        matrix);

    /* Each term is at most 1, and is rounded by at most one part in 2^16. The errors are random. */
    const double integer_slack = is_all_int8(&matrix) ? 3 * sqrt((double)k) * 0x1p-16 : 0;
    FOR_ELEMENTS (row, col, out) {
        double sum = (accumulate ? AT(out, row, col) : 0) + (bias ? AT(bias, 0, col) : 0), size = 2;
        for (int64_t i = 0; i < k; i++) {
            const double term = AT(a, row, i) * (transposed ? b[col * k + i] : b[i * n + col]);
            sum += term;
            size += fabs(term);
        }
        AT(out, row, col) = sum;
        SLACK(out, row, col) = 8 * ROUNDING * size + integer_slack;
    }
    expect(out);
}

CHECK(quantized_matmuls_of_any_layout, 100)
{
    check_product(below(20) ? some_size(70, 600) : 0, some_size(70, 800), some_size(140, 800));
}

CHECK(quantized_matmuls_with_a_long_side, 60)
{
    int64_t sides[3];
    for (int i = 0; i < 3; i++)
        sides[i] = some_size(40, 70);
    sides[below(3)] = 380 + some_size(1400, 20000);
    check_product(sides[0], sides[1], sides[2]);
}

static float *multiply(const yk_quantized_matrix *b, bool transposed, float *a, int64_t m,
                       int64_t n, int64_t k)
{
    float *out = for_this_case((size_t)(m * n), sizeof *out);
    run(
        (yk_matmul_args){
            {out, YK_F32, n}, {a, YK_F32, k}, {0}, NULL, m, n, k, false, transposed, false},
        *b);
    return out;
}

/* Even beside a row that is huge, or not finite. */
CHECK(a_row_has_the_same_bits_in_any_batch, 40)
{
    const int64_t m = 3 + below(60), n = some_size(70, 70), k = some_size(1200, 1200);
    const bool transposed = maybe();
    float *a = for_this_case((size_t)(m * k), sizeof *a);
    const yk_quantized_matrix b = some_matrix(transposed ? n : k, transposed ? k : n, maybe(),
                                              for_this_case((size_t)(n * k), sizeof(float)));
    fill_floats(a, m * k, -0.5f, 1);
    a[below(k)] = maybe() ? NAN : INFINITY;
    a[k + below(k)] = 1e20f;
    const int64_t row = 2 + below(m - 2);
    const float *together = multiply(&b, transposed, a, m, n, k);
    const float *alone = multiply(&b, transposed, a + row * k, 1, n, k);
    assert_memory_equal(together + row * n, alone, (size_t)n * sizeof *alone);
    for (int64_t col = 0; col < n; col++)
        assert_true(!isfinite(together[col]) && isfinite(together[n + col]));
}

/* The largest sums that there can be, and the smallest scales. */
CHECK(integer_sums_do_not_overflow, 12)
{
    enum { N = 16, K = 2048 };
    const bool transposed = maybe();
    const float value = (const float[]){-3, 1e-25f, 0}[below(3)];
    const yk_quantized_shape shape = {YK_INT8, YK_F32, transposed ? N : K, transposed ? K : N};
    void *memory = for_this_case(yk_quantized_size(shape), 1);
    memset(memory, 0x80, yk_quantized_size(shape)); /* every weight is -128 */
    const yk_quantized_tensor part = yk_quantized_view(shape, memory);
    const yk_quantized_matrix b = {.parts = {part}, .part_count = 1};
    float *a = for_this_case(K, sizeof *a);
    for (int64_t i = 0; i < shape.rows; i++)
        part.scales[i] = 1;
    for (int64_t i = 0; i < K; i++)
        a[i] = value;
    const float *out = multiply(&b, transposed, a, 1, N, K), exact = value * -128 * K;
    for (int64_t col = 0; col < N; col++)
        assert_true(fabsf(out[col] - exact) <= 1e-5f * fabsf(exact));
}

int check_quantized_matmuls(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(quantized_matmuls_of_any_layout),
                                       cmocka_unit_test(quantized_matmuls_with_a_long_side),
                                       cmocka_unit_test(a_row_has_the_same_bits_in_any_batch),
                                       cmocka_unit_test(integer_sums_do_not_overflow)};
    if (!device->backend->quantized_matmul)
        return 0;
    return cmocka_run_group_tests_name("quantized matmuls", tests, NULL, NULL);
}
