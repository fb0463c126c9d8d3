#include "optim/bnb_moments.h"

#include "base/memory.h"

#define WRAPPER "__bnb_optimizer_quant_state__"

enum { CODES = 256 };

typedef struct {
    const yk_stored_tensor *codes, *values, *factors;
    int64_t block; /* the weights to a factor; 0 if the tensors do not make a moment */
} stored_moment;

int yk_unwrap_bnb_state(json_t *state)
{
    json_auto_t *wrapped = json_incref(json_object_get(state, WRAPPER));
    if (!json_is_object(wrapped))
        return YOKE_OK;
    json_object_del(state, WRAPPER);
    return json_object_update(state, wrapped) ? yk_fail(YOKE_ENOMEM, "out of memory") : YOKE_OK;
}

static const yk_stored_tensor *tensor_in(const yk_torch_state *saved, const json_t *state,
                                         const char *name, int number)
{
    char key[32];
    snprintf(key, sizeof key, "%s%d", name, number);
    return yk_torch_state_tensor(saved, json_object_get(state, key));
}

static stored_moment moment_in(const yk_torch_state *saved, const json_t *state, int number)
{
    static const int64_t blocks[] = {256, 2048}; /* earlier releases had the second */
    stored_moment moment = {.codes = tensor_in(saved, state, "state", number),
                            .values = tensor_in(saved, state, "qmap", number),
                            .factors = tensor_in(saved, state, "absmax", number)};
    if (!moment.codes || !moment.values || !moment.factors ||
        strcmp(moment.codes->type, "U8") != 0 ||
        yk_tensor_info_count(&moment.values->info) != CODES)
        return moment;
    const int64_t count = yk_tensor_info_count(&moment.codes->info);
    for (size_t i = 0; i < YK_COUNT(blocks); i++)
        if (yk_ceil_div(count, blocks[i]) == yk_tensor_info_count(&moment.factors->info))
            moment.block = blocks[i];
    return moment;
}

bool yk_has_bnb_8bit_moments(const yk_torch_state *saved, const json_t *state)
{
    return moment_in(saved, state, 1).block && moment_in(saved, state, 2).block;
}

static int decode(const yk_weight_file *file, stored_moment moment, int64_t first, int64_t count,
                  float *out)
{
    const int64_t first_block = first / moment.block;
    const int64_t blocks = yk_ceil_div(first + count, moment.block) - first_block;
    float values[CODES];
    YK_AUTO_FREE float *factors = yk_alloc((size_t)blocks, sizeof *factors);
    YK_AUTO_FREE uint8_t *codes = yk_alloc((size_t)count, sizeof *codes);
    if (!factors || !codes)
        return YOKE_ENOMEM;
    YK_TRY(yk_weight_file_read(file, moment.values, 0, CODES, 1, values));
    YK_TRY(yk_weight_file_read(file, moment.factors, first_block, blocks, 1, factors));
    YK_TRY(yk_weight_file_read_u8(file, moment.codes, first, count, codes));
    for (int64_t i = 0; i < count; i++)
        out[i] = values[codes[i]] * factors[(first + i) / moment.block - first_block];
    return YOKE_OK;
}

int yk_read_bnb_8bit_moments(const yk_torch_state *saved, const json_t *state, int64_t first,
                             int64_t count, float *means, float *variances)
{
    const stored_moment mean = moment_in(saved, state, 1), variance = moment_in(saved, state, 2);
    if (!mean.block || !variance.block)
        return yk_fail(YOKE_EINVALID, "%s has no 8-bit moments", saved->file.path);
    YK_TRY(decode(&saved->file, mean, first, count, means));
    YK_TRY(decode(&saved->file, variance, first, count, variances));
    /* A second moment may have been rounded to zero beside a first that was not, which would blow
     * the next step up. This makes it a step of the usual size. */
    for (int64_t i = 0; i < count; i++)
        if (variances[i] == 0)
            variances[i] = means[i] * means[i];
    return YOKE_OK;
}
