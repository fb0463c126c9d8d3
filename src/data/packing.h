/* What a row means to each head: where its targets are, and how it goes into a pass. */
#ifndef YK_DATA_PACKING_H
#define YK_DATA_PACKING_H

#include "data/dataset.h"
#include "runtime/packer.h"

int yk_check_ids(const int32_t *ids, size_t count, const yoke_config *config);

/* Whether the model can take the row's input, and under `head` its labels too. The messages do not
 * say which row it is. */
int yk_check_input(yk_row row, const yoke_config *config);
int yk_check_row(yk_row row, const yoke_config *config, yk_head head);

/* What a pass computes for the row: nothing if it has no label, unless it `predicts`. Then labels
 * only mark the tokens to predict at, and without them all are meant. */
yk_batch_size yk_row_size(const yoke_config *config, yk_row row, bool predicts);

/* Its tokens, on both sides of a seq2seq model. */
int64_t yk_row_tokens(const yoke_config *config, yk_row row);

/* Only for a row whose load has targets. */
void yk_pack_row(yk_packer *packer, yk_row row, int32_t place, bool predicts);

#endif
