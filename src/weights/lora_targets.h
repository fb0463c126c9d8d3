/* Which linear layers a new adapter goes on: --lora_target_modules and the options that narrow it.
 */
#ifndef YK_WEIGHTS_LORA_TARGETS_H
#define YK_WEIGHTS_LORA_TARGETS_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "models/catalog.h"

/* Endings of modules' names; or one item that is a regular expression for their whole names. */
typedef struct {
    json_t *items;
    pcre2_code *pattern; /* or NULL */
} yk_module_choice;

typedef struct {
    yk_module_choice modules, excluded;
    bool is_all_linear;
    json_t *parameters;  /* endings of the names of experts' and routers' weights */
    json_t *layers;      /* blocks' numbers, as texts; empty for all */
    json_t *block_lists; /* the names of the lists that those count in; empty for the first */
    pcre2_match_data *match;
} yk_lora_targets;

/* As in TRL, a lone item that is more than letters, digits, dots and underscores is a regular
 * expression. Close it even on failure; all zeros is closed. */
int yk_lora_targets_open(yk_lora_targets *targets, json_t *modules, const yoke_options *options);
void yk_lora_targets_close(yk_lora_targets *targets);

/* Whether they choose the linear layer whose weight is `name`. It is `per_token` if it is the
 * output layer, which all-linear leaves out. */
bool yk_lora_targets_match(const yk_lora_targets *targets, const char *name, bool per_token);

/* How many of the tensor's linear layers they choose. A stack of gate_up_proj has two, which go by
 * the names gate_proj and up_proj, as they do in `peft`. */
int yk_lora_chosen_layers(const yk_lora_targets *targets, const yk_hub_tensor *tensor);

/* Whether they choose any of those, or the tensor itself as a parameter. */
bool yk_lora_is_target(const yk_lora_targets *targets, const yk_hub_tensor *tensor);

/* Refuses an item of `peft`'s target_parameters that is no expert's or router's weight. */
int yk_lora_check_parameters(const json_t *parameters, const yk_catalog *catalog);

/* Refuses what matches nothing. `usual` is the family's default, for the message. */
int yk_lora_targets_check(const yk_lora_targets *targets, const yk_catalog *catalog,
                          const char *usual);

/* Whether `peft`, given only `modules`, would choose the same layers. */
static inline bool yk_lora_targets_are_plain(const yk_lora_targets *targets)
{
    return !targets->is_all_linear && !targets->modules.pattern &&
           !json_array_size(targets->layers) && !json_array_size(targets->excluded.items);
}

/* Looks a layer up in the rank_pattern or alpha_pattern that `key` names among an adapter's
 * settings. `*value` is that of the first regular expression that matches an ending of the name of
 * its module, and stays as it is if none does. `name` is its weight's. */
int yk_lora_pattern_value(const json_t *settings, const char *key, const char *name, double *value);

/* Whether the path of the tensor's module ends in `module`; or, if `deep`, that of an ancestor. */
bool yk_is_within_module(const char *name, const char *module, bool deep);

#endif
