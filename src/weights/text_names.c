#include "weights/text_names.h"

#define OLDER_WRAPPER "language_model."
#define OLDER_TEXT OLDER_WRAPPER YK_BARE_TEXT

/* The keys of adapter_config.json that list modules, or that map them to numbers. */
static const char *const module_keys[] = {"target_modules", "modules_to_save", "rank_pattern",
                                          "alpha_pattern"};

/* What follows `start`, or NULL if the name does not begin with that. */
static const char *after(const char *name, const char *start)
{
    return strncmp(name, start, strlen(start)) ? NULL : name + strlen(start);
}

char *yk_catalog_name(const yoke_config *config, const char *name)
{
    static const char *const starts[] = {YK_WRAPPED_TEXT, OLDER_TEXT, OLDER_WRAPPER, YK_BARE_TEXT};
    const char *stored_head = config->family->stored_lm_head;
    if (stored_head && after(name, stored_head))
        return yk_format("lm_head%s", after(name, stored_head));
    if (strcmp(config->family->base_prefix, YK_BARE_TEXT) != 0 ||
        yk_is_in_tower(config->wrapper, name))
        return yk_format("%s", name);
    if (after(name, OLDER_WRAPPER "lm_head"))
        return yk_format("%s", after(name, OLDER_WRAPPER));
    for (size_t i = 0; i < YK_COUNT(starts); i++)
        if (after(name, starts[i]))
            return yk_format("%s%s", config->wrapper ? YK_WRAPPED_TEXT : YK_BARE_TEXT,
                             after(name, starts[i]));
    return yk_format("%s", name);
}

int yk_add_catalog_names(yk_weights *files, const yoke_config *config, const char *prefix)
{
    for (size_t i = 0; i < yk_weights_count(files); i++) {
        const char *stored = after(yk_weights_at(files, i)->name, prefix);
        if (!stored)
            continue;
        YK_AUTO_FREE char *own = yk_catalog_name(config, stored);
        YK_AUTO_FREE char *name = own ? yk_format("%s%s", prefix, own) : NULL;
        if (!name)
            return YOKE_ENOMEM;
        if (yk_weights_find(files, name) < 0)
            YK_TRY(yk_weights_add_name(files, i, name));
    }
    return YOKE_OK;
}

char *yk_stored_name(const yoke_config *config, const char *name)
{
    const char *stored_head = config->family->stored_lm_head, *rest = after(name, "lm_head");
    return stored_head && rest ? yk_format("%s%s", stored_head, rest) : yk_format("%s", name);
}

bool yk_has_older_naming(const yk_weights *files)
{
    for (size_t i = 0; i < yk_weights_count(files); i++)
        if (after(yk_weights_at(files, i)->name, OLDER_TEXT))
            return true;
    return false;
}

char *yk_older_name(const char *name)
{
    const char *inner = after(name, YK_WRAPPED_TEXT);
    return inner ? yk_format(OLDER_TEXT "%s", inner)
                 : yk_format("%s%s", after(name, "lm_head.") ? OLDER_WRAPPER : "", name);
}

char *yk_bare_name(const char *name)
{
    const char *at = strstr(name, YK_WRAPPED_TEXT);
    return at ? yk_format("%.*s" YK_BARE_TEXT "%s", (int)(at - name), name,
                          after(at, YK_WRAPPED_TEXT))
              : yk_format("%s", name);
}

/* Adds a module to a list, or with its value to a map, unless it is there. Takes `name` over. */
static int add_module(json_t *modules, char *name, json_t *value)
{
    YK_AUTO_FREE char *owned = name;
    if (!owned)
        return YOKE_ENOMEM;
    if (json_is_object(modules))
        return yk_json_put(modules, owned, json_incref(value));
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *listed = json_string_value(json_array_get(modules, i));
        if (listed && !strcmp(listed, owned))
            return YOKE_OK;
    }
    return yk_json_push(modules, json_string(owned));
}

/* With a config, the catalog's names replace the others. Without, the bare names are added. */
static int rename_modules(json_t *settings, const char *key, const yoke_config *config)
{
    json_t *modules = json_object_get(settings, key), *value;
    if (!json_is_array(modules) && !json_is_object(modules))
        return YOKE_OK;
    json_auto_t *renamed = !config                  ? yk_json_copy(modules)
                           : json_is_array(modules) ? json_array()
                                                    : json_object();
    const char *name;
    size_t i;
    json_object_foreach (modules, name, value)
        YK_TRY(add_module(renamed, config ? yk_catalog_name(config, name) : yk_bare_name(name),
                          value));
    json_array_foreach (modules, i, value) {
        name = json_string_value(value);
        if (name)
            YK_TRY(add_module(renamed, config ? yk_catalog_name(config, name) : yk_bare_name(name),
                              NULL));
    }
    return yk_json_put(settings, key, json_incref(renamed));
}

int yk_rename_adapters_modules(json_t *settings, const yoke_config *config)
{
    for (size_t i = 0; i < YK_COUNT(module_keys); i++)
        YK_TRY(rename_modules(settings, module_keys[i], config));
    return YOKE_OK;
}

int yk_add_bare_modules(json_t *settings)
{
    return yk_rename_adapters_modules(settings, NULL);
}
