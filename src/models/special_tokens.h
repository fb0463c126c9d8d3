/* Carries out what yoke_config_align_special_tokens() has noted in a config. */
#ifndef YK_MODELS_SPECIAL_TOKENS_H
#define YK_MODELS_SPECIAL_TOKENS_H

#include "models/config.h"

int yk_align_generation_config(json_t *generation, const yoke_config *config);

/* For a model's own copy of the config, once its origin has been noted: the ids do not make it
 * another model, so they do not keep a run from resuming. */
int yk_apply_special_tokens(yoke_config *config);

#endif
