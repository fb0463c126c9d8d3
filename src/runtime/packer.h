/* Lays a pass's rows end to end on the host, and sends them to the device in one transfer. */
#ifndef YK_RUNTIME_PACKER_H
#define YK_RUNTIME_PACKER_H

#include "autograd/batch.h"
#include "backend/device.h"
#include "models/config.h"

/* What some rows add up to, or the most that one pass holds. */
typedef struct {
    int64_t rows, tokens, decoder_tokens, targets;
    int64_t longest, decoder_longest; /* tokens in a row, cached ones included */
} yk_batch_size;

void yk_batch_size_add(yk_batch_size *total, yk_batch_size more);
bool yk_batch_size_fits(yk_batch_size load, yk_batch_size limits);

typedef struct {
    const yoke_config *config;
    yk_batch_size limits;
    const float *class_weights; /* of a classifier's labels in the loss; NULL if all are 1 */
    int32_t *host;
    yk_batch batch; /* points into `host` */
} yk_packer;

/* The bytes that yk_packer_upload() fills. */
size_t yk_packer_size(const yoke_config *config, yk_batch_size limits);

/* The packer starts empty. */
int yk_packer_open(yk_packer *packer, const yoke_config *config, yk_batch_size limits);
void yk_packer_close(yk_packer *packer);

void yk_packer_clear(yk_packer *packer);

typedef struct {
    const int32_t *ids, *types; /* the types may be NULL */
    int32_t count;
    int32_t place; /* in the step */
    bool
        is_shifted; /* the decoder's start comes first, and -100 among the ids stands for padding */

    /* With a KV cache, it holds `cached` earlier tokens of the row, from row `cache_start` on. */
    bool uses_cache;
    int32_t cached, cache_start;
} yk_packed_row;

/* Each returns the number of the row's first token in the pass. The caller keeps within the limits.
 * A decoder's row attends to `source_count` of the input's tokens. */
int32_t yk_packer_add_input(yk_packer *packer, yk_packed_row row);
int32_t yk_packer_add_decoder(yk_packer *packer, yk_packed_row row, int32_t source_start,
                              int32_t source_count);

/* Has the head run at one token. `label` is as many words as yk_label_words() says, or NULL. */
void yk_packer_add_target(yk_packer *packer, int32_t token, const int32_t *label);

/* One for a class; for quantities, the bits of a float for each output. */
static inline int32_t yk_label_words(const yoke_config *config)
{
    return config->loss == YK_CROSS_ENTROPY ? 1 : yoke_config_label_count(config);
}

/* With `for_backward` the indices get their groups. */
yk_batch yk_packer_upload(yk_packer *packer, yk_device *device, void *memory, bool for_backward);

/* A batch with no rows and these limits, for measuring. */
yk_batch yk_empty_batch(yk_batch_size limits);

#endif
