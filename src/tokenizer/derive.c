/* Looking into a tokenizer, and making a changed copy of it. */
#include "tokenizer/pipeline.h"
#include "tokenizer/special_tokens.h"

#define DEFAULT_TEMPLATE "chat_template.jinja"

/* They are as saving and loading would make them. */
static int copy_files(yk_tokenizer_files *files, const yk_tokenizer_files *base, json_t *changes)
{
    json_t *config = json_object_get(changes, "config"),
           *tokens = json_object_get(changes, "tokens");
    json_t *template = json_object_get(changes, "chat_template");
    if ((config && !json_is_object(config)) || (tokens && !json_is_array(tokens)) ||
        (template && !json_is_string(template)))
        return yk_fail(YOKE_EINVALID, "\"config\" must be an object, \"tokens\" a list, and "
                                      "\"chat_template\" a text");
    /* Loading replaces the spec's stages but changes none, so they can be shared. */
    *files = (yk_tokenizer_files){.spec = yk_json_copy(base->spec),
                                  .config = json_deep_copy(base->config),
                                  .model_config = json_incref(base->model_config),
                                  .special_tokens_map = json_object(),
                                  .added_token_ids = json_object(),
                                  .chat_templates =
                                      template ? json_pack("{sO}", DEFAULT_TEMPLATE, template)
                                               : json_deep_copy(base->chat_templates),
                                  .originals = json_incref(base->originals),
                                  .spec_origin = "tokenizer.json",
                                  .has_tokenizer_json = true,
                                  .is_derived = true,
                                  .new_tokens = tokens ? json_incref(tokens) : json_array()};
    if (!files->spec || !files->config || !files->model_config || !files->special_tokens_map ||
        !files->added_token_ids || !files->chat_templates || !files->new_tokens ||
        (config && json_object_update(files->config, config) != 0))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    files->replaces_template =
        json_object_get(config, "add_bos_token") || json_object_get(config, "add_eos_token");
    if (template)
        json_object_del(files->config, "chat_template");
    for (size_t i = 0; i < json_array_size(tokens); i++)
        YK_TRY(yk_token_check(json_array_get(tokens, i)));
    return YOKE_OK;
}

int yoke_tokenizer_derive(yoke_tokenizer **out, const yoke_tokenizer *base, const char *changes)
{
    json_auto_t *object = NULL;
    *out = NULL;
    YK_TRY(yk_json_parse_object(changes, "a tokenizer's changes", &object));
    yoke_tokenizer *tokenizer = yk_alloc(1, sizeof *tokenizer);
    int status = tokenizer ? copy_files(&tokenizer->files, &base->files, object) : YOKE_ENOMEM;
    if (status || (status = yk_tokenizer_build(tokenizer, base)))
        yoke_tokenizer_free(tokenizer);
    else
        *out = tokenizer;
    return status;
}

int yoke_tokenizer_derive_padding(yoke_tokenizer **out, const yoke_tokenizer *base, int32_t id)
{
    const json_t *added = json_object_get(base->files.spec, "added_tokens");
    *out = NULL;
    if (yoke_tokenizer_special_id(base, "pad") >= 0 || !yk_tokenizer_is_special(base, id))
        return YOKE_OK;
    size_t i = 0;
    while (i < json_array_size(added) &&
           yk_token_id(json_object_get(json_array_get(added, i), "id")) != id)
        i++;
    json_auto_t *changes = json_pack("{s{sO}}", "config", "pad_token",
                                     json_object_get(json_array_get(added, i), "content"));
    YK_AUTO_FREE char *text = NULL;
    YK_TRY(yk_json_print(changes, &text));
    return yoke_tokenizer_derive(out, base, text);
}

/* M2M100's languages follow its vocabulary, and do not count as part of it. */
static size_t vocabulary_size(const yoke_tokenizer *tokenizer)
{
    const bool has_own = tokenizer->class->languages == YK_M2M100_LANGUAGES;
    return tokenizer->vocabulary.count - (has_own ? json_object_size(tokenizer->languages) : 0);
}

int yoke_tokenizer_describe(const yoke_tokenizer *tokenizer, char **json)
{
    const yk_tokenizer_files *files = &tokenizer->files;
    json_t *template = json_object_get(files->chat_templates, DEFAULT_TEMPLATE);
    json_auto_t *special = json_object();
    const char *role;
    json_t *id;
    json_object_foreach (tokenizer->roles, role, id) {
        json_t *token = json_object_get(json_object_get(files->config, YK_EXTRA_TOKENS), role);
        if (strcmp(role, "src_lang") != 0)
            YK_TRY(yk_json_put(special, role,
                               json_incref(token ? token : json_object_get(files->config, role))));
    }
    json_auto_t *all =
        json_pack("{sO sO sO? si sO? sO?}", "special_tokens", special, "config", files->config,
                  "added_tokens", json_object_get(files->spec, "added_tokens"), "vocab_size",
                  (int)vocabulary_size(tokenizer), "chat_template",
                  template ? template : json_object_get(files->config, "chat_template"),
                  "languages", tokenizer->languages);
    return yk_json_print(all, json);
}

void yoke_tokenizer_token(const yoke_tokenizer *tokenizer, int32_t id, const char **data,
                          size_t *size)
{
    const yk_text text = yk_vocabulary_text(&tokenizer->vocabulary, id);
    *data = text.data;
    *size = text.size;
}

int32_t yoke_tokenizer_id(const yoke_tokenizer *tokenizer, const char *data, size_t size)
{
    return yk_vocabulary_find(&tokenizer->vocabulary, (yk_text){data, size});
}
