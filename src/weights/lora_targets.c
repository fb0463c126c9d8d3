#include "weights/lora_targets.h"

#include <ctype.h>

#include "base/printable.h"
#include "options/value.h"

static int module_length(const char *name)
{
    return (int)(strrchr(name, '.') - name);
}

bool yk_is_within_module(const char *name, const char *module, bool deep)
{
    size_t length = strlen(module);
    for (const char *at = strstr(name, module); length && at; at = strstr(at + 1, module))
        if ((at == name || at[-1] == '.') && at[length] == '.' &&
            (deep || !strchr(at + length + 1, '.')))
            return true;
    return false;
}

static bool is_module_name(const char *text)
{
    while (isalnum((unsigned char)*text) || *text == '_' || *text == '.')
        text++;
    return !*text;
}

static int compile(yk_lora_targets *targets, const char *pattern)
{
    int error;
    PCRE2_SIZE at;
    targets->pattern = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                                     PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &at, NULL);
    if (!targets->pattern) {
        PCRE2_UCHAR reason[128] = {0};
        pcre2_get_error_message(error, reason, sizeof reason);
        return yk_fail(YOKE_EINVALID,
                       "--lora_target_modules: \"%s\" is not a module's name, nor a regular "
                       "expression: %s",
                       yk_printable(pattern).text, (const char *)reason);
    }
    targets->match = pcre2_match_data_create(1, NULL);
    return targets->match ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

int yk_lora_targets_open(yk_lora_targets *targets, json_t *modules, const char *layers)
{
    *targets = (yk_lora_targets){.modules = json_incref(modules)};
    YK_TRY(yk_option_items("lora_layers_to_transform", layers, &targets->layers));
    for (size_t i = 0; i < json_array_size(targets->layers); i++) {
        const char *layer = json_string_value(json_array_get(targets->layers, i));
        if (layer[strspn(layer, "0123456789")])
            return yk_fail(YOKE_EINVALID,
                           "--lora_layers_to_transform takes the numbers of blocks, counted from "
                           "0, and not \"%s\"",
                           yk_printable(layer).text);
    }
    const char *only =
        json_array_size(modules) == 1 ? json_string_value(json_array_get(modules, 0)) : NULL;
    if (!only || is_module_name(only))
        return YOKE_OK;
    targets->is_all_linear = !strcmp(only, "all-linear");
    return targets->is_all_linear ? YOKE_OK : compile(targets, only);
}

void yk_lora_targets_close(yk_lora_targets *targets)
{
    json_decref(targets->modules);
    json_decref(targets->layers);
    pcre2_match_data_free(targets->match);
    pcre2_code_free(targets->pattern);
}

/* A block's number is the first in the name, as 3 is in "model.layers.3.mlp.up_proj.weight". */
static bool is_in_block(const char *name, const json_t *number)
{
    for (const char *at = strchr(name, '.'); at; at = strchr(at + 1, '.'))
        if (isdigit((unsigned char)at[1]))
            return strtol(at + 1, NULL, 10) == strtol(json_string_value(number), NULL, 10);
    return false;
}

static bool is_in_chosen_block(const yk_lora_targets *targets, const char *name)
{
    for (size_t i = 0; i < json_array_size(targets->layers); i++)
        if (is_in_block(name, json_array_get(targets->layers, i)))
            return true;
    return json_array_size(targets->layers) == 0;
}

/* As in `peft`, a module that is listed by its whole name counts in whichever block it is. */
bool yk_lora_targets_match(const yk_lora_targets *targets, const char *name, bool per_token)
{
    const size_t length = (size_t)module_length(name);
    if (targets->is_all_linear)
        return !per_token && is_in_chosen_block(targets, name);
    if (targets->pattern)
        return is_in_chosen_block(targets, name) &&
               pcre2_match(targets->pattern, (PCRE2_SPTR)name, length, 0, 0, targets->match,
                           NULL) >= 0;
    for (size_t i = 0; i < json_array_size(targets->modules); i++) {
        const char *module = json_string_value(json_array_get(targets->modules, i));
        if (yk_is_within_module(name, module, false) &&
            (strlen(module) == length || is_in_chosen_block(targets, name)))
            return true;
    }
    return false;
}

static bool is_target(const yk_lora_targets *targets, const yk_hub_tensor *tensor)
{
    return tensor->is_layer && yk_lora_targets_match(targets, tensor->info.name, tensor->per_token);
}

/* `peft` would adapt an embedding that the pattern matches, so it cannot be passed over. */
static int check_pattern(const yk_lora_targets *targets, const yk_catalog *catalog,
                         const char *usual)
{
    bool found = false;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const char *name = tensor->info.name;
        const bool is_embedding = !tensor->is_layer && !tensor->per_label && tensor->info.rank == 2;
        if (is_embedding && yk_lora_targets_match(targets, name, tensor->per_token))
            return yk_fail(YOKE_EUNSUPPORTED,
                           "--lora_target_modules matches the embedding %.*s, and yoke adapts only "
                           "linear layers; leave it out, or train it with --lora_modules_to_save",
                           module_length(name), name);
        found |= is_target(targets, tensor);
    }
    if (found)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "--lora_target_modules: \"%s\" matches the whole name of no linear layer; the "
                   "model's usual targets are %s",
                   yk_printable(json_string_value(json_array_get(targets->modules, 0))).text,
                   usual);
}

static int check_names(const yk_lora_targets *targets, const yk_catalog *catalog, const char *usual)
{
    for (size_t i = 0; i < json_array_size(targets->modules); i++) {
        const char *module = json_string_value(json_array_get(targets->modules, i));
        bool found = false;
        for (size_t j = 0; j < catalog->tensors.count && !found; j++) {
            const yk_hub_tensor *tensor = &catalog->tensors.items[j];
            found = tensor->is_layer && yk_is_within_module(tensor->info.name, module, false);
        }
        if (!found)
            return yk_fail(YOKE_EINVALID,
                           "--lora_target_modules: the model has no linear layer called \"%s\"; "
                           "its usual targets are %s",
                           yk_printable(module).text, usual);
    }
    return YOKE_OK;
}

static int check_blocks(const yk_lora_targets *targets, const yk_catalog *catalog)
{
    for (size_t i = 0; i < json_array_size(targets->layers); i++) {
        const json_t *number = json_array_get(targets->layers, i);
        bool found = false;
        for (size_t j = 0; j < catalog->tensors.count && !found; j++) {
            const yk_hub_tensor *tensor = &catalog->tensors.items[j];
            found = is_in_block(tensor->info.name, number) && is_target(targets, tensor);
        }
        if (!found)
            return yk_fail(YOKE_EINVALID,
                           "--lora_layers_to_transform: the model has no block %s with a layer to "
                           "adapt; blocks count from 0",
                           yk_printable(json_string_value(number)).text);
    }
    return YOKE_OK;
}

int yk_lora_targets_check(const yk_lora_targets *targets, const yk_catalog *catalog,
                          const char *usual)
{
    if (!targets->pattern && !targets->is_all_linear)
        YK_TRY(check_names(targets, catalog, usual));
    YK_TRY(check_blocks(targets, catalog));
    return targets->pattern ? check_pattern(targets, catalog, usual) : YOKE_OK;
}
