#include "weights/lora_targets.h"

#include <ctype.h>
#include <strings.h>

#include "base/printable.h"
#include "hub/expert_tensors.h"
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

/* It must match a whole name. `option` and `text` are for the message. */
static int compile(pcre2_code **code, const char *pattern, const char *option, const char *text)
{
    int error;
    PCRE2_SIZE at;
    *code = pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED,
                          PCRE2_ANCHORED | PCRE2_ENDANCHORED, &error, &at, NULL);
    if (*code)
        return YOKE_OK;
    PCRE2_UCHAR reason[128] = {0};
    pcre2_get_error_message(error, reason, sizeof reason);
    return yk_fail(YOKE_EINVALID, "%s: \"%s\" is not a module's name, nor a regular expression: %s",
                   option, yk_printable(text).text, (const char *)reason);
}

static bool matches(const pcre2_code *pattern, const char *name, pcre2_match_data *match)
{
    return pcre2_match(pattern, (PCRE2_SPTR)name, (size_t)module_length(name), 0, 0, match, NULL) >=
           0;
}

static const char *lone_item(const json_t *items)
{
    return json_array_size(items) == 1 ? json_string_value(json_array_get(items, 0)) : NULL;
}

static int compile_any_pattern(yk_module_choice *choice, const char *option)
{
    const char *only = lone_item(choice->items);
    return only && !is_module_name(only) ? compile(&choice->pattern, only, option, only) : YOKE_OK;
}

static int read_blocks(yk_lora_targets *targets, const yoke_options *options)
{
    YK_TRY(yk_option_items("lora_layers_to_transform", options->lora_layers_to_transform,
                           &targets->layers));
    YK_TRY(yk_option_items("lora_layers_pattern", options->lora_layers_pattern,
                           &targets->block_lists));
    for (size_t i = 0; i < json_array_size(targets->layers); i++) {
        const char *layer = json_string_value(json_array_get(targets->layers, i));
        if (layer[strspn(layer, "0123456789")])
            return yk_fail(YOKE_EINVALID,
                           "--lora_layers_to_transform takes the numbers of blocks, counted from "
                           "0, and not \"%s\"",
                           yk_printable(layer).text);
    }
    if (json_array_size(targets->block_lists) && !json_array_size(targets->layers))
        return yk_fail(YOKE_EINVALID, "--lora_layers_pattern needs --lora_layers_to_transform");
    return YOKE_OK;
}

int yk_lora_targets_open(yk_lora_targets *targets, json_t *modules, const yoke_options *options)
{
    *targets = (yk_lora_targets){.modules.items = json_incref(modules),
                                 .match = pcre2_match_data_create(1, NULL)};
    if (!targets->match)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(read_blocks(targets, options));
    YK_TRY(yk_option_items("lora_target_parameters", options->lora_target_parameters,
                           &targets->parameters));
    YK_TRY(yk_option_items("lora_exclude_modules", options->lora_exclude_modules,
                           &targets->excluded.items));
    YK_TRY(compile_any_pattern(&targets->excluded, "--lora_exclude_modules"));
    const char *only = lone_item(modules);
    targets->is_all_linear = only && !strcasecmp(only, "all-linear");
    return targets->is_all_linear ? YOKE_OK
                                  : compile_any_pattern(&targets->modules, "--lora_target_modules");
}

void yk_lora_targets_close(yk_lora_targets *targets)
{
    json_decref(targets->modules.items);
    json_decref(targets->excluded.items);
    json_decref(targets->parameters);
    json_decref(targets->layers);
    json_decref(targets->block_lists);
    pcre2_match_data_free(targets->match);
    pcre2_code_free(targets->modules.pattern);
    pcre2_code_free(targets->excluded.pattern);
}

int yk_lora_pattern_value(const json_t *settings, const char *key, const char *name, double *value)
{
    const char *ending;
    const json_t *number;
    json_object_foreach (json_object_get(settings, key), ending, number) {
        YK_AUTO_FREE char *whole = yk_format("(.*\\.)?(%s)", ending);
        if (!whole)
            return YOKE_ENOMEM;
        pcre2_code *pattern;
        YK_TRY(compile(&pattern, whole, key, ending));
        pcre2_match_data *match = pcre2_match_data_create(1, NULL);
        const int status = match ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
        const bool is_found = !status && matches(pattern, name, match);
        pcre2_match_data_free(match);
        pcre2_code_free(pattern);
        if (is_found)
            *value = json_number_value(number);
        if (is_found || status)
            return status;
    }
    return YOKE_OK;
}

/* The first number in the name that follows `list`, or any module if that is NULL; or -1. It is 3
 * for "layers" in "model.layers.3.mlp.up_proj.weight". */
static long number_in_list(const char *name, const char *list)
{
    const char *start = name;
    for (const char *dot = strchr(name, '.'); dot; start = dot + 1, dot = strchr(start, '.')) {
        const size_t length = (size_t)(dot - start);
        const bool is_list = !list || (strlen(list) == length && !strncmp(start, list, length));
        if (is_list && isdigit((unsigned char)dot[1]))
            return strtol(dot + 1, NULL, 10);
    }
    return -1;
}

static bool is_in_block(const yk_lora_targets *targets, const char *name, const json_t *number)
{
    const json_t *lists = targets->block_lists;
    long found = json_array_size(lists) ? -1 : number_in_list(name, NULL);
    for (size_t i = 0; found < 0 && i < json_array_size(lists); i++)
        found = number_in_list(name, json_string_value(json_array_get(lists, i)));
    return found == strtol(json_string_value(number), NULL, 10);
}

static bool is_in_chosen_block(const yk_lora_targets *targets, const char *name)
{
    for (size_t i = 0; i < json_array_size(targets->layers); i++)
        if (is_in_block(targets, name, json_array_get(targets->layers, i)))
            return true;
    return json_array_size(targets->layers) == 0;
}

static bool is_excluded(const yk_lora_targets *targets, const char *name)
{
    const yk_module_choice *excluded = &targets->excluded;
    if (excluded->pattern)
        return matches(excluded->pattern, name, targets->match);
    for (size_t i = 0; i < json_array_size(excluded->items); i++)
        if (yk_is_within_module(name, json_string_value(json_array_get(excluded->items, i)), false))
            return true;
    return false;
}

/* As in `peft`, a module that is listed by its whole name counts in whichever block it is. */
bool yk_lora_targets_match(const yk_lora_targets *targets, const char *name, bool per_token)
{
    const yk_module_choice *modules = &targets->modules;
    if (is_excluded(targets, name))
        return false;
    if (targets->is_all_linear)
        return !per_token && is_in_chosen_block(targets, name);
    if (modules->pattern)
        return is_in_chosen_block(targets, name) && matches(modules->pattern, name, targets->match);
    for (size_t i = 0; i < json_array_size(modules->items); i++) {
        const char *module = json_string_value(json_array_get(modules->items, i));
        if (yk_is_within_module(name, module, false) &&
            (strlen(module) == (size_t)module_length(name) || is_in_chosen_block(targets, name)))
            return true;
    }
    return false;
}

/* The names that the weights of a tensor's linear layers would have as modules of their own. */
typedef struct {
    char names[2][320];
    int count;
} layer_names;

static layer_names layers_in(const yk_hub_tensor *tensor)
{
    const char *name = tensor->info.name;
    if (yk_is_stack(tensor) && !yk_is_made_of_layers(&tensor->info))
        return (layer_names){0};
    layer_names layers = {.count = tensor->is_layer};
    snprintf(layers.names[0], sizeof layers.names[0], "%s%s", name,
             yk_is_stack(tensor) ? ".weight" : "");
    if (yk_is_stack(tensor) && yk_ends_with(name, ".gate_up_proj"))
        for (layers.count = 0; layers.count < 2; layers.count++)
            snprintf(layers.names[layers.count], sizeof layers.names[0], "%.*s.%s_proj.weight",
                     module_length(name), name, layers.count ? "up" : "gate");
    return layers;
}

int yk_lora_chosen_layers(const yk_lora_targets *targets, const yk_hub_tensor *tensor)
{
    const layer_names layers = layers_in(tensor);
    int chosen = 0;
    for (int i = 0; i < layers.count; i++)
        chosen += yk_lora_targets_match(targets, layers.names[i], tensor->per_token);
    return chosen;
}

static bool is_parameter(const yk_hub_tensor *tensor, const json_t *item)
{
    const char *name = tensor->info.name, *ending = json_string_value(item);
    return tensor->is_bare && ending && yk_ends_with(name, ending) &&
           (strlen(name) == strlen(ending) || name[strlen(name) - strlen(ending) - 1] == '.');
}

bool yk_lora_is_target(const yk_lora_targets *targets, const yk_hub_tensor *tensor)
{
    for (size_t i = 0; i < json_array_size(targets->parameters); i++)
        if (is_parameter(tensor, json_array_get(targets->parameters, i)))
            return true;
    return yk_lora_chosen_layers(targets, tensor) > 0;
}

int yk_lora_check_parameters(const json_t *parameters, const yk_catalog *catalog)
{
    for (size_t i = 0; i < json_array_size(parameters); i++) {
        const json_t *item = json_array_get(parameters, i);
        bool found = false;
        for (size_t j = 0; j < catalog->tensors.count && !found; j++)
            found = is_parameter(&catalog->tensors.items[j], item);
        if (!found)
            return yk_fail(YOKE_EUNSUPPORTED,
                           "target_parameters: the model has no experts or router with a weight "
                           "called \"%s\"; give other layers as target_modules",
                           yk_printable(json_is_string(item) ? json_string_value(item) : "").text);
    }
    return YOKE_OK;
}

static int check_fused_layers(const yk_lora_targets *targets, const yk_catalog *catalog)
{
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        if (layers_in(tensor).count == 2 && yk_lora_chosen_layers(targets, tensor) == 1)
            return yk_fail(YOKE_EINVALID,
                           "--lora_target_modules: gate_proj and up_proj are one weight in %s; "
                           "adapt both, or neither",
                           tensor->info.name);
    }
    return YOKE_OK;
}

/* `peft` would adapt an embedding or a convolution that the pattern matches, so it cannot be passed
 * over. */
static int check_pattern(const yk_lora_targets *targets, const yk_catalog *catalog,
                         const char *usual)
{
    bool found = false;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_hub_tensor *tensor = &catalog->tensors.items[i];
        const char *name = tensor->info.name;
        const bool is_embedding = !tensor->is_layer && !tensor->is_buffer && tensor->info.rank == 2;
        const bool is_convolution =
            tensor->param->kind == YK_COEFFICIENTS && tensor->info.rank == 3;
        if ((is_embedding || is_convolution) &&
            yk_lora_targets_match(targets, name, tensor->per_token))
            return yk_fail(YOKE_EUNSUPPORTED,
                           "--lora_target_modules matches the %s %.*s, and yoke adapts only "
                           "linear layers; leave it out, or train it with --lora_modules_to_save",
                           is_embedding ? "embedding" : "convolution", module_length(name), name);
        found |= yk_lora_chosen_layers(targets, tensor) > 0;
    }
    if (found)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "--lora_target_modules: \"%s\" matches the whole name of no linear layer; the "
                   "model's usual targets are %s",
                   yk_printable(lone_item(targets->modules.items)).text, usual);
}

static int check_names(const yk_lora_targets *targets, const yk_catalog *catalog, const char *usual)
{
    for (size_t i = 0; i < json_array_size(targets->modules.items); i++) {
        const char *module = json_string_value(json_array_get(targets->modules.items, i));
        bool found = false;
        for (size_t j = 0; j < catalog->tensors.count && !found; j++) {
            const layer_names layers = layers_in(&catalog->tensors.items[j]);
            for (int k = 0; k < layers.count; k++)
                found |= yk_is_within_module(layers.names[k], module, false);
        }
        if (!found)
            return yk_fail(YOKE_EINVALID,
                           "--lora_target_modules: the model has no linear layer called \"%s\"; "
                           "its usual targets are %s, and all-linear takes every one",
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
            found = is_in_block(targets, tensor->info.name, number) &&
                    yk_lora_is_target(targets, tensor);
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
    if (!targets->modules.pattern && !targets->is_all_linear)
        YK_TRY(check_names(targets, catalog, usual));
    YK_TRY(yk_lora_check_parameters(targets->parameters, catalog));
    YK_TRY(check_fused_layers(targets, catalog));
    YK_TRY(check_blocks(targets, catalog));
    return targets->modules.pattern ? check_pattern(targets, catalog, usual) : YOKE_OK;
}
