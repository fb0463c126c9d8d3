/* The cases of the kernels that go through a matrix row by row. */
#include <math.h>

#include "backend/self_test/shrink.h"
#include "base/counter_random.h"
#include "base/memory.h"

/* Wider than the 256 columns of a warp, and with too many elements for one block. */
enum { ROWS = 7, COLS = 296, TABLE_ROWS = 11 };

/* A column sum's first variant fits one block's rows, and the second needs partial sums. */
enum { SUM_COLS = 72, FEW_SUMMED_ROWS = 21 };

bool yk_shrink_dropout(yk_case *c, yk_dropout *dropout)
{
    if (!yk_case_flag(c, "dropout", dropout->threshold))
        return false;
    *dropout = (yk_dropout){.key = 0x0123456789ABCDEF, .threshold = 1U << 30, .scale = 4.0F / 3};
    return true;
}

static void shrink_mask(yk_case *c, int64_t rows, float *factor, yk_dropout *dropout,
                        const int32_t **places, const int32_t **positions)
{
    *factor = yk_case_flag(c, "factor", *factor != 1) ? 0.75F : 1;
    if (!yk_shrink_dropout(c, dropout)) {
        *places = NULL;
        *positions = NULL;
        return;
    }
    yk_case_indices(c, places, rows, 1, 1, 3);
    yk_case_indices(c, positions, rows, 5, 7, 1000);
}

void yk_shrink_copy(yk_case *c, yk_copy_args *args)
{
    args->rows = yk_case_size(c, args->rows, ROWS);
    args->cols = yk_case_width(c, args->cols, COLS);
    YK_MATRIX(x, ROWS, args->cols);
    YK_MATRIX(out, YK_FLAG(out_rows) ? TABLE_ROWS : ROWS, args->cols);
    yk_case_indices(c, &args->out_rows, ROWS, 2, 3, TABLE_ROWS);
    YK_FLOATS(factor, 1);
}

static void fill_with_codes(yk_case *c, void *member, int64_t count)
{
    uint8_t *codes = yk_case_bytes(c, member, (size_t)count);
    for (int64_t i = 0; codes && i < count; i++)
        codes[i] = (uint8_t)yk_random_fold(1, (uint64_t)i);
}

void yk_shrink_quantized(yk_case *c, yk_quantized_tensor *args)
{
    const yk_quantized_shape shape = args->shape;
    const bool is_int8 = yk_case_flag(c, "int8", shape.quantization == YK_INT8);
    const bool is_nested = yk_case_flag(c, "nested", shape.quantization == YK_4BIT_NESTED);
    const int64_t count = shape.rows * shape.cols, blocks = yk_ceil_div(count, YK_4BIT_BLOCK);
    fill_with_codes(c, &args->values, is_int8 ? count : yk_ceil_div(count, 2));
    fill_with_codes(c, &args->scale_codes, blocks);
    YK_FLOATS(scales, is_int8     ? shape.rows
                      : is_nested ? yk_ceil_div(blocks, YK_NESTED_BLOCK)
                                  : blocks);
    YK_FLOATS(levels, YK_4BIT_LEVELS);
    YK_FLOATS(scale_levels, YK_NESTED_LEVELS);
    YK_FLOATS(scale_offset, 1);
}

/* The rows lie on both sides of the end of the first nested block. */
void yk_shrink_dequantize(yk_case *c, yk_dequantize_args *args)
{
    yk_quantized_shape *shape = &args->tensor.shape;
    args->rows = yk_case_size(c, args->rows, ROWS);
    shape->cols = yk_case_width(c, shape->cols, COLS);
    args->first_row = YK_NESTED_BLOCK * YK_4BIT_BLOCK / COLS - ROWS / 2;
    shape->rows = args->first_row + ROWS;
    yk_shrink_quantized(c, &args->tensor);
    YK_MATRIX(out, ROWS, shape->cols);
}

void yk_shrink_gather(yk_case *c, yk_gather_args *args)
{
    args->rows = yk_case_size(c, args->rows, ROWS);
    args->cols = yk_case_width(c, args->cols, COLS);
    YK_FLAG(accumulate);
    YK_MATRIX(table, TABLE_ROWS, args->cols);
    YK_MATRIX(out, ROWS, args->cols);
    yk_case_indices(c, &args->ids, ROWS, 1, 4, TABLE_ROWS - 1);
}

void yk_shrink_scatter_add(yk_case *c, yk_scatter_add_args *args)
{
    enum { GROUPS = 3, MEMBERS = 13 };
    static const int32_t starts[GROUPS + 1] = {0, 1, 10, MEMBERS};
    args->groups = yk_case_size(c, args->groups, GROUPS);
    args->cols = yk_case_width(c, args->cols, COLS);
    YK_MATRIX(x, MEMBERS, args->cols);
    YK_MATRIX(table, TABLE_ROWS, args->cols);
    yk_case_indices(c, &args->group_ids, GROUPS, 2, 3, TABLE_ROWS);
    yk_case_indices(c, &args->members, MEMBERS, 4, 5, MEMBERS);
    int32_t *own_starts = yk_case_bytes(c, &args->group_starts, sizeof starts);
    for (int i = 0; own_starts && i <= GROUPS; i++)
        own_starts[i] = starts[i];
}

static void shrink_dropout_add_to(yk_case *c, yk_dropout_add_args *args, int64_t rows, int64_t cols)
{
    args->rows = yk_case_size(c, args->rows, rows);
    args->cols = cols;
    YK_MATRIX(x, rows, cols);
    YK_MATRIX(residual, rows, cols);
    YK_MATRIX(out, rows, cols);
    shrink_mask(c, rows, &args->factor, &args->dropout, &args->places, &args->positions);
}

void yk_shrink_dropout_add(yk_case *c, yk_dropout_add_args *args)
{
    shrink_dropout_add_to(c, args, ROWS, yk_case_width(c, args->cols, COLS));
}

void yk_shrink_add_noise(yk_case *c, yk_add_noise_args *args)
{
    args->rows = yk_case_size(c, args->rows, ROWS);
    args->cols = yk_case_width(c, args->cols, COLS);
    args->key = 0x0123456789ABCDEF;
    args->bound = 0.75F;
    YK_MATRIX(x, ROWS, args->cols);
    yk_case_indices(c, &args->places, ROWS, 1, 1, 3);
    yk_case_indices(c, &args->positions, ROWS, 5, 7, 1000);
}

/* A sum may cancel to nothing, so its error is a share of its terms, which are about 1. */
static float noise_of_sum(int64_t terms)
{
    return YK_FP32_NOISE * sqrtf((float)terms);
}

/* A kernel that sums its own results has rounded them first. In a column, a few of them may round
 * the other way than the CPU's. */
static float noise_of_rounded_sum(int64_t terms, yk_dtype dtype, float largest_term)
{
    return largest_term * (noise_of_sum(terms) + 3 * yk_rounding_of(dtype));
}

void yk_shrink_column_sum(yk_case *c, yk_column_sum_args *args)
{
    args->rows = yk_case_size(c, args->rows, c->variant == 0 ? FEW_SUMMED_ROWS : 261);
    args->cols = yk_case_width(c, args->cols, SUM_COLS);
    YK_MATRIX(x, args->rows, args->cols);
    YK_FLOATS(sums, args->cols)->tolerance.absolute = noise_of_sum(args->rows);
}

void yk_shrink_deferred_column_sum(yk_case *c, yk_column_sum_args *args)
{
    yk_shrink_column_sum(c, args);
}

/* A norm's width decides how its threads divide a row, so that stays, as far as there is room.
 * Blocks take several narrow rows at once. */
static void shrink_norm_sizes(yk_case *c, int64_t *rows, int64_t *cols, int32_t *parts)
{
    *cols = yk_case_number(c, "width", YK_MIN(*cols, (int64_t)c->room / 256));
    *parts = yk_case_flag(c, "parts", *parts > 1) ? 2 : 1;
    *rows = yk_case_size(c, *rows * *cols, *cols <= 256 ? 18 : 6);
}

void yk_shrink_norm(yk_case *c, yk_norm_args *args)
{
    shrink_norm_sizes(c, &args->rows, &args->cols, &args->parts);
    const int64_t rows = args->rows / args->parts, cols = args->cols * args->parts;
    YK_FLAG(rms);
    args->eps = 0.01F;
    yk_case_flag(c, "weight_offset", args->weight_offset != 0);
    yk_case_fill(c, YK_MATRIX(x, rows, cols), -0.5F, 1.5F);
    YK_MATRIX(out, rows, cols);
    YK_FLOATS(weight, args->cols);
    YK_FLOATS(bias, args->cols);
    YK_FLOATS(stats, 2 * args->rows);
}

/* Makes `out` the norm of x, and moves x by out's rounding, so that either gives one gradient. */
static void match_out_to_x(const yk_norm_backward_args *args)
{
    float *weight = (float *)args->weight;
    weight[0] = -args->weight_offset; /* which leaves nothing of x in `out` */
    for (int64_t row = 0; row < args->rows; row++) {
        for (int64_t col = 0; col < args->cols; col++) {
            float *x = yk_matrix_from(args->x, row, col).data;
            void *out = yk_matrix_from(args->out, row, col).data;
            const float factor = args->stats[2 * row + 1] * (weight[col] + args->weight_offset);
            float product = *x * factor;
            yk_convert(out, args->out.dtype, &product, YK_F32, 1);
            yk_convert(&product, YK_F32, out, args->out.dtype, 1);
            *x = factor == 0 ? *x : product / factor;
        }
    }
}

void yk_shrink_norm_backward(yk_case *c, yk_norm_backward_args *args)
{
    shrink_norm_sizes(c, &args->rows, &args->cols, &args->parts);
    const int64_t rows = args->rows / args->parts, cols = args->cols * args->parts;
    YK_FLAG(rms);
    YK_FLAG(accumulate);
    yk_case_flag(c, "weight_offset", args->weight_offset != 0);
    YK_MATRIX(x, rows, cols);
    YK_MATRIX(out_grad, rows, cols);
    YK_MATRIX(x_grad, rows, cols);
    YK_MATRIX(out, rows, cols);
    YK_FLOATS(weight, args->cols);
    YK_FLOATS(weight_grad, args->cols)->tolerance.absolute = noise_of_sum(args->rows);
    YK_FLOATS(bias_grad, args->cols)->tolerance.absolute = noise_of_sum(args->rows);
    float *stats = yk_case_bytes(c, &args->stats, 2 * (size_t)args->rows * sizeof *stats);
    for (int64_t row = 0; stats && row < args->rows; row++) {
        stats[2 * row] = args->rms ? 0 : 0.2F - 0.02F * (float)row;
        stats[2 * row + 1] = 1.5F - 0.03F * (float)row;
    }
    if (stats && args->out.data)
        match_out_to_x(args);
}

void yk_shrink_add_norm(yk_case *c, yk_add_norm_args *args)
{
    yk_shrink_norm(c, &args->norm);
    shrink_dropout_add_to(c, &args->add, args->norm.rows, args->norm.cols);
}

void yk_shrink_add_norm_backward(yk_case *c, yk_add_norm_backward_args *args)
{
    yk_shrink_norm_backward(c, &args->norm);
    shrink_dropout_add_to(c, &args->branch, args->norm.rows, args->norm.cols);
    YK_FLOATS(branch_sums, args->norm.cols)->tolerance.absolute =
        noise_of_rounded_sum(args->norm.rows, args->branch.out.dtype, 3);
}

static void shrink_activation_to(yk_case *c, yk_activation_args *args, int64_t rows, int64_t cols)
{
    static const char *const names[] = {
        [YK_GELU_TANH] = "gelu_tanh", [YK_GELU_ERF] = "gelu_erf", [YK_RELU] = "relu",
        [YK_SILU] = "silu",           [YK_SIGMOID] = "sigmoid",   [YK_TANH] = "tanh"};
    for (size_t function = 0; function < YK_COUNT(names); function++)
        yk_case_flag(c, names[function], args->function == function);
    rows = yk_case_size(c, args->rows, rows);
    cols = yk_case_width(c, args->cols, cols);
    args->rows = rows;
    args->cols = cols;
    if (!yk_case_flag(c, "backward", args->out_grad.data) || !args->gated.data)
        args->gated_grad.data = NULL;
    yk_case_flag(c, "gated", args->gated.data);
    yk_case_fill(c, YK_MATRIX(x, rows, cols), -4, 4);
    YK_MATRIX(out_grad, rows, cols);
    YK_MATRIX(gated, rows, cols);
    YK_MATRIX(out, rows, cols);
    YK_MATRIX(gated_grad, rows, cols);
    shrink_mask(c, rows, &args->factor, &args->dropout, &args->places, &args->positions);
}

void yk_shrink_activation(yk_case *c, yk_activation_args *args)
{
    shrink_activation_to(c, args, ROWS, COLS);
}

void yk_shrink_activation_sum(yk_case *c, yk_activation_sum_args *args)
{
    const yk_activation_args *own = &args->activation;
    shrink_activation_to(c, &args->activation, c->variant == 0 ? FEW_SUMMED_ROWS : 69, SUM_COLS);
    YK_FLOATS(sums, own->cols)->tolerance.absolute =
        noise_of_rounded_sum(own->rows, own->out.dtype, 2);
}

void yk_shrink_rotate(yk_case *c, yk_rotate_args *args)
{
    args->rows = yk_case_size(c, args->rows, ROWS);
    args->heads = (int32_t)yk_case_size(c, args->heads, 5);
    args->scale = 1.25F;
    yk_case_number(c, "head_dim", args->head_dim);
    yk_case_number(c, "pairs", args->pairs);
    YK_FLAG(backward);
    if (YK_FLAG(growing_heads)) {
        args->growing_heads = 3;
        args->growth_period = 500;
        args->growth = 0.1F;
    }
    args->short_length = 4;
    YK_FLAG(lengths);
    yk_case_indices(c, &args->lengths, ROWS, 1, 3, 8);
    YK_MATRIX(x, ROWS, (int64_t)args->heads * args->head_dim);
    yk_case_fill(c, YK_FLOATS(frequencies, 2 * (int64_t)args->pairs), 0, 1);
    yk_case_indices(c, &args->positions, ROWS, 1, 331, 2048);
}
