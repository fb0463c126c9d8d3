/* The configs of other libraries, which stand for options of yoke's. */
#ifndef YK_OPTIONS_CONFIGS_H
#define YK_OPTIONS_CONFIGS_H

#include "options/options.h"

/* Reads option `index`, a JSON object or a file with one, and unsets it. `*config` is NULL if the
 * option was not given. */
int yk_take_config(yoke_options *options, size_t index, json_t **config);

/* Sets option `name` to `value`, which the config has under `key`. It is an error if the option was
 * given another value. A value that is NULL, null or "auto" leaves the option as it is. */
int yk_follow_config(yoke_options *options, const char *name, const json_t *value, const char *key);

/* Notes as needless those of the object's keys that are not among `used`, and that ask for
 * something. */
int yk_note_other_keys(yoke_options *options, json_t *object, const char *used);

/* Whether the value is true, as a bool, a number or text. */
bool yk_config_is_true(const json_t *value);

int yk_resolve_deepspeed(yoke_options *options, int ranks);
int yk_resolve_fsdp(yoke_options *options);

#endif
