#include "optim/moments.h"

#include <math.h>

#include "base/memory.h"

/* More than decoding loses of the largest ratio, and less than the step between two scales. */
#define DECODING_LOSS 0x1p-19F

void yk_decode_moments(const yk_moment_block *blocks, int64_t count, float *means, float *variances)
{
    for (int64_t i = 0; i < count; i++) {
        const yk_moment_block *block = &blocks[i / YK_UPDATE_BLOCK];
        const uint32_t code = block->codes[i % YK_UPDATE_BLOCK];
        const float root = yk_root_of(code, block->root_scale);
        means[i] = root > 0 ? yk_ratio_of(code, block->ratio_scale) * root : 0;
        variances[i] = root * root;
    }
}

static float largest_of(const float values[YK_UPDATE_BLOCK])
{
    float largest = 0;
    for (int i = 0; i < YK_UPDATE_BLOCK; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    return largest;
}

static void encode_block(yk_moment_block *block, int64_t count, const float *means,
                         const float *variances)
{
    float roots[YK_UPDATE_BLOCK] = {0}, ratios[YK_UPDATE_BLOCK];
    for (int64_t i = 0; i < count; i++)
        roots[i] = sqrtf(variances[i]);
    *block = (yk_moment_block){.root_scale = yk_root_scale_for(largest_of(roots))};
    if (block->root_scale == 0)
        return;
    const float per_root = yk_inverse_scale(block->root_scale);
    for (int i = 0; i < YK_UPDATE_BLOCK; i++) {
        roots[i] = fmaxf(roots[i] * per_root, YK_LEAST_ROOT);
        ratios[i] = i < count ? means[i] * per_root / roots[i] : 0;
    }
    block->ratio_scale = yk_ratio_scale_for(largest_of(ratios) * (1 + DECODING_LOSS));
    const float per_ratio = yk_inverse_scale(block->ratio_scale);
    for (int i = 0; i < YK_UPDATE_BLOCK; i++)
        block->codes[i] = (uint16_t)yk_moment_code(roots[i], ratios[i] * per_ratio, YK_NO_DITHER);
}

void yk_encode_moments(yk_moment_block *blocks, int64_t count, const float *means,
                       const float *variances)
{
    for (int64_t first = 0; first < count; first += YK_UPDATE_BLOCK)
        encode_block(&blocks[first / YK_UPDATE_BLOCK], YK_MIN(count - first, YK_UPDATE_BLOCK),
                     means + first, variances + first);
}
