/* Turns AdamW's moments from fp32 into 8 bits and back, on the host. */
#ifndef YK_OPTIM_MOMENTS_H
#define YK_OPTIM_MOMENTS_H

#include "backend/moment_block.h"

/* Of `count` weights, which begin a block. */
void yk_decode_moments(const yk_moment_block *blocks, int64_t count, float *means,
                       float *variances);

/* Rounds to the nearest, so that what was decoded gets the same codes again. */
void yk_encode_moments(yk_moment_block *blocks, int64_t count, const float *means,
                       const float *variances);

#endif
