/* Kernels in which each element depends only on its own place. */
#include "backend/cuda/chunk.cuh"
#include "base/counter_random.h"

static __global__ void copy_kernel(yk_copy_args args)
{
    const chunk_place at = own_chunk(args.cols);
    if (at.row >= args.rows)
        return;
    const int64_t row = args.out_rows ? load_global(args.out_rows + at.row) : at.row;
    store_chunk(args.out, {row, at.col, at.cols}, load_chunk(args.x, at));
}

void yk_cuda_copy(yk_device *device, const yk_copy_args *args)
{
    launch(device, "copy", copy_kernel, thread_per_chunk(args->rows, args->cols), *args);
}

cudaError_t yk_cuda_probe_kernels(int *architecture)
{
    cudaFuncAttributes attributes = {};
    cudaError_t status = cudaFuncGetAttributes(&attributes, copy_kernel);
    *architecture = attributes.ptxVersion;
    return status;
}

static __global__ void dropout_add_kernel(yk_dropout_add_args args)
{
    const chunk_place at = own_chunk(args.cols);
    if (at.row >= args.rows)
        return;
    const packed_chunk residual = args.residual.data ? fetch(args.residual, at) : packed_chunk{};
    chunk x = load_chunk(args.x, at);
    YK_UNROLLED(i, chunk_size)
        x[i] *= args.factor;
    if (args.dropout.threshold) {
        uint32_t line = yk_random_line(args.dropout.key, load_global(args.places + at.row),
                                       load_global(args.positions + at.row), 0);
        YK_UNROLLED(i, chunk_size) {
            bool kept = yk_random_bits(line, uint32_t(at.col + i)) >= args.dropout.threshold;
            x[i] = kept ? x[i] * args.dropout.scale : 0;
        }
    }
    if (args.residual.data)
        x += unpack(residual, args.residual.dtype);
    store_chunk(args.out, at, x);
}

void yk_cuda_dropout_add(yk_device *device, const yk_dropout_add_args *args)
{
    launch(device, "dropout_add", dropout_add_kernel, thread_per_chunk(args->rows, args->cols),
           *args);
}

struct value_and_slope {
    float value, slope;
};

/* x * sigmoid(z), where z is a function of x with the slope `z_slope`. Working from exp(-|z|)
 * avoids both overflow and cancellation in the tails. */
static YK_DEVICE value_and_slope sigmoid_gated(float x, float z, float z_slope)
{
    float odds = fast_exp2(-fabsf(z) * log2_of_e);
    float likelier = __fdividef(1, 1 + odds), rarer = odds * likelier;
    float gate = z >= 0 ? likelier : rarer;
    return {x * gate, gate + x * likelier * rarer * z_slope};
}

template <yk_activation function> static YK_DEVICE value_and_slope activate(float x)
{
    if constexpr (function == YK_GELU_TANH) {
        /* (1 + tanh(u)) / 2 is sigmoid(2u). */
        constexpr float linear = 2 * 0.7978845608028654f, cubic = linear * 0.044715f;
        return sigmoid_gated(x, x * (linear + cubic * x * x), linear + 3 * cubic * x * x);
    } else if constexpr (function == YK_GELU_ERF) {
        constexpr float root_of_half = 0.7071067811865476f, density_at_zero = 0.3989422804014327f;
        float below = 0.5f * erfcf(-x * root_of_half);
        return {x * below, below + x * density_at_zero * fast_exp2(-0.5f * log2_of_e * x * x)};
    } else if constexpr (function == YK_RELU) {
        return {x < 0 ? 0 : x, x > 0 ? 1.0f : 0.0f};
    } else if constexpr (function == YK_TANH) {
        const float value = tanhf(x);
        return {value, 1 - value * value};
    } else {
        return sigmoid_gated(x, x, 1);
    }
}

template <yk_activation function> static __global__ void activation_kernel(yk_activation_args args)
{
    const chunk_place at = own_chunk(args.cols);
    if (at.row >= args.rows)
        return;
    const packed_chunk packed_grad = args.out_grad.data ? fetch(args.out_grad, at) : packed_chunk{};
    const packed_chunk packed_gated = args.gated.data ? fetch(args.gated, at) : packed_chunk{};
    chunk x = load_chunk(args.x, at);
    if (args.out_grad.data) {
        chunk grad = unpack(packed_grad, args.out_grad.dtype);
        YK_UNROLLED(i, chunk_size) {
            const value_and_slope f = activate<function>(x[i]);
            x[i] = grad[i] * f.slope;
            grad[i] *= f.value;
        }
        if (args.gated.data)
            store_chunk(args.gated_grad, at, grad);
    } else {
        YK_UNROLLED(i, chunk_size)
            x[i] = activate<function>(x[i]).value;
    }
    if (args.gated.data) {
        const chunk gated = unpack(packed_gated, args.gated.dtype);
        YK_UNROLLED(i, chunk_size)
            x[i] *= gated[i];
    }
    store_chunk(args.out, at, x);
}

void yk_cuda_activation(yk_device *device, const yk_activation_args *args)
{
    const launch_shape shape = thread_per_chunk(args->rows, args->cols);
    switch (args->function) {
    case YK_GELU_TANH:
        return launch(device, "activation", activation_kernel<YK_GELU_TANH>, shape, *args);
    case YK_GELU_ERF:
        return launch(device, "activation", activation_kernel<YK_GELU_ERF>, shape, *args);
    case YK_RELU:
        return launch(device, "activation", activation_kernel<YK_RELU>, shape, *args);
    case YK_SILU:
        return launch(device, "activation", activation_kernel<YK_SILU>, shape, *args);
    case YK_TANH:
        return launch(device, "activation", activation_kernel<YK_TANH>, shape, *args);
    }
}
