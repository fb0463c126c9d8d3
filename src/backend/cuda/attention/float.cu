#include "backend/cuda/attention/family.cuh"
#include "backend/cuda/attention/float_math.cuh"

attention_kernels float_attention(int head_dim)
{
    return kernels_for<float_math, 64, 128, 256, YK_MAX_HEAD_DIM>(head_dim);
}
