#include "objectives/masks.h"

#include "base/counter_random.h"
#include "objectives/objective.h"

/* Returns the token's label, and may replace `*id`. `bits` are the token's random bits. */
static int32_t draw(const yoke_masking *masking, uint64_t bits, int32_t *id)
{
    if ((double)(bits >> 32) * 0x1p-32 >= masking->probability)
        return YOKE_NO_LABEL;
    int32_t label = *id;
    /* Uniform from 0 to 10. Its whole part alone decides under the usual shares. */
    double tenths = (uint32_t)bits % 10 + (double)(yk_random_fold(bits, 1) >> 32) * 0x1p-32;
    if (tenths < 10 * masking->mask_share)
        *id = masking->mask_id;
    else if (tenths < 10 * masking->mask_share + 10 * masking->random_share)
        *id = (int32_t)(yk_random_fold(bits, 0) % (uint64_t)masking->vocab_size);
    return label;
}

bool yk_row_needs_masks(const yoke_config *config, yk_row row)
{
    return !row.labels && !row.wants_all && yk_objective_of(config)->draws_masks;
}

yk_row yk_mask_row(const yk_masking *masking, yk_row row, double probability, uint64_t key,
                   int32_t *scratch)
{
    const yoke_masking usual = {.probability = probability,
                                .mask_share = 0.8,
                                .random_share = 0.1,
                                .mask_id = masking->mask_id,
                                .vocab_size = masking->vocab_size};
    int32_t *ids = scratch, *labels = scratch + row.length;
    for (int32_t i = 0; i < row.length; i++) {
        ids[i] = row.ids[i];
        bool is_special = ids[i] < masking->vocab_size && masking->is_special[ids[i]];
        labels[i] =
            is_special ? YOKE_NO_LABEL : draw(&usual, yk_random_fold(key, (uint64_t)i), &ids[i]);
    }
    row.ids = ids;
    row.labels = labels;
    row.label_count = row.length;
    return row;
}

static bool is_share(double value)
{
    return value >= 0 && value <= 1;
}

int yoke_draw_masks(const yoke_masking *masking, uint64_t seed, int32_t *ids,
                    const bool *is_special, size_t count, int32_t *labels)
{
    if (!is_share(masking->probability))
        return yk_fail(YOKE_EINVALID, "mlm_probability is %g; it must be from 0 to 1",
                       masking->probability);
    if (!is_share(masking->mask_share) || !is_share(masking->random_share) ||
        !is_share(masking->mask_share + masking->random_share))
        return yk_fail(YOKE_EINVALID,
                       "the shares of masked and of random tokens are %g and %g; each, and their "
                       "sum, must be from 0 to 1",
                       masking->mask_share, masking->random_share);
    if (masking->mask_id < 0 || masking->vocab_size < 1)
        return yk_fail(YOKE_EINVALID, "masks need a tokenizer's mask id and its vocabulary's size");
    uint64_t key = yk_random_fold(seed, YK_RANDOM_MASKS);
    for (size_t i = 0; i < count; i++)
        labels[i] = is_special && is_special[i] ? YOKE_NO_LABEL
                                                : draw(masking, yk_random_fold(key, i), &ids[i]);
    return YOKE_OK;
}
