/* AdamW's two moments in 8 bits each. CUDA files include this too.
 *
 * A weight keeps `root`, the square root of its second moment, and `ratio`, its first moment over
 * that root. The ratio is about the size of the weight's step, so linear codes serve it, and no
 * rounding of the root can blow a step up. The roots of one block may be far apart, so their codes
 * are small floats: 16 to each of the 16 octaves below the largest.
 *
 * A step moves a second moment by far less than one code, so rounding to the nearest would freeze
 * it. Rounding is dithered instead: a value goes up in that share of the steps which keeps its
 * mean.
 *
 * Checkpoints hold these bytes, so a change here needs a new YK_MOMENT_FORMAT. */
#ifndef YK_BACKEND_MOMENT_BLOCK_H
#define YK_BACKEND_MOMENT_BLOCK_H

#include <string.h>

#include "base/counter_random.h"

enum { YK_MOMENT_FORMAT = 1 };

/* The weights that share their scales. Parameters and shards begin at multiples of it. */
enum { YK_UPDATE_BLOCK = 128 };

/* All zeros are moments of zero. */
typedef struct {
    float root_scale;                /* the largest root */
    float ratio_scale;               /* the ratio that one code stands for */
    uint16_t codes[YK_UPDATE_BLOCK]; /* the ratio's in the upper byte, the root's in the lower */
} yk_moment_block;

enum {
    /* A root's code, plus the bias and shifted, is the bits of a float. Code 255 gives 1. */
    YK_ROOT_SHIFT = 19,
    YK_ROOT_BIAS = (127 << 4) - 255,

    YK_RATIO_BIAS = 128,
    YK_LARGEST_RATIO_CODE = 127, /* either way from the bias */

    /* The last bits of a ratio_scale are zero, so that it can be found again from fp32 moments. */
    YK_RATIO_SCALE_SPARE_BITS = 0xFF,

    /* A dither has as many bits as the root's shift drops. This one rounds to the nearest. */
    YK_NO_DITHER = 1 << (YK_ROOT_SHIFT - 1),
};

/* What code 0 gives. A root below this share of the largest is raised to it, which can only shorten
 * its weight's steps. */
#define YK_LEAST_ROOT 0x1.1p-16f

/* A smaller scale becomes 0. */
#define YK_LEAST_SCALE 0x1p-60f

/* The dither of a block's i-th weight; a macro, so that it serves SIMD vectors as well. It keeps
 * clear of both ends of its range, so that a value within fp32's noise of a code stays on it. */
#define YK_DITHER(phase, i) ((((phase) + (i) * 0xC13FA9A9U) >> 20 << 7) + 64)

/* The phase of an update with that number. Multiples of the golden ratio cover the range more
 * evenly than random numbers do, so the rounding errors of successive steps mostly cancel. */
YK_ANYWHERE uint32_t yk_dither_phase(int64_t update)
{
    return (uint32_t)update * 0x9E3779B9U;
}

YK_ANYWHERE uint32_t yk_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

YK_ANYWHERE float yk_float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

YK_ANYWHERE float yk_root_of(uint32_t code, float root_scale)
{
    return yk_float_of_bits(((code & 0xFF) + YK_ROOT_BIAS) << YK_ROOT_SHIFT) * root_scale;
}

YK_ANYWHERE float yk_ratio_of(uint32_t code, float ratio_scale)
{
    return (float)((int32_t)(code >> 8) - YK_RATIO_BIAS) * ratio_scale;
}

YK_ANYWHERE float yk_root_scale_for(float largest_root)
{
    return largest_root < YK_LEAST_SCALE ? 0 : largest_root;
}

/* It is rounded down, so that the largest ratio gets the largest code. */
YK_ANYWHERE float yk_ratio_scale_for(float largest_ratio)
{
    const float scale = largest_ratio / YK_LARGEST_RATIO_CODE;
    const uint32_t kept = ~(uint32_t)YK_RATIO_SCALE_SPARE_BITS;
    return scale < YK_LEAST_SCALE ? 0 : yk_float_of_bits(yk_bits_of_float(scale) & kept);
}

/* What takes a value to the units of its scale. */
YK_ANYWHERE float yk_inverse_scale(float scale)
{
    return scale > 0 ? 1 / scale : 0;
}

/* Both in the units of their scales, and the root at least YK_LEAST_ROOT. */
YK_ANYWHERE uint32_t yk_moment_code(float root, float ratio, uint32_t dither)
{
    const float most = YK_LARGEST_RATIO_CODE;
    const float held = ratio < most ? (ratio > -most ? ratio : -most) : most;
    const float offset = YK_RATIO_BIAS + (float)dither * (1.0f / (1 << YK_ROOT_SHIFT));
    const uint32_t root_code = ((yk_bits_of_float(root) + dither) >> YK_ROOT_SHIFT) - YK_ROOT_BIAS;
    return (uint32_t)(int32_t)(held + offset) << 8 | (root_code & 0xFF);
}

#endif
