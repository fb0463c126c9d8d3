#include "backend/cuda/state.h"

static void choose_kernels(yk_device *device, yk_kernel_choice choice)
{
    yk_cuda(device)->matmul_choice = choice;
    yk_cuda(device)->plain_attention = choice == YK_PLAINEST;
}

static const yk_backend cuda_backend = {
    .abi = YK_BACKEND_ABI,
    .name = "cuda",
    .links = &yk_cuda_nccl,
    .count_devices = yk_cuda_count_devices,
    .open = yk_cuda_open,
    .close = yk_cuda_close,
    .find_bus_id = yk_cuda_find_bus_id,
    .usage = yk_cuda_usage,
    .peak_flops = yk_cuda_peak_flops,
    .free_memory = yk_cuda_free_memory,
    .alloc = yk_cuda_alloc,
    .release = yk_cuda_release,
    .zero = yk_cuda_zero,
    .upload = yk_cuda_upload,
    .download = yk_cuda_download,
    .synchronize = yk_cuda_synchronize,
    .choose_kernels = choose_kernels,
    .copy = yk_cuda_copy,
    .dequantize = yk_cuda_dequantize,
    .matmul = yk_cuda_matmul,
    .gather = yk_cuda_gather,
    .scatter_add = yk_cuda_scatter_add,
    .mean_pool = yk_cuda_mean_pool,
    .unfold = yk_cuda_unfold,
    .zero_padding = yk_cuda_zero_padding,
    .route = yk_cuda_route,
    .route_backward = yk_cuda_route_backward,
    .grouped_matmul = yk_cuda_grouped_matmul,
    .grouped_gradient = yk_cuda_grouped_gradient,
    .combine = yk_cuda_combine,
    .weigh_slots = yk_cuda_weigh_slots,
    .transpose = yk_cuda_transpose,
    .dropout_add = yk_cuda_dropout_add,
    .add_noise = yk_cuda_add_noise,
    .column_sum = yk_cuda_column_sum,
    .deferred_column_sum = yk_cuda_deferred_column_sum,
    .norm = yk_cuda_norm,
    .norm_backward = yk_cuda_norm_backward,
    .activation = yk_cuda_activation,
    .rotate = yk_cuda_rotate,
    .attention_scratch_size = yk_cuda_attention_scratch_size,
    .attention = yk_cuda_attention,
    .attention_backward = yk_cuda_attention_backward,
    .disentangled_scratch_size = yk_cuda_disentangled_scratch_size,
    .disentangled = yk_cuda_disentangled,
    .disentangled_backward = yk_cuda_disentangled_backward,
    .cross_entropy = yk_cuda_cross_entropy,
    .value_loss = yk_cuda_value_loss,
    .sum = yk_cuda_sum,
    .clamp = yk_cuda_clamp,
    .adamw = yk_cuda_adamw,
    .adamw_8bit = yk_cuda_adamw_8bit,
    .schedule_free = yk_cuda_schedule_free,
    .sgd = yk_cuda_sgd,
    .adafactor = yk_cuda_adafactor,
    .finish_sums = yk_cuda_finish_sums,
    .matmul_add = yk_cuda_matmul_add,
    .add_norm = yk_cuda_add_norm,
    .add_norm_backward = yk_cuda_add_norm_backward,
    .activation_sum = yk_cuda_activation_sum,
};

const yk_backend *yoke_backend_module(void)
{
    return &cuda_backend;
}
