/* Byte-pair encoding: join neighbours, always the pair of lowest rank first, then the leftmost. */
#ifndef YK_TOKENIZER_MERGES_H
#define YK_TOKENIZER_MERGES_H

#include "tokenizer/map.h"
#include "tokenizer/stage.h"

/* All zeros has no merges. */
typedef struct {
    yk_map ranks;    /* left and right id to rank */
    yk_ids products; /* rank to the id that it makes */

    /* Few merges join a visible space to what is before it, so a line can be cut at most of its
     * spaces with the same result. The model fills both. */
    bool cuts_at_spaces;
    bool joins_space[256]; /* by the last byte before the space */
} yk_merges;

/* Gives the merge the next rank. */
int yk_merges_add(yk_merges *self, int32_t left, int32_t right, int32_t product);
void yk_merges_release(yk_merges *self);

/* Joins the tokens of `out`, in place. */
int yk_merges_apply(const yk_merges *self, yk_word_tokens *out);

/* As a model's `next_cut`. */
size_t yk_merges_next_cut(const yk_merges *self, yk_text word, size_t start);

bool yk_starts_with_visible_space(yk_text text);

#endif
