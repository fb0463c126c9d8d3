/* Which linear layers a new adapter goes on: --lora_target_modules and --lora_layers_to_transform.
 */
#ifndef YK_WEIGHTS_LORA_TARGETS_H
#define YK_WEIGHTS_LORA_TARGETS_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "models/catalog.h"

typedef struct {
    json_t
        *modules;   /* endings of modules' names; or one item, all-linear or a regular expression */
    json_t *layers; /* blocks' numbers, as texts; empty for all */
    bool is_all_linear;
    pcre2_code *pattern; /* or NULL */
    pcre2_match_data *match;
} yk_lora_targets;

/* As in TRL, a lone item that is more than letters, digits, dots and underscores is a regular
 * expression. `layers` is the option's value. Close it even on failure; all zeros is closed. */
int yk_lora_targets_open(yk_lora_targets *targets, json_t *modules, const char *layers);
void yk_lora_targets_close(yk_lora_targets *targets);

/* Whether they choose the linear layer whose weight is `name`. It is `per_token` if it is the
 * output layer, which all-linear leaves out. */
bool yk_lora_targets_match(const yk_lora_targets *targets, const char *name, bool per_token);

/* Refuses what matches nothing. `usual` is the family's default, for the message. */
int yk_lora_targets_check(const yk_lora_targets *targets, const yk_catalog *catalog,
                          const char *usual);

/* Whether `peft`, given only `modules`, would choose the same layers. */
static inline bool yk_lora_targets_are_plain(const yk_lora_targets *targets)
{
    return !targets->is_all_linear && !targets->pattern && !json_array_size(targets->layers);
}

/* Whether the path of the tensor's module ends in `module`; or, if `deep`, that of an ancestor. */
bool yk_is_within_module(const char *name, const char *module, bool deep);

#endif
