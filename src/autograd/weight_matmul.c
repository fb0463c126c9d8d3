#include "autograd/weight_matmul.h"

/* A larger weight is dequantized and multiplied some rows at a time. */
enum { MOST_GPU_SCRATCH = 512 << 20, MOST_CPU_SCRATCH = 64 << 20, ROW_MULTIPLE = 64 };

static void count_flops(yk_tape *t, const yk_matmul_args *args)
{
    t->flops += 2 * (double)args->m * (double)args->n * (double)args->k;
}

void yk_tape_matmul(yk_tape *t, const yk_matmul_args *args, yk_matrix residual)
{
    count_flops(t, args);
    if (residual.data)
        YK_RUN(t, matmul_add, &(yk_matmul_add_args){.matmul = *args, .residual = residual});
    else
        YK_RUN(t, matmul, args);
}

/* `memory` is where the parameter lies. A narrow or packed matrix is one unquantized part. */
static yk_quantized_matrix parts_of(const yk_param *weight, yk_matrix memory)
{
    yk_quantized_matrix matrix = {.part_count = YK_MAX(weight->part_count, 1),
                                  .is_packed = weight->is_packed};
    matrix.parts[0] = (yk_quantized_tensor){
        .shape = {.dtype = memory.dtype, .rows = weight->padded_rows, .cols = weight->cols},
        .values = memory.data};
    for (int i = 0; i < weight->part_count; i++)
        matrix.parts[i] =
            yk_quantized_view(weight->parts[i], (char *)memory.data + yk_part_offset(weight, i));
    return matrix;
}

/* Writes `count` of the matrix's rows, from `first` on, to `out`. */
static void dequantize_rows(yk_tape *t, const yk_quantized_matrix *matrix, int64_t first,
                            int64_t count, yk_matrix out)
{
    int64_t start = 0;
    for (int i = 0; i < matrix->part_count && yk_tape_is_live(t); i++) {
        const yk_quantized_shape shape = matrix->parts[i].shape;
        const int64_t from = YK_MAX(first, start), end = YK_MIN(first + count, start + shape.rows);
        const yk_matrix values = {matrix->parts[i].values, shape.dtype, shape.cols};
        if (from < end && shape.quantization == YK_UNQUANTIZED)
            YK_RUN(t, copy,
                   &(yk_copy_args){.out = yk_matrix_from(out, from - first, 0),
                                   .x = yk_matrix_from(values, from - start, 0),
                                   .rows = end - from,
                                   .cols = shape.cols});
        else if (from < end)
            YK_RUN(t, dequantize,
                   &(yk_dequantize_args){.out = yk_matrix_from(out, from - first, 0),
                                         .tensor = matrix->parts[i],
                                         .first_row = from - start,
                                         .rows = end - from});
        start += shape.rows;
    }
}

/* The share of a matmul that `count` of the weight's rows have, from `first` on. */
static yk_matmul_add_args share_of(yk_matmul_add_args whole, int64_t first, int64_t count)
{
    yk_matmul_args *args = &whole.matmul;
    if (!args->b_transposed) {
        args->a = yk_matrix_from(args->a, 0, first);
        args->k = count;
        args->accumulate |= first > 0;
        return whole;
    }
    args->out = yk_matrix_from(args->out, 0, first);
    args->n = count;
    if (args->bias)
        args->bias = (const char *)args->bias + (size_t)first * yk_dtype_size(args->out.dtype);
    if (whole.residual.data)
        whole.residual = yk_matrix_from(whole.residual, 0, first);
    return whole;
}

static void dequantize_and_multiply(yk_tape *t, const yk_quantized_matrix *matrix,
                                    yk_matmul_add_args whole)
{
    const yk_matmul_args *args = &whole.matmul;
    const int64_t rows = args->b_transposed ? args->n : args->k, cols = matrix->parts[0].shape.cols;
    const int64_t room = t->params->device->is_host ? MOST_CPU_SCRATCH : MOST_GPU_SCRATCH;
    const int64_t chunks = yk_ceil_div(rows * cols * (int64_t)yk_dtype_size(args->a.dtype), room);
    const int64_t chunk = YK_MIN(yk_round_up(yk_ceil_div(rows, chunks), ROW_MULTIPLE), rows);
    whole.matmul.b = yk_tape_alloc(t, yk_exactly(chunk), cols, args->a.dtype);
    for (int64_t first = 0; first < rows; first += chunk) {
        const int64_t count = YK_MIN(chunk, rows - first);
        const yk_matmul_add_args share = share_of(whole, first, count);
        dequantize_rows(t, matrix, first, count, args->b);
        yk_tape_matmul(t, &share.matmul, share.residual);
    }
    yk_tape_release(t, args->b);
}

/* A quantized_matmul computes in fp32, or in integers, so 16-bit instructions would beat it. */
static bool has_quantized_matmul(const yk_device *device, yk_dtype dtype)
{
    return device->backend->quantized_matmul && (dtype == YK_F32 || !device->can_multiply[dtype]);
}

static void multiply_quantized(yk_tape *t, yk_quantized_matmul_args args, int64_t most_rows)
{
    yk_device *device = t->params->device;
    yk_quantized_matmul_args largest = args;
    largest.matmul.m = most_rows;
    const size_t size = device->backend->quantized_scratch_size(device, &largest);
    const yk_matrix scratch =
        size ? yk_tape_alloc(t, yk_exactly(1), (int64_t)(size / sizeof(float)), YK_F32)
             : (yk_matrix){0};
    args.scratch = scratch.data;
    count_flops(t, &args.matmul);
    YK_RUN(t, quantized_matmul, &args);
    yk_tape_release(t, scratch);
}

void yk_weight_matmul(yk_tape *t, const yk_param *weight, yk_extent rows, yk_matmul_args args,
                      yk_matrix residual)
{
    args.m = rows.count;
    args.b = yk_working(t, weight);
    if (!yk_is_compressed(weight) && !weight->is_packed) {
        yk_tape_matmul(t, &args, residual);
        return;
    }
    /* Quantized parts are [outputs, inputs] whichever way the Hub has them. */
    args.b_transposed ^= weight->part_count && weight->kind == YK_LINEAR_TRANSPOSED;
    const yk_quantized_matrix matrix = parts_of(weight, args.b);
    if (residual.data || !has_quantized_matmul(t->params->device, args.a.dtype)) {
        dequantize_and_multiply(t, &matrix, (yk_matmul_add_args){args, residual});
        return;
    }
    multiply_quantized(t, (yk_quantized_matmul_args){.matmul = args, .b = matrix}, rows.capacity);
}
