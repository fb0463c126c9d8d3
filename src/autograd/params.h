/* A model's weights, end to end in one buffer: the trained ones in the order of their use, then the
 * frozen ones. Gradients and optimizer state are laid out like the first part, so a block's share
 * of any of them is one range. */
#ifndef YK_AUTOGRAD_PARAMS_H
#define YK_AUTOGRAD_PARAMS_H

#include "backend/device.h"
#include "base/memory.h"

typedef enum {
    YK_LINEAR,            /* [outputs, inputs] */
    YK_LINEAR_TRANSPOSED, /* [inputs, outputs], as GPT-2 stores it */
    YK_TABLE,             /* [entries, width]; may serve as a linear weight too */
    YK_BIAS,              /* [1, width]; or attention's, [buckets, heads] */
    YK_GAIN,              /* [1, width], a norm's weight */
    YK_CONSTANT,          /* [1, width] of any 32-bit values; always frozen */
} yk_param_kind;

typedef struct yk_param yk_param;

/* LoRA: adds scale * up(down(dropout(x))) to a layer's outputs from `first_output` on. */
typedef struct {
    const yk_param *down, *up;
    int64_t first_output;
    float scale, dropout;
} yk_adapter;

/* As many as a parameter may pack of the Hub's layers. */
enum { YK_MAX_PACKED = 3 };

struct yk_param {
    yk_param_kind kind;
    int64_t rows, cols;
    int64_t padded_rows;  /* a table gets rows of zeros, so that its logits fill whole tiles */
    int64_t offset, size; /* in elements; the size includes all padding */
    bool frozen;
    yk_adapter adapters[YK_MAX_PACKED];
    int adapter_count;
    void *values; /* a constant's, on the host; owned */
};

typedef struct {
    YK_LIST(yk_param *) list; /* by offset, once allocated */
    int64_t trained_size, master_size, size;
    yk_device *device;
    yk_dtype dtype; /* of activations and products */
    float *weights; /* the first `master_size`: all but frozen matrices, unless `dtype` is fp32 */
    void *working;  /* all in `dtype`; the same buffer if that is fp32 */
} yk_params;

/* NULL on failure. The result lives as long as `params`. */
yk_param *yk_params_add(yk_params *params, yk_param_kind kind, int64_t rows, int64_t cols);

/* Gives the parameters their offsets and their memory, which is zeroed but for the constants. */
int yk_params_allocate(yk_params *params, yk_device *device, yk_dtype dtype);

/* The bytes that this took. */
size_t yk_params_bytes(const yk_params *params);

/* Call it after writing to `weights`. */
void yk_params_refresh(yk_params *params);

void yk_params_free(yk_params *params);

/* One parameter's part of a buffer that is laid out like the weights. */
static inline yk_matrix yk_param_in(const yk_param *param, void *buffer, yk_dtype dtype)
{
    return yk_matrix_from((yk_matrix){buffer, dtype, param->cols}, 0, param->offset);
}

/* Its most precise copy. */
static inline yk_matrix yk_param_values(const yk_params *params, const yk_param *param)
{
    return param->offset < params->master_size ? yk_param_in(param, params->weights, YK_F32)
                                               : yk_param_in(param, params->working, params->dtype);
}

#endif
