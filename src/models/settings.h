/* Typed values from a config.json, which may leave out any that holds its default. The reader keeps
 * its first error and then gives defaults, so a family reads its settings without checks. */
#ifndef YK_MODELS_SETTINGS_H
#define YK_MODELS_SETTINGS_H

#include "backend/kernels.h"
#include "base/json.h"
#include "models/head_kinds.h"

/* A key of a config that `transformers` also reads under a name common to all families. */
typedef struct {
    const char *alias, *key;
} yk_key_alias;

typedef struct {
    json_t *json;
    const char *path;
    yk_head head;
    const void *variant;         /* the family's */
    const yk_key_alias *aliases; /* the family's; every reader below applies them */
    int status;
} yk_settings;

/* Sets "PATH: " and the message, unless there is an error already. */
void yk_settings_fail(yk_settings *settings, int code, const char *format, ...) YK_PRINTF(3, 4);

/* `alias` if the config has it, since `transformers` applies it last; otherwise `key`. */
const char *yk_setting_key(const yk_settings *settings, const char *key, const char *alias);

/* A positive count. */
int32_t yk_setting_size(yk_settings *settings, const char *key, int32_t fallback);

/* From 0 to `most`. */
float yk_setting_number(yk_settings *settings, const char *key, double fallback, double most);
float yk_setting_positive(yk_settings *settings, const char *key, double fallback);
float yk_setting_dropout(yk_settings *settings, const char *key, double fallback);

/* A token id, or -1 if the value is null or negative. Of a list, the first. */
int32_t yk_setting_id(yk_settings *settings, const char *key, int32_t fallback);

const char *yk_setting_text(yk_settings *settings, const char *key, const char *fallback);

/* Refuses a flag that is true, since yoke does not have its math. */
void yk_setting_refuse(yk_settings *settings, const char *key);

/* The width of a head, where `heads` of them share `width` unless `key` gives another. */
int32_t yk_setting_head_dim(yk_settings *settings, const char *key, int32_t width, int32_t heads);

bool yk_setting_flag(yk_settings *settings, const char *key, bool fallback);
yk_activation yk_setting_activation(yk_settings *settings, const char *key, const char *fallback);

#endif
