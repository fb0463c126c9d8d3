/* AdamW's moments as bitsandbytes saves them. One of its 8-bit moments is a code for each weight
 * (state1, state2), the 256 values of the codes (qmap1, qmap2), and a factor for each block of
 * weights (absmax1, absmax2). `state` is one parameter's, in `saved`. */
#ifndef YK_OPTIM_BNB_MOMENTS_H
#define YK_OPTIM_BNB_MOMENTS_H

#include "hub/torch_state.h"

/* Later releases keep a parameter's tensors in a dict within its state. This moves them up. */
int yk_unwrap_bnb_state(json_t *state);

/* Whether it has all that for both moments, in sizes that agree. */
bool yk_has_bnb_8bit_moments(const yk_torch_state *saved, const json_t *state);

/* Decodes those of `count` weights, from weight `first` on. */
int yk_read_bnb_8bit_moments(const yk_torch_state *saved, const json_t *state, int64_t first,
                             int64_t count, float *means, float *variances);

#endif
