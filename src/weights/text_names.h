/* The namings of a text model's tensors that the Hub's files have:
 *
 *     model.layers.…                 on its own
 *     model.language_model.layers.…  within a wrapper, as its modules are called
 *     language_model.model.layers.…  the same in older files, with language_model.lm_head
 *     language_model.layers.…        a wrapper without a head
 *
 * The catalog has one of the first two, and files of any naming are read. */
#ifndef YK_WEIGHTS_TEXT_NAMES_H
#define YK_WEIGHTS_TEXT_NAMES_H

#include "models/config.h"

/* What the catalog calls a module or tensor of any naming. Release it with free(). */
char *yk_catalog_name(const yoke_config *config, const char *name);

/* Lets the files' tensors also be found by those names. All start with `prefix`, which stays. */
int yk_add_catalog_names(yk_weights *files, const yoke_config *config, const char *prefix);

/* What a whole model's files call a tensor of the catalog. Release it with free(). */
char *yk_stored_name(const yoke_config *config, const char *name);

bool yk_has_older_naming(const yk_weights *files);

/* A wrapper's tensor in that naming. Release it with free(). */
char *yk_older_name(const char *name);

/* Gives the whole names in adapter_config.json the catalog's naming. */
int yk_rename_adapters_modules(json_t *settings, const yoke_config *config);

/* `peft` finds an adapter's tensors only under the names that the loaded class has. Where the Auto
 * classes differ in those, an adapter is saved under both. */
static inline bool yk_adapter_has_both_names(const yoke_config *config)
{
    return config->wrapper && config->wrapper->loads_bare_text && config->head == YK_CAUSAL_LM_HEAD;
}

/* The name that a wrapper's tensor has in the text model on its own, after any prefix; or the same
 * name if it lies in the head. Release it with free(). */
char *yk_bare_name(const char *name);

/* Adds those names to adapter_config.json. */
int yk_add_bare_modules(json_t *settings);

#endif
