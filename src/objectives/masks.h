/* The masks of masked language modelling. */
#ifndef YK_OBJECTIVES_MASKS_H
#define YK_OBJECTIVES_MASKS_H

#include "objectives/rows.h"

/* What masking takes from a tokenizer. */
typedef struct {
    int32_t mask_id, vocab_size;
    bool *is_special; /* by id; NULL if there is no masking */
} yk_masking;

/* Whether the row gets its labels from yk_mask_row(). */
bool yk_row_needs_masks(const yoke_config *config, yk_row row);

/* The row with masks drawn from `key`, and labels at those. `scratch` has room for twice its
 * length. Of the chosen tokens, 80% become the mask, 10% a random token, and 10% stay. */
yk_row yk_mask_row(const yk_masking *masking, yk_row row, double probability, uint64_t key,
                   int32_t *scratch);

#endif
