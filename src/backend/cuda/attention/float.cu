#include "backend/cuda/attention/family.cuh"
#include "backend/cuda/attention/float_math.cuh"

attention_kernels float_attention(int head_dim, bool disentangled)
{
    return disentangled ? kernels_for<float_math, true, 64, YK_MAX_DISENTANGLED_HEAD_DIM>(head_dim)
                        : kernels_for<float_math, false, 64, 128, 256, YK_MAX_HEAD_DIM>(head_dim);
}
