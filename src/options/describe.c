/* The options as JSON, for bindings. */
#include "options/catalog.h"

static int put_option(json_t *catalog, const char *kind, const yoke_option_info *info)
{
    const char *refused = yk_refused_values_of(info->name);
    return yk_json_put(catalog, info->name,
                       json_pack("{ss ss ss ss* ss* ss*}", "kind", kind, "help", info->help, "type",
                                 info->type, "default", info->default_value, "group", info->group,
                                 "refused_values", *refused ? refused : NULL));
}

int yoke_option_catalog(char **json)
{
    json_auto_t *catalog = json_object();
    const yk_needless *needless;
    const yk_refusal *refusal;
    const yk_alias *alias;
    for (size_t i = 0; i < YK_OPTION_COUNT; i++)
        YK_TRY(put_option(catalog, "honoured", &yk_option_table[i].info));
    for (size_t i = 0; (needless = yk_needless_at(i)); i++)
        YK_TRY(put_option(catalog, needless->serves_scripts ? "script" : "needless",
                          &needless->option.info));
    for (size_t i = 0; (refusal = yk_refusal_at(i)); i++)
        YK_TRY(yk_json_put(catalog, refusal->name,
                           json_pack("{ss ss}", "kind", "refused", "help", refusal->reason)));
    for (size_t i = 0; (alias = yk_alias_at(i)); i++)
        YK_TRY(yk_json_put(catalog, alias->other_name,
                           json_pack("{ss ss+ ss ss*}", "kind", "alias", "help", "The same as ",
                                     alias->name, "name", alias->name, "choice", alias->choice)));
    return yk_json_print(catalog, json);
}

int yoke_options_describe(const yoke_options *options, char **json)
{
    json_auto_t *given = json_object(), *needless = json_array();
    for (size_t i = 0; i < YK_OPTION_COUNT; i++) {
        const char *name = yk_option_table[i].info.name;
        if (!options->given[i] || yk_option_is_secret(name))
            continue;
        json_t *text = json_string(options->given[i]); /* a path need not be UTF-8 */
        YK_TRY(yk_json_put(given, name, text ? text : json_null()));
    }
    const char *name;
    json_t *unused;
    json_object_foreach (options->needless, name, unused)
        YK_TRY(yk_json_push(needless, json_string(name)));
    json_auto_t *all = json_pack("{sO sO}", "given", given, "needless", needless);
    return yk_json_print(all, json);
}
