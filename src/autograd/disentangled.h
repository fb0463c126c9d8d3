/* DeBERTa's disentangled attention, and the relative embeddings that it reads. A block says:
 *
 *     r = yk_relative_embeddings(t, table, positions, tokens);
 *     r = yk_linear(t, yk_apply_dropout(t, r, rate), qkv_layer);
 *     h = yk_disentangled_attention(t, qkv, tokens, heads, positions, (yk_position_terms){r, r,
 * n});
 *
 * The work follows the distances that the micro-batch has, and not the size of the table. */
#ifndef YK_AUTOGRAD_DISENTANGLED_H
#define YK_AUTOGRAD_DISENTANGLED_H

#include "autograd/ops.h"
#include "backend/disentangled_kernels.h"

/* Which row of the table of relative embeddings each distance between two tokens has. */
typedef struct {
    /* Rows for each direction, of which half are for one distance each and half are for
     * logarithmically wider ranges: even, at least 4, and below 2 * (reach - 1). Or 0, if every
     * distance has a row of its own. */
    int32_t buckets;
    int32_t reach;         /* greater distances count as this one */
    const yk_param *index; /* a constant that yk_relative_index() filled */
} yk_relative_positions;

int64_t yk_relative_table_rows(yk_relative_positions positions);

/* How many words that constant has, and their values. Neither reads `positions.index`. */
int64_t yk_relative_index_size(yk_relative_positions positions);
void yk_relative_index(int32_t *words, yk_relative_positions positions);

/* The run of the table's rows that the micro-batch's distances have, in fp32. A row's dropout
 * follows its place in the table, so it is the same in every micro-batch of a step. */
yk_tensor *yk_relative_embeddings(yk_tape *t, const yk_param *table,
                                  yk_relative_positions positions, const yk_sequences *tokens);

/* Projections of those rows, which nothing else may use. They may be one tensor. */
typedef struct {
    yk_tensor *queries; /* in its first columns; NULL if there is no position-to-content term */
    yk_tensor *keys;    /* NULL if there is no content-to-position term */
    int64_t first_key_col;
} yk_position_terms;

/* yk_attention() with those terms in its scores. Of `heads` it takes the number, the width, which
 * is at most YK_MAX_DISENTANGLED_HEAD_DIM, the scale and the dropout. `positions` is unused without
 * terms. A token of padding gets the mean of all its row's values. */
yk_tensor *yk_disentangled_attention(yk_tape *t, yk_tensor *qkv, const yk_sequences *tokens,
                                     yk_attention_shape heads, yk_relative_positions positions,
                                     yk_position_terms terms);

#endif
