#include "backend/cuda/attention/family.cuh"
#include "backend/cuda/attention/tensor_math.cuh"

template <int width, making goal, bool disentangled>
using ampere_f16 = tensor_math<generation::ampere, YK_F16, width, goal, disentangled>;

attention_kernels ampere_f16_attention(int head_dim, bool disentangled)
{
    return disentangled
               ? kernels_for<ampere_f16, true, disentangled_width>(head_dim)
               : kernels_for<ampere_f16, false, 32, 64, 128, 256, YK_MAX_HEAD_DIM>(head_dim);
}
