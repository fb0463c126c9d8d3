/* Memory, and the kernels that treat each row or element alone. */
#include "harness.h"

static int32_t *some_ids(int64_t count, int64_t limit)
{
    int32_t *ids = for_this_case(count, sizeof *ids);
    for (int64_t i = 0; i < count; i++)
        ids[i] = (int32_t)below(limit);
    return ids;
}

static const int32_t *ids_on_device(const int32_t *ids, int64_t count)
{
    return on_device(ids, count * sizeof *ids);
}

CHECK(memory_starts_zeroed_and_keeps_uploads, 3)
{
    /* More than a GPU's staging ring holds, from a buffer that changes at once. */
    const size_t piece = (3 << 20) + below(1000), pieces = 7, size = piece * pieces;
    char *host = for_this_case(size, 1), *memory = device->backend->alloc(device, size);
    assert_non_null(memory);
    assert_int_equal((uintptr_t)memory % YK_DEVICE_ALIGNMENT, 0);
    for (size_t i = 1; i < pieces; i++)
        device->backend->upload(device, memory + i * piece, memset(host, (int)i, piece), piece);
    device->backend->zero(device, memory + 2 * piece, piece);
    device->backend->download(device, host, memory, size);
    device->backend->release(device, memory, size);
    for (size_t i = 0; i < size; i++)
        if (host[i] != (char)(i / piece == 2 ? 0 : i / piece))
            fail_msg("byte %zu is %d", i, host[i]);
    assert_null(device->backend->alloc(device, 2 * device->memory));
}

CHECK(copy_converts, 40)
{
    int64_t rows = below(12), cols = rows == 1 ? 70001 : some_size(300, 5000);
    array *x = any_array(rows, cols, maybe() ? 100 : 1e-6), *out = any_array(rows, cols, NAN);
    int32_t *places = some_ids(rows, 1), turn = (int32_t)below(3);
    for (int32_t row = 0; row < rows; row++)
        places[row] = (row + turn) % (int32_t)rows;
    const float factor = maybe() ? -0.5f : 1;
    RUN(copy, out->matrix, x->matrix, rows, cols, turn ? ids_on_device(places, rows) : NULL,
        factor == 1 ? NULL : on_device(&factor, sizeof factor));
    FOR_ELEMENTS (row, col, out)
        AT(out, places[row], col) = factor * AT(x, row, col);
    expect(out);
}

/* Random bytes on the device, of which the host keeps a copy. */
static void *some_codes(int64_t count, uint8_t **host)
{
    *host = for_this_case((size_t)count, 1);
    for (int64_t i = 0; i < count; i++)
        (*host)[i] = (uint8_t)below(256);
    return on_device(*host, (size_t)count);
}

static float *some_floats(int64_t count, float **host)
{
    *host = for_this_case((size_t)count, sizeof **host);
    for (int64_t i = 0; i < count; i++)
        (*host)[i] = (float)(below(2001) - 1000) / 999;
    return on_device(*host, (size_t)count * sizeof **host);
}

CHECK(dequantize_expands_some_rows, 40)
{
    const yk_quantization kind = (yk_quantization)(YK_INT8 + below(3));
    const int64_t rows = below(12), first = below(150), cols = some_size(300, 5000);
    const int64_t count = (first + rows + 1) * cols, blocks = yk_ceil_div(count, 64);
    uint8_t *codes, *scale_codes = NULL;
    float *scales, *levels = NULL, *scale_levels = NULL, *offset = NULL;
    yk_quantized_tensor tensor = {
        .shape = {.quantization = kind, .rows = first + rows + 1, .cols = cols},
        .values = some_codes(kind == YK_INT8 ? count : yk_ceil_div(count, 2), &codes),
        .scales = some_floats(kind == YK_INT8   ? first + rows + 1
                              : kind == YK_4BIT ? blocks
                                                : yk_ceil_div(blocks, 256),
                              &scales),
        .levels = kind == YK_INT8 ? NULL : some_floats(16, &levels)};
    if (kind == YK_4BIT_NESTED) {
        tensor.scale_codes = some_codes(blocks, &scale_codes);
        tensor.scale_levels = some_floats(256, &scale_levels);
        tensor.scale_offset = some_floats(1, &offset);
    }
    array *out = any_array(rows, cols, NAN);
    RUN(dequantize, out->matrix, tensor, first, rows);
    FOR_ELEMENTS (row, col, out) {
        const int64_t i = (first + row) * cols + col, block = i / 64;
        const double level =
            levels ? levels[codes[i / 2] >> (i % 2 ? 0 : 4) & 15] : (float)(int8_t)codes[i];
        const double scale =
            offset ? (double)scale_levels[scale_codes[block]] * scales[block / 256] + *offset
                   : scales[levels ? block : first + row];
        AT(out, row, col) = level * scale;
        SLACK(out, row, col) = 5 * ROUNDING * fabs(level);
    }
    expect(out);
}

CHECK(gather_looks_rows_up, 30)
{
    int64_t rows = below(90), cols = some_size(300, 2000), entries = some_size(50, 3000);
    bool accumulate = maybe();
    array *table = any_array(entries, cols, 1), *out = any_array(rows, cols, accumulate ? 1 : NAN);
    int32_t *ids = some_ids(rows, entries);
    RUN(gather, out->matrix, table->matrix, ids_on_device(ids, rows), rows, cols, accumulate);
    FOR_ELEMENTS (row, col, out) {
        AT(out, row, col) = AT(table, ids[row], col) + (accumulate ? AT(out, row, col) : 0);
        SLACK(out, row, col) = 2 * ROUNDING;
    }
    expect(out);
}

CHECK(scatter_add_sums_groups, 30)
{
    int64_t rows = some_size(120, 4000), cols = some_size(300, 2000), entries = some_size(90, 900);
    array *table = any_array(entries, cols, 1), *x = any_array(rows, cols, 1);
    int32_t *ids = some_ids(rows, entries), *members = some_ids(rows, 1);
    int32_t *group_ids = some_ids(entries, 1), *starts = some_ids(entries + 1, 1), groups = 0;
    for (int32_t id = (int32_t)entries - 1, used = 0; id >= 0; id--) {
        for (int32_t row = 0; row < rows; row++)
            if (ids[row] == id)
                members[used++] = row;
        if (used > starts[groups]) {
            group_ids[groups] = id;
            starts[++groups] = used;
        }
    }
    RUN(scatter_add, table->matrix, x->matrix, ids_on_device(group_ids, groups),
        ids_on_device(starts, groups + 1), ids_on_device(members, rows), groups, cols);
    FOR_ELEMENTS (row, col, x) {
        AT(table, ids[row], col) += AT(x, row, col);
        SLACK(table, ids[row], col) += 8 * ROUNDING;
    }
    expect(table);
}

CHECK(dropout_add_uses_the_keyed_mask, 50)
{
    int64_t rows = below(90), cols = some_size(300, 4000);
    array *x = any_array(rows, cols, 1), *residual = maybe() ? any_array(rows, cols, 1) : NULL;
    array *out = maybe() ? any_array(rows, cols, NAN) : residual && maybe() ? residual : x;
    const dropout_case d = some_dropout_case(rows);
    RUN(dropout_add, out->matrix, x->matrix, matrix_of(residual), rows, cols, DROPOUT_ARGS(d));
    FOR_ELEMENTS (row, col, out) {
        double kept = AT(x, row, col) * dropout_case_factor(&d, row, col);
        AT(out, row, col) = kept + (residual ? AT(residual, row, col) : 0);
        SLACK(out, row, col) = 4 * ROUNDING;
    }
    expect(out);
}

CHECK(add_noise_uses_the_keyed_bits, 20)
{
    const int64_t rows = below(90), cols = some_size(300, 4000);
    const uint64_t key = (uint64_t)below(INT32_MAX) << 20;
    array *x = any_array(rows, cols, 1);
    int32_t *places = for_this_case(rows, sizeof *places);
    int32_t *positions = for_this_case(rows, sizeof *positions);
    for (int64_t row = 0; row < rows; row++) {
        places[row] = (int32_t)below(1000);
        positions[row] = (int32_t)below(5000);
    }
    RUN(add_noise, x->matrix, rows, cols, key, 0.375f, on_device(places, rows * sizeof *places),
        on_device(positions, rows * sizeof *positions));
    FOR_ELEMENTS (row, col, x) {
        const uint32_t line = yk_random_line(key, places[row], positions[row], 0);
        const uint32_t upper_half = yk_random_bits(line, (uint32_t)col) >> 16;
        AT(x, row, col) += 0.375 * ((upper_half + 0.5) / 32768 - 1);
        SLACK(x, row, col) = 2 * ROUNDING;
    }
    expect(x);
}

CHECK(column_sum_adds, 30)
{
    int64_t rows = some_size(600, 9000) - 1, cols = some_size(420, 3100);
    array *x = any_array(rows, cols, 1), *sums = float_array(1, cols, 1);
    RUN(column_sum, sums->matrix.data, x->matrix, rows, cols);
    expect_column_sums(sums, x);
}

/* More than a back end would hold back at once, and often several for one place. */
CHECK(deferred_sums_all_arrive, 2)
{
    enum { PLACES = 130, ROWS = 260 };
    const int64_t cols = some_size(12, 900), turns = 1 + below(2) * 40;
    array *x = any_array(ROWS, cols, 1), *sums = float_array(PLACES, cols, 1);
    for (int64_t i = 0; i < PLACES + turns; i++) {
        int64_t place = i < PLACES ? i : below(5), rows = ROWS - below(4);
        float *totals = yk_matrix_from(sums->matrix, place, 0).data;
        device->backend->deferred_column_sum(device,
                                             &(yk_column_sum_args){totals, x->matrix, rows, cols});
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t col = 0; col < cols; col++) {
                AT(sums, place, col) += AT(x, row, col);
                SLACK(sums, place, col) += 4 * ROUNDING;
            }
        }
    }
    device->backend->finish_sums(device);
    expect(sums);
}

static double activate(yk_activation function, double x)
{
    switch (function) {
    case YK_GELU_TANH:
        return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case YK_GELU_ERF:
        return 0.5 * x * erfc(-x / sqrt(2));
    case YK_RELU:
        return fmax(x, 0);
    case YK_SIGMOID:
        return 1 / (1 + exp(-x));
    case YK_TANH:
        return tanh(x);
    default:
        return x / (1 + exp(-x));
    }
}

static double slope_of(yk_activation function, double x)
{
    const double step = 1e-5;
    if (function == YK_RELU)
        return x > 0;
    return (activate(function, x + step) - activate(function, x - step)) / (2 * step);
}

CHECK(activations_and_their_slopes, 80)
{
    int64_t rows = below(large ? 2000 : 110), cols = some_size(300, 3100);
    yk_activation function = (yk_activation)below(YK_TANH + 1);
    array *gated = maybe() ? any_array(rows, cols, 1) : NULL;
    array *x = any_array(rows, cols, below(4) ? 6 : 300);
    array *out_grad = maybe() ? any_array(rows, cols, 1) : NULL;
    array *out = maybe() ? any_array(rows, cols, NAN) : out_grad && maybe() ? out_grad : x;
    array *gated_grad = !gated || !out_grad ? NULL : maybe() ? gated : any_array(rows, cols, NAN);
    array *sums = out_grad && !gated && below(4) ? float_array(1, cols, 1) : NULL;
    const dropout_case d = some_dropout_case(rows);
    const yk_activation_args args = {
        out->matrix, x->matrix,        matrix_of(out_grad),   rows,           cols,
        function,    matrix_of(gated), matrix_of(gated_grad), DROPOUT_ARGS(d)};
    if (sums)
        RUN_FUSED(activation_sum, args, sums->matrix.data);
    else
        device->backend->activation(device, &args);
    device->backend->finish_sums(device);
    FOR_ELEMENTS (row, col, out) {
        double input = AT(x, row, col);
        const double bound = function == YK_SIGMOID ? 1 : fabs(input); /* of the function */
        double kept = dropout_case_factor(&d, row, col),
               grad = out_grad ? kept * AT(out_grad, row, col) : 0,
               factor = gated ? AT(gated, row, col) : 1;
        AT(out, row, col) = factor * (out_grad ? grad * slope_of(function, input)
                                               : kept * activate(function, input));
        SLACK(out, row, col) = 16 * ROUNDING * kept * (out_grad ? 1 : bound);
        if (gated_grad) {
            AT(gated_grad, row, col) = grad * activate(function, input);
            SLACK(gated_grad, row, col) = 16 * ROUNDING * kept * bound;
        }
    }
    expect(out);
    if (gated_grad)
        expect(gated_grad);
    if (sums)
        expect_column_sums(sums, out);
}

CHECK(rotate_turns_pairs, 30)
{
    const int64_t rows = below(40), pairs = some_size(YK_MAX_HEAD_DIM / 2, YK_MAX_HEAD_DIM / 2);
    const int64_t head_dim = 2 * pairs + (maybe() ? below(20) : 0);
    int32_t heads = 1 + (int32_t)below(9), *positions = some_ids(rows, 100000);
    int32_t *lengths = maybe() ? some_ids(rows, 6) : NULL;
    array *x = any_array(rows, head_dim * heads, 1), *frequencies = float_array(1, 2 * pairs, 1);
    const yk_rotate_args args = {.x = x->matrix,
                                 .positions = ids_on_device(positions, rows),
                                 .frequencies = frequencies->matrix.data,
                                 .rows = rows,
                                 .heads = heads,
                                 .head_dim = (int32_t)head_dim,
                                 .pairs = (int32_t)pairs,
                                 .scale = 1.25f,
                                 .backward = maybe(),
                                 .lengths = lengths ? ids_on_device(lengths, rows) : NULL,
                                 .short_length = 2,
                                 .growing_heads = maybe() ? (int32_t)below(heads + 1) : 0,
                                 .growth_period = 30000,
                                 .growth = 0.1f};
    device->backend->rotate(device, &args);
    FOR_ELEMENTS (row, col, x) {
        const int64_t pair = col % head_dim;
        if (pair >= pairs)
            continue;
        SLACK(x, row, col) = SLACK(x, row, col + pairs) = 16 * ROUNDING;
        const bool is_long = lengths && lengths[row] > args.short_length;
        const float frequency = (float)AT(frequencies, 0, pair + (is_long ? pairs : 0));
        const float angle = (float)positions[row] * frequency;
        double scale = args.scale;
        if (col / head_dim < args.growing_heads)
            scale *= 1 + args.growth * log(1 + floor(positions[row] / (double)args.growth_period));
        double sine = sin((double)angle) * (args.backward ? -scale : scale),
               cosine = cos((double)angle) * scale;
        double first = AT(x, row, col), second = AT(x, row, col + pairs);
        AT(x, row, col) = first * cosine - second * sine;
        AT(x, row, col + pairs) = second * cosine + first * sine;
    }
    expect(x);
}

int check_memory_and_rows(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(memory_starts_zeroed_and_keeps_uploads),
        cmocka_unit_test(copy_converts),
        cmocka_unit_test(dequantize_expands_some_rows),
        cmocka_unit_test(gather_looks_rows_up),
        cmocka_unit_test(scatter_add_sums_groups),
        cmocka_unit_test(dropout_add_uses_the_keyed_mask),
        cmocka_unit_test(add_noise_uses_the_keyed_bits),
        cmocka_unit_test(column_sum_adds),
        cmocka_unit_test(deferred_sums_all_arrive),
        cmocka_unit_test(activations_and_their_slopes),
        cmocka_unit_test(rotate_turns_pairs),
    };
    return cmocka_run_group_tests_name("memory and rows", tests, NULL, NULL);
}
