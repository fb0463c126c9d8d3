/* The losses of regression and of multi-label classification. A warp takes a row. */
#include "backend/cuda/chunk.cuh"
#include "backend/cuda/reduce.cuh"

static __global__ void value_loss_kernel(yk_value_loss_args args)
{
    const int64_t row = blockIdx.x;
    const float factor = args.grad_scale / float(args.classes);
    float sum = 0;
    for (int64_t col = int64_t(thread_index()) * chunk_size; col < args.cols;
         col += int64_t(warp_size) * chunk_size) {
        const chunk_place at = {row, col, args.classes};
        const chunk targets = load_chunk(as_matrix(args.targets, args.classes), at);
        chunk x = load_chunk(args.logits, at);
        YK_UNROLLED(i, chunk_size) {
            const float odds = expf(-fabsf(x[i])), error = x[i] - targets[i];
            const float loss =
                args.logistic ? fmaxf(x[i], 0) - x[i] * targets[i] + log1pf(odds) : error * error;
            const float slope =
                args.logistic ? (x[i] >= 0 ? 1 : odds) / (1 + odds) - targets[i] : 2 * error;
            sum += i < elements_at(at) ? loss : 0;
            x[i] = i < elements_at(at) ? slope * factor : 0;
        }
        if (args.logits_grad.data)
            store_chunk(args.logits_grad, chunk_place{row, col, args.cols}, x);
    }
    sum = lanes_sum<warp_size>(sum);
    if (thread_index() == 0)
        store_global(args.losses + row, sum / float(args.classes));
}

void yk_cuda_value_loss(yk_device *device, const yk_value_loss_args *args)
{
    if (args->classes > 0)
        launch(device, "value_loss", value_loss_kernel, {args->rows, warp_size}, *args);
}
