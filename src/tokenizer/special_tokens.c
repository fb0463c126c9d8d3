#include "tokenizer/special_tokens.h"

#include "tokenizer/stage.h"

static const char *const standard_roles[] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                             "pad_token", "cls_token", "mask_token"};

int yk_token_check(json_t *token)
{
    const json_t *content = yk_token_content(token);
    if (!json_is_string(content))
        return yk_fail(YOKE_EINVALID, "a token must be a string or an object with \"content\"");
    if (strlen(json_string_value(content)) != json_string_length(content))
        return yk_fail(YOKE_EUNSUPPORTED, "a token with a NUL character is not supported");
    return YOKE_OK;
}

const char *yk_token_in_role(const yk_tokenizer_files *files, const char *role,
                             const char *fallback)
{
    const char *content = json_string_value(yk_token_content(json_object_get(files->config, role)));
    return content ? content : fallback;
}

static int check_under(const char *key, json_t *token)
{
    int status = yk_token_check(token);
    if (status)
        yk_error_prefix("%s", key);
    return status;
}

static int mark_special(json_t *token)
{
    return json_object_get(token, "content") ? yk_json_put(token, "special", json_true()) : YOKE_OK;
}

int yk_merge_special_tokens_map(yk_tokenizer_files *files)
{
    json_t *map = files->special_tokens_map, *config = files->config;
    json_t *value = json_object_get(config, YK_ADDITIONAL_TOKENS);
    if (value && !json_object_get(config, YK_EXTRA_TOKENS))
        YK_TRY(yk_json_put(config, YK_EXTRA_TOKENS, json_incref(value)));
    json_object_del(config, YK_ADDITIONAL_TOKENS);

    const char *key;
    json_object_foreach (map, key, value) {
        YK_TRY(mark_special(value));
        for (size_t i = 0; i < json_array_size(value); i++)
            YK_TRY(mark_special(json_array_get(value, i)));
        json_t *earlier = json_object_get(config, key);
        if (strcmp(key, YK_EXTRA_TOKENS) != 0 || !json_is_array(earlier) || !json_is_array(value))
            YK_TRY(yk_json_put(config, key, json_incref(value)));
        else if (json_array_extend(earlier, value))
            return yk_fail(YOKE_ENOMEM, "out of memory");
    }
    return YOKE_OK;
}

/* The config's list of special tokens without a role, made if need be; NULL without memory. */
static json_t *extra_tokens(yk_tokenizer_files *files)
{
    json_t *newer = json_object_get(files->config, YK_EXTRA_TOKENS);
    if (json_is_array(newer))
        return newer;
    if (json_is_null(newer))
        json_object_del(files->config, YK_EXTRA_TOKENS);
    if (!json_is_array(json_object_get(files->config, YK_ADDITIONAL_TOKENS)))
        json_object_set_new(files->config, YK_ADDITIONAL_TOKENS, json_array());
    return json_object_get(files->config, YK_ADDITIONAL_TOKENS);
}

int yk_add_extra_token(yk_tokenizer_files *files, const char *content)
{
    json_t *list = extra_tokens(files);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!strcmp(content, yk_text_of_json(yk_token_content(json_array_get(list, i))).data))
            return YOKE_OK;
    return yk_json_push(list, json_string(content));
}

static int declare(yk_special_tokens *tokens, json_t *token)
{
    return yk_json_put(tokens->declared, json_string_value(yk_token_content(token)), json_true());
}

/* Records the token, and leaves only its content under `role` in `home`. */
static int name(yk_special_tokens *tokens, json_t *home, const char *role, json_t *token)
{
    YK_TRY(check_under(role, token));
    YK_TRY(yk_json_put(tokens->named, role, json_incref(token)));
    return yk_json_put(home, role, json_incref(yk_token_content(token)));
}

static int gather_standard_roles(yk_special_tokens *tokens, json_t *config, const json_t *defaults)
{
    for (size_t i = 0; i < YK_COUNT(standard_roles); i++) {
        json_t *given = json_object_get(config, standard_roles[i]);
        json_t *usual = json_object_get(defaults, standard_roles[i]);
        json_t *token = given ? given : usual;
        if (!yk_is_set(token))
            continue;
        /* The flags of the class's own token hold for one that is given as a mere string. */
        if (json_is_string(given) && json_is_object(usual)) {
            YK_TRY(yk_json_put(usual, "content", json_incref(given)));
            token = usual;
        }
        YK_TRY(name(tokens, config, standard_roles[i], token));
        if (given)
            YK_TRY(declare(tokens, token));
    }
    return YOKE_OK;
}

/* Any other key that ends in "_token" is a role too. The config's plain strings come last. */
static int gather_own_roles(yk_special_tokens *tokens, const yk_tokenizer_files *files)
{
    const char *key;
    json_t *token, *more = json_object_get(files->config, YK_EXTRA_TOKENS);
    for (int late = 0; late < 2; late++) {
        json_object_foreach (files->config, key, token) {
            const char *suffix = strrchr(key, '_');
            bool is_late =
                json_is_string(token) && !json_object_get(files->special_tokens_map, key);
            if (suffix && !strcmp(suffix, "_token") && yk_token_content(token) && is_late == late &&
                !json_object_get(tokens->named, key))
                YK_TRY(name(tokens, files->config, key, token));
        }
    }
    json_object_foreach (more, key, token)
        YK_TRY(name(tokens, more, key, token));
    json_t *saved = json_object_get(files->config, "model_specific_special_tokens");
    json_object_foreach (saved, key, token)
        if (!json_object_get(tokens->named, key) && !json_object_get(files->config, key))
            YK_TRY(name(tokens, files->config, key, token));
    return YOKE_OK;
}

static int gather_extra(yk_special_tokens *tokens, json_t *config)
{
    json_t *newer = json_object_get(config, YK_EXTRA_TOKENS);
    const char *key = newer && !json_is_object(newer) ? YK_EXTRA_TOKENS : YK_ADDITIONAL_TOKENS;
    json_auto_t *list = json_incref(json_object_get(config, key));
    if (yk_is_set(list) && !json_is_array(list))
        return yk_fail(YOKE_EINVALID, "%s must be a list of tokens", key);
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *token = json_array_get(list, i);
        YK_TRY(check_under(key, token));
        YK_TRY(yk_json_push(tokens->extra, json_incref(token)));
        if (list == newer)
            YK_TRY(declare(tokens, token));
        json_array_set(list, i, yk_token_content(token));
    }
    /* The older name is the one that both versions read. Version 5 does so only in the newer one's
     * absence, so any roles under that become keys of their own. */
    if (json_object_size(newer) && json_array_size(list) && json_object_update(config, newer))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (json_array_size(list) || !json_object_size(newer))
        json_object_del(config, YK_EXTRA_TOKENS);
    json_object_del(config, YK_ADDITIONAL_TOKENS);
    return json_array_size(list) ? yk_json_put(config, YK_ADDITIONAL_TOKENS, json_incref(list))
                                 : YOKE_OK;
}

static int gather(yk_special_tokens *tokens, yk_tokenizer_files *files, const json_t *defaults)
{
    YK_TRY(gather_standard_roles(tokens, files->config, defaults));
    YK_TRY(gather_own_roles(tokens, files));
    json_t *usual = json_object_get(defaults, YK_ADDITIONAL_TOKENS);
    if (usual && !yk_is_set(json_object_get(files->config, YK_ADDITIONAL_TOKENS)))
        YK_TRY(yk_json_put(files->config, YK_ADDITIONAL_TOKENS, json_incref(usual)));
    return gather_extra(tokens, files->config);
}

int yk_special_tokens_gather(yk_special_tokens *tokens, yk_tokenizer_files *files,
                             const yk_tokenizer_class *class)
{
    json_auto_t *defaults = json_loads(class->default_tokens, 0, NULL);
    *tokens = (yk_special_tokens){json_object(), json_array(), json_object()};
    if (!defaults || !tokens->named || !tokens->extra || !tokens->declared)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    int status = gather(tokens, files, defaults);
    if (status)
        yk_error_prefix("tokenizer_config.json%s", json_object_size(files->special_tokens_map)
                                                       ? " or special_tokens_map.json"
                                                       : "");
    return status;
}

void yk_special_tokens_release(yk_special_tokens *tokens)
{
    json_decref(tokens->named);
    json_decref(tokens->extra);
    json_decref(tokens->declared);
}
