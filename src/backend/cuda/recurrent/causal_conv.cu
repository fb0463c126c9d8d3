/* The causal convolution. A block has a strip of columns, and the grid's slices take turns at the
 * rows' chunks. It puts a chunk's inputs into shared memory, with those that the taps reach. */
#include "backend/cuda/recurrent/row_chunks.cuh"

namespace
{

constexpr int conv_threads = 256, conv_cols = 64, conv_lanes = conv_cols / chunk_size;
constexpr int rows_at_once = conv_threads / conv_lanes, most_lag = YK_MAX_TAPS - 1;

/* A strip's columns. Each thread's chunk lies in two halves, so that neighbours read neighbours. */
struct alignas(16) strip_row {
    float values[conv_cols];

    static YK_DEVICE int place_of(int col)
    {
        return col / 4 % 2 * (conv_cols / 2) + col / chunk_size * 4 + col % 4;
    }
    YK_DEVICE chunk get() const
    {
        const float4 *own = reinterpret_cast<const float4 *>(values) + thread_index() % conv_lanes;
        const float4 low = own[0], high = own[conv_lanes];
        return {{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
    }
    YK_DEVICE void set(const chunk &x)
    {
        float4 *own = reinterpret_cast<float4 *>(values) + thread_index() % conv_lanes;
        own[0] = {x[0], x[1], x[2], x[3]};
        own[conv_lanes] = {x[4], x[5], x[6], x[7]};
    }
};

template <int input_rows> struct conv_memory {
    strip_row weights[YK_MAX_TAPS], bias;
    strip_row inputs[input_rows]; /* from taps - 1 tokens before the chunk on */
};

using forward_memory = conv_memory<chunk_tokens + most_lag>;

struct backward_memory : conv_memory<chunk_tokens + 2 * most_lag> {
    strip_row sum_grads[chunk_tokens + most_lag];
};

YK_DEVICE chunk_place place_at(const yk_causal_conv_args &args, int token)
{
    const int own_col = thread_index() % conv_lanes * chunk_size;
    return {token, int64_t(blockIdx.x) * conv_cols + own_col, args.cols};
}

YK_DEVICE int first_own_row()
{
    return thread_index() / conv_lanes;
}

YK_DEVICE chunk times(chunk x, const chunk &y)
{
    YK_UNROLLED(i, chunk_size)
        x[i] *= y[i];
    return x;
}

template <class Memory> YK_DEVICE void load_weights(Memory &shared, const yk_causal_conv_args &args)
{
    const int64_t first = int64_t(blockIdx.x) * conv_cols;
    for (int i = thread_index(); i < conv_cols * args.taps; i += conv_threads) {
        const int col = i / args.taps;
        shared.weights[i % args.taps].values[strip_row::place_of(col)] =
            first + col < args.cols ? load_global(args.weight + first * args.taps + i) : 0;
    }
    const int col = thread_index();
    if (col < conv_cols)
        shared.bias.values[strip_row::place_of(col)] =
            args.bias && first + col < args.cols ? load_global(args.bias + first + col) : 0;
}

/* Input number `index` of a state. */
YK_DEVICE yk_matrix in_state(const yk_causal_conv_args &args, int index)
{
    return columns_from(args.over.states, index * args.cols);
}

/* Between two barriers. Beyond the row's ends they are zeros, or its state. */
template <class Memory>
YK_DEVICE void load_inputs(Memory &shared, const yk_causal_conv_args &args, const row_chunk &at,
                           int count)
{
    __syncthreads();
    for (int r = first_own_row(); r < count; r += rows_at_once) {
        const int token = at.first + r - (args.taps - 1);
        chunk input = {};
        if (token >= at.row.start && token < at.row.start + at.row.count) {
            const packed_chunk gate =
                args.in_gate.data ? fetch(args.in_gate, place_at(args, token)) : packed_chunk{};
            input = load_chunk(args.x, place_at(args, token));
            if (args.in_gate.data)
                input = times(input, unpack(gate, args.in_gate.dtype));
        } else if (at.row.continues && token < at.row.start) {
            input = load_chunk(in_state(args, r), place_at(args, at.row.slot));
        }
        shared.inputs[r].set(input);
    }
    __syncthreads();
}

/* Of the chunk's token r. */
template <class Memory> YK_DEVICE chunk sum_at(const Memory &shared, int taps, int r)
{
    chunk sum = shared.bias.get();
    for (int tap = 0; tap < taps; tap++)
        sum += times(shared.weights[tap].get(), shared.inputs[r + tap].get());
    return sum;
}

__global__ void __launch_bounds__(conv_threads) causal_conv_kernel(yk_causal_conv_args args)
{
    auto &shared = shared_memory<forward_memory>();
    const int lag = args.taps - 1;
    load_weights(shared, args);
    for (int number = int(blockIdx.y); number < chunk_numbers(args.over);
         number += int(gridDim.y)) {
        const row_chunk at = find_chunk(args.over, number);
        if (at.count <= 0)
            continue;
        load_inputs(shared, args, at, at.count + lag);
        for (int r = first_own_row(); r < at.count; r += rows_at_once) {
            const chunk_place place = place_at(args, at.first + r);
            chunk sum = sum_at(shared, args.taps, r);
            if (args.silu) {
                YK_UNROLLED(i, chunk_size)
                    sum[i] *= sigmoid_of(sum[i]);
            }
            if (args.out_gate.data)
                sum = times(sum, load_chunk(args.out_gate, place));
            store_chunk(args.out, place, sum);
        }
        if (args.over.states.data && at.ends_row() && first_own_row() < lag)
            store_chunk(in_state(args, first_own_row()), place_at(args, at.row.slot),
                        shared.inputs[at.count + first_own_row()].get());
    }
}

/* Of the chunk's token r, which may be one of the next chunk's. */
YK_DEVICE chunk sum_grad_at(const backward_memory &shared, const yk_causal_conv_backward_args &args,
                            const row_chunk &at, int r)
{
    const yk_causal_conv_args &forward = args.forward;
    if (at.first + r >= at.row.start + at.row.count)
        return {};
    const chunk_place place = place_at(forward, at.first + r);
    const packed_chunk packed = fetch(args.out_grad, place);
    chunk value = sum_at(shared, forward.taps, r), grad = unpack(packed, args.out_grad.dtype);
    YK_UNROLLED(i, chunk_size) {
        const float open = forward.silu ? sigmoid_of(value[i]) : 1, sum = value[i];
        value[i] = grad[i] * sum * open;
        grad[i] *= open + sum * open * (1 - open);
    }
    if (!forward.out_gate.data)
        return grad;
    if (r < at.count)
        store_chunk(args.out_gate_grad, place, value);
    return times(grad, load_chunk(forward.out_gate, place));
}

YK_DEVICE void write_input_grad(const backward_memory &shared,
                                const yk_causal_conv_backward_args &args, int token, int r)
{
    const yk_causal_conv_args &forward = args.forward;
    const chunk_place place = place_at(forward, token);
    chunk grad = {};
    for (int age = 0; age < forward.taps; age++)
        grad +=
            times(shared.weights[forward.taps - 1 - age].get(), shared.sum_grads[r + age].get());
    if (forward.in_gate.data) {
        store_chunk(args.in_gate_grad, place, times(grad, load_chunk(forward.x, place)));
        grad = times(grad, load_chunk(forward.in_gate, place));
    }
    store_chunk(args.x_grad, place, grad);
}

/* One column's sums for its bias and for two of its taps. */
struct weight_sums {
    static constexpr int taps_at_once = conv_threads / conv_cols,
                         turns = YK_MAX_TAPS / taps_at_once;
    float taps[turns], bias;

    static YK_DEVICE int own_tap(int turn)
    {
        return thread_index() / conv_cols + turn * taps_at_once;
    }

    YK_DEVICE void add(const backward_memory &shared, int tap_count, int count)
    {
        const int place = strip_row::place_of(thread_index() % conv_cols);
        for (int r = 0; r < count; r++) {
            const float grad = shared.sum_grads[r].values[place];
            bias += grad;
            YK_UNROLLED(turn, turns)
                if (own_tap(turn) < tap_count)
                    taps[turn] += grad * shared.inputs[r + own_tap(turn)].values[place];
        }
    }

    /* A slice's row of partial sums has the weights', and then the biases'. */
    YK_DEVICE void store(float *partials, const yk_causal_conv_args &args) const
    {
        const int64_t col = int64_t(blockIdx.x) * conv_cols + thread_index() % conv_cols;
        float *row = partials + blockIdx.y * args.cols * (args.taps + 1);
        YK_UNROLLED(turn, turns)
            if (col < args.cols && own_tap(turn) < args.taps)
                store_global(row + col * args.taps + own_tap(turn), taps[turn]);
        if (col < args.cols && own_tap(0) == 0)
            store_global(row + args.cols * args.taps + col, bias);
    }
};

/* `partials` is NULL if no weight is trained. */
__global__ void YK_LAUNCH_BOUNDS(conv_threads, 2)
    causal_conv_backward_kernel(yk_causal_conv_backward_args args, float *partials)
{
    auto &shared = shared_memory<backward_memory>();
    const yk_causal_conv_args &forward = args.forward;
    const int lag = forward.taps - 1, numbers = chunk_numbers(forward.over);
    weight_sums sums = {};
    load_weights(shared, forward);
    for (int number = int(blockIdx.y); number < numbers; number += int(gridDim.y)) {
        const row_chunk at = find_chunk(forward.over, number);
        if (at.count <= 0)
            continue;
        load_inputs(shared, forward, at, at.count + 2 * lag);
        for (int r = first_own_row(); r < at.count + lag; r += rows_at_once)
            shared.sum_grads[r].set(sum_grad_at(shared, args, at, r));
        __syncthreads();
        for (int r = first_own_row(); r < at.count; r += rows_at_once)
            write_input_grad(shared, args, at.first + r, r);
        if (partials)
            sums.add(shared, forward.taps, at.count);
    }
    if (partials)
        sums.store(partials, forward);
}

launch_shape conv_shape(yk_device *device, const yk_causal_conv_args &args, size_t shared_size)
{
    constexpr int blocks_per_multiprocessor = 16;
    const int64_t strips = divide_up(args.cols, conv_cols);
    const int64_t filling =
        divide_up(int64_t(yk_cuda(device)->multiprocessors) * blocks_per_multiprocessor, strips);
    return {strips, conv_threads, shared_size, smaller<int64_t>(chunk_numbers(args.over), filling)};
}

} // namespace

void yk_cuda_causal_conv(yk_device *device, const yk_causal_conv_args *args)
{
    if (args->cols)
        launch(device, "causal_conv", causal_conv_kernel,
               conv_shape(device, *args, sizeof(forward_memory)), *args);
}

void yk_cuda_causal_conv_backward(yk_device *device, const yk_causal_conv_backward_args *args)
{
    const yk_cuda_device *gpu = yk_cuda(device);
    const int64_t cols = args->forward.cols, weights = cols * args->forward.taps;
    if (cols == 0 || args->forward.over.row_count == 0)
        return;
    launch_shape shape = conv_shape(device, args->forward, sizeof(backward_memory));
    float *partials = nullptr;
    if (args->weight_grad || args->bias_grad) {
        partials = static_cast<float *>(gpu->workspace);
        shape.slices =
            smaller(shape.slices, int64_t(gpu->workspace_size / sizeof(float)) / (weights + cols));
    }
    if (shape.slices == 0) {
        yk_cuda_fail(device, "a convolution over %lld columns is too wide for GPU %d",
                     static_cast<long long>(cols), device->index);
        return;
    }
    launch(device, "causal_conv_backward", causal_conv_backward_kernel, shape, *args, partials);
    const auto add_up = [&](float *sums, int64_t first, int64_t count) {
        const yk_column_sum_args sum = {sums, as_matrix(partials + first, weights + cols),
                                        shape.slices, count};
        yk_cuda_column_sum(device, &sum);
    };
    if (args->weight_grad)
        add_up(args->weight_grad, 0, weights);
    if (args->bias_grad)
        add_up(args->bias_grad, weights, cols);
}
