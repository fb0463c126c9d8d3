/* Frozen fp32 matrices on a CPU are kept in the order that its matmul reads: see `is_packed` in
 * backend/kernels.h. They take the same memory as before. */
#ifndef YK_WEIGHTS_PACKED_H
#define YK_WEIGHTS_PACKED_H

#include "weights/tensors.h"

/* Packs those that can be, once the weights are filled. Every rank calls it. */
int yk_pack_frozen_weights(yoke_model *model);

/* `fetch`, but in the order of the rows even if the parameter is packed. */
int yk_fetch_unpacked(const yoke_model *model, yk_weights_fetcher fetch, const yk_param *param,
                      yk_range range, float *out);

/* One element of a packed parameter that this rank holds. */
float yk_packed_element(const yoke_model *model, const yk_param *param, int64_t index);

#endif
