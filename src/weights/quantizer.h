/* Rounds a matrix to 4 or 8 bits on the host, as bitsandbytes does. See base/quantized.h. */
#ifndef YK_WEIGHTS_QUANTIZER_H
#define YK_WEIGHTS_QUANTIZER_H

#include <stdbool.h>

#include "base/quantized.h"

/* Points `*values` at `count` of the matrix's elements, from `first` on. They may lie in `buffer`,
 * which has room for them. */
typedef int (*yk_element_source)(void *user, int64_t first, int64_t count, float *buffer,
                                 const float **values);

/* Fills all of the tensor's arrays, a few MiB of elements at a time. An unquantized tensor only
 * gets its dtype. 4 bits are NF4 unless `is_fp4`. `name` is for messages. */
int yk_quantize(const yk_quantized_tensor *tensor, bool is_fp4, const char *name,
                yk_element_source source, void *user);

/* All of a tensor's values, as [cols, rows] if `transposes`. */
void yk_dequantize_all(const yk_quantized_tensor *tensor, bool transposes, float *out);

/* The scale of a row of YK_INT8 whose largest magnitude is `absmax`. */
static inline float yk_int8_scale(float absmax)
{
    return absmax * (1.0f / 127);
}

#endif
