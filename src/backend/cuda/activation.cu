/* Activations and their gradients. */
#include "backend/cuda/dropout.cuh"
#include "backend/cuda/strip.cuh"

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
    } else if constexpr (function == YK_SIGMOID) {
        const float value = sigmoid_gated(1, x, 1).value;
        return {value, value * sigmoid_gated(1, -x, 1).value};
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
        chunk grad = apply_dropout(unpack(packed_grad, args.out_grad.dtype), args, at);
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
        x = apply_dropout(x, args, at);
    }
    if (args.gated.data) {
        const chunk gated = unpack(packed_gated, args.gated.dtype);
        YK_UNROLLED(i, chunk_size)
            x[i] *= gated[i];
    }
    store_chunk(args.out, at, x);
}

/* Each turn fetches the next one's inputs before it works on its own. */
template <yk_activation function>
static __global__ void __launch_bounds__(strip_threads)
    activation_sum_kernel(yk_activation_args args, float *sums)
{
    chunk sum = {};
    chunk_place next = first_in_strip(blockIdx.x, args.cols);
    packed_chunk packed_x = {}, packed_grad = {};
    if (next.row < args.rows) {
        packed_x = fetch(args.x, next);
        packed_grad = fetch(args.out_grad, next);
    }
    while (next.row < args.rows) {
        const chunk_place at = next;
        const chunk x = unpack(packed_x, args.x.dtype);
        chunk grad = apply_dropout(unpack(packed_grad, args.out_grad.dtype), args, at);
        next.row += strip_row_step();
        if (next.row < args.rows) {
            packed_x = fetch(args.x, next);
            packed_grad = fetch(args.out_grad, next);
        }
        YK_UNROLLED(i, chunk_size)
            grad[i] *= activate<function>(x[i]).slope;
        store_chunk(args.out, at, grad);
        sum += rounded(grad, args.out.dtype);
    }
    store_strip(sums, blockIdx.x, args.cols, sum);
}

struct activation_kernels {
    void (*plain)(yk_activation_args);
    void (*with_sums)(yk_activation_args, float *);
};

template <yk_activation function> static activation_kernels kernels_of()
{
    return {activation_kernel<function>, activation_sum_kernel<function>};
}

static activation_kernels kernels_for(yk_activation function)
{
    switch (function) {
    case YK_GELU_TANH:
        return kernels_of<YK_GELU_TANH>();
    case YK_GELU_ERF:
        return kernels_of<YK_GELU_ERF>();
    case YK_RELU:
        return kernels_of<YK_RELU>();
    case YK_SILU:
        return kernels_of<YK_SILU>();
    case YK_SIGMOID:
        return kernels_of<YK_SIGMOID>();
    case YK_TANH:
        break;
    }
    return kernels_of<YK_TANH>();
}

void yk_cuda_activation(yk_device *device, const yk_activation_args *args)
{
    launch(device, "activation", kernels_for(args->function).plain,
           thread_per_chunk(args->rows, args->cols), *args);
}

void yk_cuda_activation_sum(yk_device *device, const yk_activation_sum_args *fused)
{
    const yk_activation_args &args = fused->activation;
    if (args.rows == 0 || args.cols == 0)
        return;
    launch_shape shape = strips_for(device, args.rows, args.cols, 1);
    float *sums = place_strip_sums(device, fused->sums, args.cols, shape);
    launch(device, "activation_sum", kernels_for(args.function).with_sums, shape, args, sums);
}
