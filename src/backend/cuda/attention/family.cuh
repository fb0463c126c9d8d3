/* A family is one kind of arithmetic at each of its head widths. Each has a file of its own, so
 * that they compile side by side. */
#ifndef YK_BACKEND_CUDA_ATTENTION_FAMILY_CUH
#define YK_BACKEND_CUDA_ATTENTION_FAMILY_CUH

#include "backend/cuda/attention/backward.cuh"
#include "backend/cuda/attention/forward.cuh"

struct attention_kernels {
    void (*forward)(yk_device *, const yk_attention_args &, const position_tables &);
    void (*backward)(yk_device *, const yk_attention_backward_args &, backward_scratch);
};

attention_kernels float_attention(int head_dim, bool disentangled);
attention_kernels turing_f16_attention(int head_dim, bool disentangled);
attention_kernels ampere_f16_attention(int head_dim, bool disentangled);
attention_kernels ampere_bf16_attention(int head_dim, bool disentangled);

/* These are in attention.cu. `tables` are disentangled attention's, and otherwise null. */
bool has_attention_work(yk_device *device, const yk_attention_args &args);
void run_attention(yk_device *device, const yk_attention_args &args, const position_tables *tables);
void run_attention_backward(yk_device *device, const yk_attention_backward_args &backward,
                            const position_tables *tables);

template <class Math> constexpr int most_threads = warp_size * Math::warps;

/* Every architecture's code must hold every kernel, even those that it is never asked to run. */
template <class Math>
__global__ void YK_LAUNCH_BOUNDS(most_threads<Math>, Math::least_blocks)
    attention_kernel(yk_attention_args args, position_tables tables, block_order order)
{
    if constexpr (Math::compiled)
        attend<Math>(args, tables, order);
    else
        __trap();
}

template <class Math>
__global__ void YK_LAUNCH_BOUNDS(most_threads<Math>, Math::least_blocks)
    attention_backward_kernel(yk_attention_backward_args args, backward_scratch scratch,
                              block_order order)
{
    if constexpr (!Math::compiled)
        __trap();
    else if constexpr (Math::side == rows_are::queries)
        find_query_grads<Math>(args, scratch, order);
    else
        find_key_grads<Math>(args, scratch, order);
}

template <class Math, template <class> class Memory> constexpr size_t shared_size_of()
{
    /* Two stages mean sm_80 or later, whose smallest chips give a block 99 KiB. */
    constexpr size_t limit = Math::stages == 2 ? 99 << 10 : int(YK_CUDA_TURING_SHARED_MEMORY);
    static_assert(sizeof(Memory<Math>) <= limit, "the tiles must fit every GPU that runs them");
    return sizeof(Memory<Math>);
}

template <class Math>
void launch_forward(yk_device *device, const yk_attention_args &args, const position_tables &tables)
{
    const attention_grid grid =
        plan_grid<Math>(device, args, shared_size_of<Math, forward_memory>());
    launch(device, "attention", attention_kernel<Math>, grid.shape, args, tables, grid.order);
}

template <class QueryMath, class KeyMath>
void launch_backward(yk_device *device, const yk_attention_backward_args &backward,
                     backward_scratch scratch)
{
    const yk_attention_args &args = backward.forward;
    scratch.slots.count = first_bias_slot(args.q_tokens, args.row_count, QueryMath::warp_rows);
    const attention_grid queries =
        plan_grid<QueryMath>(device, args, shared_size_of<QueryMath, query_grads_memory>());
    launch(device, "attention_backward", attention_backward_kernel<QueryMath>, queries.shape,
           backward, scratch, queries.order);
    if (!backward.k_grad.data)
        return;
    const attention_grid keys =
        plan_grid<KeyMath>(device, args, shared_size_of<KeyMath, key_grads_memory>());
    launch(device, "attention_backward", attention_backward_kernel<KeyMath>, keys.shape, backward,
           scratch, keys.order);
}

/* The narrowest of the widths that holds head_dim. */
template <template <int, making, bool> class Math, bool disentangled, int width, int... wider>
attention_kernels kernels_for(int head_dim)
{
    if constexpr (sizeof...(wider) > 0)
        if (head_dim > width)
            return kernels_for<Math, disentangled, wider...>(head_dim);
    return {launch_forward<Math<width, making::out, disentangled>>,
            launch_backward<Math<width, making::query_grads, disentangled>,
                            Math<width, making::key_grads, disentangled>>};
}

#endif
