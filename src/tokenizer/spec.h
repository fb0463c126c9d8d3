/* For writing stages in the shape of tokenizer.json. Each new stage is NULL without memory. */
#ifndef YK_TOKENIZER_SPEC_H
#define YK_TOKENIZER_SPEC_H

#include "tokenizer/files.h"
#include "tokenizer/stage.h"

/* Takes over the four stages. */
int yk_put_stages(yk_tokenizer_files *files, json_t *normalizer, json_t *pre_tokenizer,
                  json_t *model, json_t *decoder);

/* A member of the spec's model, such as "vocab". It is borrowed. */
json_t *yk_of_model(const yk_tokenizer_files *files, const char *key);

/* As yk_read_flag(), from tokenizer_config.json. */
int yk_read_setting(const yk_tokenizer_files *files, const char *key, bool *value);

/* A stage that has no settings. */
json_t *yk_plain_stage(const char *type);
json_t *yk_metaspace_stage(const char *scheme, bool splits);

/* `kind` is "String" or "Regex". */
json_t *yk_replace_stage(const char *kind, const char *pattern, const char *content);
json_t *yk_split_stage(const char *kind, const char *pattern, const char *behavior);

/* A Sequence that takes over two pre-tokenizers. */
json_t *yk_split_in_turn(json_t *first, json_t *second);

/* The Precompiled stage of a normalizer, or JSON's null. */
json_t *yk_precompiled_in(json_t *normalizer);

#endif
