#include "backend/cuda/attention/family.cuh"
#include "backend/cuda/attention/tensor_math.cuh"

template <int width, making goal, bool disentangled>
using ampere_bf16 = tensor_math<generation::ampere, YK_BF16, width, goal, disentangled>;

attention_kernels ampere_bf16_attention(int head_dim, bool disentangled)
{
    return disentangled
               ? kernels_for<ampere_bf16, true, disentangled_width>(head_dim)
               : kernels_for<ampere_bf16, false, 32, 64, 128, 256, YK_MAX_HEAD_DIM>(head_dim);
}
