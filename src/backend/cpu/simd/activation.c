/* Every activation but sigmoid and tanh is x * gate(x), so its slope is gate + x * gate'. */
#include "backend/cpu/simd/kernels.h"

typedef struct {
    vec value, slope;
} gate;

INLINE gate sigmoid(vec z, vec z_slope)
{
    vec small = exponential(choose(z > 0, -z, z));
    vec upper = 1 / (1 + small), lower = small * upper;
    return (gate){choose(z > 0, upper, lower), upper * lower * z_slope};
}

/* The normal distribution function, by formula 7.1.26 of Abramowitz and Stegun (error 1e-7). */
INLINE gate normal_distribution(vec x)
{
    vec t = 1 / (1 + 0.3275911f * (float)M_SQRT1_2 * choose(x > 0, x, -x));
    vec series = ((1.061405429f * t - 1.453152027f) * t + 1.421413741f) * t - 0.284496736f;
    vec bell = exponential(-0.5f * x * x);
    vec tail = 0.5f * (series * t + 0.254829592f) * t * bell;
    return (gate){choose(x > 0, 1 - tail, tail), bell * (float)(0.5 * M_2_SQRTPI * M_SQRT1_2)};
}

INLINE gate gate_of(yk_activation function, vec x)
{
    /* (1 + tanh(u)) / 2 is sigmoid(2u). */
    const float linear = (float)(2 * M_2_SQRTPI * M_SQRT1_2), cubic = linear * 0.044715f;
    switch (function) {
    case YK_GELU_TANH:
        return sigmoid(x * (linear + cubic * (x * x)), linear + 3 * cubic * (x * x));
    case YK_GELU_ERF:
        return normal_distribution(x);
    case YK_SILU:
        return sigmoid(x, splat(1));
    default:
        return (gate){choose(x > 0, splat(1), splat(0)), splat(0)};
    }
}

INLINE gate activate(yk_activation function, vec x)
{
    if (function == YK_SIGMOID)
        return sigmoid(x, splat(1));
    if (function == YK_TANH)
        return (gate){tanh_of(x), sigmoid(2 * x, splat(4)).slope};
    gate g = gate_of(function, x);
    return (gate){x * g.value, g.value + x * g.slope};
}

/* `is_plain` says that all matrices are fp32 and have whole vectors. The compiler then drops the
 * tests for that, as it does the other functions. */
INLINE void activate_row(const yk_activation_args *args, int64_t row, yk_activation function,
                         bool is_plain)
{
    yk_matrix out = row_of(args->out, row), x = row_of(args->x, row);
    yk_matrix out_grad = row_if_present(args->out_grad, row);
    yk_matrix gated = row_if_present(args->gated, row);
    yk_matrix gated_grad = row_if_present(args->gated_grad, row);
    if (is_plain)
        out.dtype = x.dtype = out_grad.dtype = gated.dtype = gated_grad.dtype = YK_F32;
    const float scale = args->factor;
    yk_dropout dropout = args->dropout;
    uint32_t line = 0;
    if (dropout.threshold)
        line = yk_random_line(dropout.key, args->places[row], args->positions[row], 0);
    FOR_VECTORS (col, rest, args->cols) {
        const int64_t left = is_plain ? LANES : rest;
        gate f = activate(function, load(x, col, left));
        vec other = gated.data ? load(gated, col, left) : splat(1), factor = splat(scale);
        if (dropout.threshold)
            factor *= dropout_factors(dropout, line, col);
        if (!out_grad.data) {
            store(out, col, left, f.value * other * factor);
            continue;
        }
        vec grad = load(out_grad, col, left) * factor;
        store(out, col, left, grad * other * f.slope);
        if (gated.data)
            store(gated_grad, col, left, grad * f.value);
    }
}

static void activate_any_row(const yk_activation_args *args, int64_t row)
{
    const bool is_plain = args->cols % LANES == 0 && args->out.dtype == YK_F32 &&
                          args->x.dtype == YK_F32 && args->out_grad.dtype == YK_F32 &&
                          args->gated.dtype == YK_F32 && args->gated_grad.dtype == YK_F32;
    if (is_plain && args->function == YK_SILU)
        activate_row(args, row, YK_SILU, true);
    else if (is_plain && args->function == YK_GELU_TANH)
        activate_row(args, row, YK_GELU_TANH, true);
    else if (is_plain && args->function == YK_GELU_ERF)
        activate_row(args, row, YK_GELU_ERF, true);
    else
        activate_row(args, row, args->function, false);
}

void SIMD(activation)(yk_device *device, const yk_activation_args *args)
{
#pragma omp parallel for num_threads(threads_for(device, args->rows * args->cols))
    for (int64_t row = 0; row < args->rows; row++)
        activate_any_row(args, row);
}
