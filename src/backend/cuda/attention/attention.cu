/* Chooses attention's kernels, and lays out the backward pass's scratch. */
#include "backend/cuda/attention/family.cuh"
#include "backend/cuda/attention/tensor_tiling.cuh"

/* Whether tensor_math can address them. */
template <class... Matrices> static bool move_as_vectors(const Matrices &...matrices)
{
    return ((reinterpret_cast<uintptr_t>(matrices.data) % 16 == 0 &&
             matrices.stride % chunk_size == 0 && matrices.stride <= INT32_MAX) &&
            ...);
}

static bool suits_tensor_cores(const yk_attention_args &args, bool disentangled)
{
    const int widest = disentangled ? disentangled_width
                       : args.bias  ? widest_biased_width
                                    : int(YK_MAX_HEAD_DIM);
    return args.q.dtype != YK_F32 && args.head_dim <= widest && args.head_dim % chunk_size == 0 &&
           move_as_vectors(args.out, args.q, args.k, args.v);
}

static attention_kernels choose_kernels(yk_device *device, const yk_attention_args &args,
                                        bool disentangled, bool grads_aligned)
{
    const yk_dtype dtype = args.q.dtype;
    if (yk_cuda(device)->plain_attention || !device->can_multiply[dtype] || !grads_aligned ||
        !suits_tensor_cores(args, disentangled))
        return float_attention(args.head_dim, disentangled);
    const int width = larger(args.head_dim, args.softcap > 0 ? narrowest_capped_width : 0);
    if (yk_cuda(device)->turing)
        return turing_f16_attention(width, disentangled);
    return dtype == YK_BF16 ? ampere_bf16_attention(width, disentangled)
                            : ampere_f16_attention(width, disentangled);
}

bool has_attention_work(yk_device *device, const yk_attention_args &args)
{
    if (args.head_dim > YK_MAX_HEAD_DIM)
        return yk_cuda_fail(device, "attention's head_dim is %d, and may be at most %d",
                            args.head_dim, int(YK_MAX_HEAD_DIM));
    return args.row_count > 0 && args.heads > 0 && args.head_dim > 0;
}

void run_attention(yk_device *device, const yk_attention_args &args, const position_tables *tables)
{
    choose_kernels(device, args, tables != nullptr, true)
        .forward(device, args, tables ? *tables : position_tables{});
}

void yk_cuda_attention(yk_device *device, const yk_attention_args *args)
{
    if (has_attention_work(device, *args))
        run_attention(device, *args, nullptr);
}

/* A note for each query in each head, room to align them, and then the bias's slots, of which the
 * shortest warps need the most. */
size_t yk_cuda_attention_scratch_size(yk_device * /* device */, const yk_attention_args *args)
{
    const size_t notes = size_t(args->heads) * size_t(args->q_tokens) + 1;
    const size_t slots =
        args->bias ? first_bias_slot(args->q_tokens, args->row_count, band_rows) : 0;
    return notes * sizeof(query_note) + slots * args->heads * bias_distances(*args) * sizeof(float);
}

void run_attention_backward(yk_device *device, const yk_attention_backward_args &backward,
                            const position_tables *tables)
{
    const yk_attention_args &args = backward.forward;
    const size_t gap = -reinterpret_cast<uintptr_t>(args.scratch) % alignof(query_note);
    backward_scratch scratch = {};
    scratch.notes = reinterpret_cast<query_note *>(static_cast<char *>(args.scratch) + gap);
    if (backward.bias_grad)
        scratch.slots.values =
            reinterpret_cast<float *>(scratch.notes + int64_t(args.heads) * args.q_tokens);
    if (tables)
        scratch.tables = *tables;

    const bool grads_aligned =
        move_as_vectors(backward.out_grad, backward.q_grad, backward.k_grad, backward.v_grad);
    choose_kernels(device, args, tables != nullptr, grads_aligned)
        .backward(device, backward, scratch);
}

void yk_cuda_attention_backward(yk_device *device, const yk_attention_backward_args *backward)
{
    if (has_attention_work(device, backward->forward))
        run_attention_backward(device, *backward, nullptr);
}
