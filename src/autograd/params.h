/* A model's parameters: their shapes, which sections read them, and where their values lie. A
 * section is the embedding, a block or the head. */
#ifndef YK_AUTOGRAD_PARAMS_H
#define YK_AUTOGRAD_PARAMS_H

#include "backend/device.h"
#include "base/memory.h"

typedef enum {
    YK_LINEAR,            /* [outputs, inputs] */
    YK_LINEAR_TRANSPOSED, /* [inputs, outputs], as GPT-2 stores it */
    YK_TABLE,             /* [entries, width]; may serve as a linear weight too */
    YK_BIAS,              /* [1, width]; or attention's, [distances, heads] */
    YK_GAIN,              /* [1, width], a norm's weight */
    YK_COEFFICIENTS,      /* a few for each column or head, as a depthwise convolution has */
    YK_CONSTANT,          /* any 32-bit values; always frozen */
} yk_param_kind;

typedef struct yk_param yk_param;

/* LoRA: adds scale * up(down(dropout(x))) to a layer's outputs from `first_output` on. */
typedef struct {
    const yk_param *down, *up;
    int64_t first_output;
    float scale, dropout;
} yk_adapter;

/* A parameter's size is a multiple of this, so that its 16-bit copy is aligned too. */
enum { YK_ALIGNED_ELEMENTS = YK_DEVICE_ALIGNMENT / 2 };

struct yk_param {
    yk_param_kind kind;
    int64_t rows, cols;
    int64_t padded_rows; /* a table gets rows of zeros, so that its logits fill whole tiles */
    int64_t size;        /* in elements, with all padding; in 32-bit words if it is quantized */
    size_t index;        /* in the list of parameters */
    bool frozen;
    float gain_offset; /* a norm adds it to this weight: Gemma's multiply by 1 + w */
    yk_adapter adapters[YK_MAX_PACKED];
    int adapter_count;
    void *values; /* a constant's, on the host; owned */

    /* A frozen matrix may be compressed: see yk_param_quantize() and yk_param_narrow(). */
    yk_quantized_shape parts[YK_MAX_PACKED];
    int part_count;        /* 0 unless it is quantized */
    yk_dtype narrow_dtype; /* YK_F32 unless it is narrow */
    bool is_packed;        /* for the device's matmul: see yk_quantized_matrix */

    /* Who reads it, as a trace of the model found. The first section is -1 if none does. */
    int first_section, last_section;
    bool in_blocks, read_as_master, read_as_working;
    bool only_in_head;    /* the hidden states do not depend on it */
    bool only_in_block;   /* the block of its first section */
    bool only_in_encoder; /* one that a decoder follows */

    /* Where ops find it. Whoever lays out the memory sets these. The master copy is the most
     * precise one, and the working copy has the dtype of matmuls; they may be the same. */
    size_t master_at, working_at; /* bytes into the params' `memory` */
    int64_t grad_at;              /* floats into a gradient buffer, unless it is frozen */
};

typedef struct {
    YK_LIST(yk_param *) list;
    yk_device *device;
    yk_dtype dtype; /* of activations and matmuls */
    size_t bytes;   /* of `memory`, as whoever lays it out says */
    char *memory;
} yk_params;

/* NULL on failure. The result lives as long as `params`. */
yk_param *yk_params_add(yk_params *params, yk_param_kind kind, int64_t rows, int64_t cols);

/* Stores a frozen linear weight as quantized tensors, one for each Hub layer that it packs. They
 * lie one after another, and whatever moves the parameter takes them for fp32 words. */
void yk_param_quantize(yk_param *param, const yk_quantized_shape *parts, int count);

/* The bytes before one of those parts. */
size_t yk_part_offset(const yk_param *param, int part);

/* Keeps a frozen matrix in a 16-bit dtype, in a run whose matmuls are fp32. */
void yk_param_narrow(yk_param *param, yk_dtype dtype);

/* Takes `bytes` of zeroed device memory. */
int yk_params_allocate(yk_params *params);

void yk_params_free(yk_params *params);

/* Whether it is small and no operand of matmuls, and so is always fp32 and never sharded. */
static inline bool yk_is_vector(const yk_param *param)
{
    return param->kind == YK_BIAS || param->kind == YK_GAIN || param->kind == YK_COEFFICIENTS ||
           param->kind == YK_CONSTANT;
}

/* Trainer spares only biases and norms from weight decay. */
static inline bool yk_decays(const yk_param *param)
{
    return !yk_is_vector(param) || param->kind == YK_COEFFICIENTS;
}

/* Whether it is quantized or narrow. Ops then read it as it is, and it has no working copy. */
static inline bool yk_is_compressed(const yk_param *param)
{
    return param->part_count > 0 || param->narrow_dtype != YK_F32;
}

/* Frozen matrices have no fp32 copy. */
static inline yk_dtype yk_master_dtype(const yk_params *params, const yk_param *param)
{
    if (yk_is_compressed(param))
        return param->narrow_dtype;
    return param->frozen && !yk_is_vector(param) ? params->dtype : YK_F32;
}

#endif
