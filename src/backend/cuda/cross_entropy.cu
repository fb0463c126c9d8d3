/* The loss and its gradient in one kernel: a block reads its row once for the softmax's maximum and
 * denominator together, and once more for the gradient. */
#include <float.h>

#include "backend/cuda/chunk.cuh"
#include "backend/cuda/reduce.cuh"

/* Large blocks mean few rows in progress, which may then still be in L2 for the second reading. */
constexpr int max_loss_threads = 1024;

/* Beyond the classes it gives minus infinity, whose probability is 0. */
static YK_DEVICE chunk load_logits(const yk_cross_entropy_args &args, int64_t col)
{
    const chunk_place at = {blockIdx.x, col, args.classes};
    chunk x = load_chunk({args.logits.data, YK_F32, args.logits.stride}, at);
    if (col + chunk_size > args.classes) {
        YK_UNROLLED(i, chunk_size)
            if (i >= elements_at(at))
                x[i] = -INFINITY;
    }
    return x;
}

static YK_DEVICE float exp_of(float x)
{
    return fast_exp2(x * log2_of_e);
}

static __global__ void __launch_bounds__(max_loss_threads)
    cross_entropy_kernel(yk_cross_entropy_args args)
{
    const int64_t row = blockIdx.x, label = load_global(args.labels + row);
    const int64_t first_col = int64_t(thread_index()) * chunk_size;
    const int64_t step = int64_t(blockDim.x) * chunk_size;
    /* Read before the barriers, since the gradient may overwrite it after them. */
    const float labelled =
        load_global(reinterpret_cast<float *>(address_of(args.logits, row, label)));

    float own_max = -FLT_MAX, own_sum = 0; /* finite, so that differences are never inf - inf */
    float own_gap = 0;                     /* from the label's logit to the others */
    for (int64_t col = first_col; col < args.classes; col += step) {
        chunk x = load_logits(args, col);
        if (args.smoothing > 0) {
            YK_UNROLLED(i, chunk_size)
                own_gap += col + i < args.classes ? labelled - x[i] : 0;
        }
        const float old_max = own_max;
        YK_UNROLLED(i, chunk_size)
            own_max = fmaxf(own_max, x[i]);
        YK_UNROLLED(i, chunk_size)
            x[i] = exp_of(x[i] - own_max);
        own_sum = own_sum * exp_of(old_max - own_max) + x.sum();
    }
    const float row_max = block_max(own_max);
    const float row_sum = block_sum(own_sum * exp_of(own_max - row_max));
    const float share = args.smoothing / float(args.classes);
    const float spread = args.smoothing > 0 ? share * block_sum(own_gap) : 0;
    if (thread_index() == 0)
        store_global(args.losses + row, (row_max - labelled) + logf(row_sum) + spread);
    if (!args.logits_grad.data)
        return;

    const float factor = args.grad_scale / row_sum;
    for (int64_t col = first_col; col < args.cols; col += step) {
        chunk x = load_logits(args, col);
        const int classes = elements_at({row, col, args.classes});
        YK_UNROLLED(i, chunk_size) {
            const float target =
                (i < classes ? share : 0) + (label - col == i ? 1 - args.smoothing : 0);
            x[i] = exp_of(x[i] - row_max) * factor - target * args.grad_scale;
        }
        store_chunk(args.logits_grad, {row, col, args.cols}, x);
    }
}

void yk_cuda_cross_entropy(yk_device *device, const yk_cross_entropy_args *args)
{
    if (args->classes > 0)
        launch(device, "cross_entropy", cross_entropy_kernel,
               {args->rows, threads_for_row(args->classes, max_loss_threads), block_reduction_size},
               *args);
}
