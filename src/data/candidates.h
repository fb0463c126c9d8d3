/* The columns that could play each part. The task and its fields are both chosen among these. */
#ifndef YK_DATA_CANDIDATES_H
#define YK_DATA_CANDIDATES_H

#include "data/task.h"

enum { YK_MOST_CANDIDATES = 8 };

typedef struct {
    const char *names[YK_MOST_CANDIDATES];
    size_t count;
} yk_candidates;

/* The name of the file's column among those between bars, or NULL. */
const char *yk_find_column(const yk_reading *reading, const char *names);

/* Each leaves out the columns that an option, or one of the reading's fields, has taken. */
yk_candidates yk_text_candidates(const yk_reading *reading);
yk_candidates yk_tag_candidates(const yk_reading *reading);
yk_candidates yk_message_candidates(const yk_reading *reading);
yk_candidates yk_prompt_candidates(const yk_reading *reading);
yk_candidates yk_answer_candidates(const yk_reading *reading);

/* Prose that the fields leave out, and that does not repeat their text. */
yk_candidates yk_unused_texts(const yk_reading *reading);

/* Those that are named as labels are, and the ones that only hold such values. */
yk_candidates yk_named_label_candidates(const yk_reading *reading);
yk_candidates yk_label_candidates(const yk_reading *reading);

/* Whether the records are token ids already. */
bool yk_holds_ids(const yk_reading *reading);

/* Whether an option names a column to learn from. */
bool yk_options_name_columns(const yoke_options *options);

#endif
