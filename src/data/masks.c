/* The masks of masked language modelling. */
#include "base/counter_random.h"
#include "data/dataset.h"
#include "tokenizer/tokenizer.h"

int yoke_dataset_set_masking(yoke_dataset *dataset, const yoke_tokenizer *tokenizer)
{
    yk_masking masking = {.mask_id = yoke_tokenizer_special_id(tokenizer, "mask"),
                          .vocab_size = yoke_tokenizer_size(tokenizer)};
    if (masking.mask_id < 0)
        return yk_fail(YOKE_EINVALID, "mlm needs a mask token, and the tokenizer has none; set "
                                      "\"mask_token\" in its tokenizer_config.json");
    if (!(masking.is_special = yk_alloc(masking.vocab_size, sizeof(bool))))
        return YOKE_ENOMEM;
    for (int32_t id = 0; id < masking.vocab_size; id++)
        masking.is_special[id] = yk_tokenizer_is_special(tokenizer, id);
    free(dataset->masking.is_special);
    dataset->masking = masking;
    return YOKE_OK;
}

yk_row yk_mask_row(const yk_masking *masking, yk_row row, double chance, uint64_t key,
                   int32_t *scratch)
{
    int32_t *ids = scratch, *labels = scratch + row.length;
    for (int32_t i = 0; i < row.length; i++) {
        int32_t id = ids[i] = row.ids[i];
        uint64_t bits = yk_random_fold(key, (uint64_t)i);
        bool is_special = id < masking->vocab_size && masking->is_special[id];
        labels[i] = !is_special && (double)(bits >> 32) * 0x1p-32 < chance ? id : YOKE_NO_LABEL;
        uint32_t tenth = (uint32_t)bits % 10;
        if (labels[i] != YOKE_NO_LABEL && tenth < 9)
            ids[i] = tenth < 8 ? masking->mask_id
                               : (int32_t)(yk_random_fold(bits, 0) % (uint64_t)masking->vocab_size);
    }
    row.ids = ids;
    row.labels = labels;
    row.label_count = row.length;
    return row;
}
