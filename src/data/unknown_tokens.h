/* Text that the tokenizer has no tokens for. A model can neither read it nor learn to write it. */
#ifndef YK_DATA_UNKNOWN_TOKENS_H
#define YK_DATA_UNKNOWN_TOKENS_H

#include "data/task.h"

/* Of a file's targets. All zeros is an empty one. */
typedef struct {
    int64_t rows, tokens, affected_rows, unknown_tokens;
    int64_t rows_with_lines;
    yk_location first_location;
    int32_t characters[16]; /* the first few that are lacking */
    size_t character_count;
} yk_unknown_tally;

/* Notes in the example which of a target's tokens are unknown. They have offsets. */
int yk_find_unknown(const yoke_tokenizer *tokenizer, yk_text target, const yk_tokens *tokens,
                    yk_example *example);

void yk_tally_unknown(yk_unknown_tally *tally, const yk_example *example, yk_location location);

/* Fails if training would lose much of the targets, and else warns of any loss. */
int yk_report_unknown_targets(const yk_unknown_tally *tally, const yk_reading *reading,
                              yoke_dataset *rows);

/* Warns if many of the rows' own tokens are unknown, as with a model for another language. */
int yk_remark_on_unknown_inputs(const yk_reading *reading, yoke_dataset *rows);

#endif
