/* generation_config.json: the keys that `transformers` reads there, and loading a model's. */
#ifndef YK_MODELS_GENERATION_CONFIG_H
#define YK_MODELS_GENERATION_CONFIG_H

#include "models/config.h"

typedef enum {
    YK_HONOURED,
    YK_WITHOUT_EFFECT, /* on the text */
    YK_LACKING,
    YK_LACKING_IF_SAMPLED, /* and without effect otherwise */
    YK_LACKING_WITH_BEAMS,
} yk_key_support;

typedef struct {
    const char *name;
    yk_key_support support;
    double neutral; /* the number that turns a lacking one off */
} yk_generation_key;

/* It ends with a key that has no name. */
extern const yk_generation_key yk_generation_keys[];

/* NULL if `transformers` has no such key. */
const yk_generation_key *yk_find_generation_key(const char *name);

/* From the first repository that has the file, or else made of the config. Either may be NULL. */
int yk_generation_config_load(json_t **out, yk_repo *own, yk_repo *base, const yoke_config *config);

/* The tokens of the longest target that a seq2seq model was trained on, or 0 if that is unknown. */
int64_t yk_longest_target(const yoke_config *config);

/* For a config that has just been fitted to data, raises a limit that would cut its targets. */
int yk_make_room_for_targets(json_t *generation_config, const yoke_config *config);

/* Adds `id` to the "eos_token_id" of a generation config, unless it is there already. */
int yk_add_stop_id(json_t *generation_config, int32_t id);

#endif
