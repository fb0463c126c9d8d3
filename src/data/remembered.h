/* How a model's training data was read. The config keeps it under YK_INPUTS_KEY, so that new input
 * is given to the model in the same way. docs/data.md lists its keys. */
#ifndef YK_DATA_REMEMBERED_H
#define YK_DATA_REMEMBERED_H

#include "data/task.h"

/* What a model is to remember of this reading. */
int yk_remember_reading(const yk_reading *reading, json_t **inputs);

/* Adds to the rows' `inputs` what only they show: the positive class, or the longest target. */
int yk_remember_rows(const yk_reading *reading, yoke_dataset *rows);

/* `*inputs` is NULL if the config remembers nothing, or only what another head was trained on. */
int yk_config_inputs(const yoke_config *config, json_t **inputs);

/* NULL or 0 where nothing is remembered. `inputs` may be NULL. */
const char *yk_remembered_text(const json_t *inputs, const char *key);
int32_t yk_remembered_length(const json_t *inputs, const char *key);

/* The code that the option "source_lang" or "target_lang" gives, or else the remembered one, or
 * NULL. */
const char *yk_language_of(const yk_reading *reading, const char *option);

/* `part` is the name of a member of yk_fields. */
const char *yk_remembered_column(const json_t *inputs, const char *part);

/* Whether the file has the columns that the reading's `known` names. */
bool yk_has_known_columns(const yk_reading *reading);

#endif
