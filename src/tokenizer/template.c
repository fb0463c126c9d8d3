/* The special tokens that go around a text or a pair. */
#include "tokenizer/pipeline.h"

static int append_special_token(yk_template *template, const json_t *spec, const char *name,
                                int32_t type)
{
    const json_t *token = json_object_get(json_object_get(spec, "special_tokens"), name);
    const json_t *ids = json_object_get(token, "ids");
    if (!json_is_array(ids))
        return yk_fail(YOKE_EINVALID, "\"special_tokens\" has no ids for \"%s\"", name);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int32_t id = yk_token_id(json_array_get(ids, i));
        if (id < 0)
            return yk_fail(YOKE_EINVALID, "the ids of \"%s\" must be integers from 0 to %d", name,
                           YK_MAX_TOKEN_ID);
        YK_TRY(yk_list_push(template, (yk_template_item){id, type}));
    }
    return YOKE_OK;
}

static int load_template(yk_template *template, const json_t *spec, bool is_pair)
{
    const char *list = is_pair ? "pair" : "single";
    const json_t *pieces = json_object_get(spec, list), *piece;
    size_t i, texts[2] = {0};
    json_array_foreach (pieces, i, piece) {
        const json_t *token = json_object_get(piece, "SpecialToken");
        const json_t *item = token ? token : json_object_get(piece, "Sequence");
        const char *name = yk_read_text(item, "id", "").data;
        int32_t type = YK_MAX(yk_token_id(json_object_get(item, "type_id")), 0);
        bool is_second = is_pair && !strcmp(name, "B");
        if (token) {
            YK_TRY(append_special_token(template, spec, name, type));
            continue;
        }
        if (!is_second && strcmp(name, "A") != 0)
            return yk_fail(YOKE_EINVALID, "item %zu of \"%s\" must be a SpecialToken or a Sequence",
                           i + 1, list);
        texts[is_second]++;
        YK_TRY(yk_list_push(template,
                            (yk_template_item){is_second ? YK_SECOND_TEXT : YK_FIRST_TEXT, type}));
    }
    if ((texts[0] != 1 || texts[1] != is_pair) && (!is_pair || template->count))
        return yk_fail(YOKE_EUNSUPPORTED, "\"%s\" must hold each Sequence exactly once", list);
    return YOKE_OK;
}

static int refuse_second(const yoke_tokenizer *tokenizer)
{
    if (tokenizer->templates[0].count)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "a second TemplateProcessing is not supported; join the two templates");
    return YOKE_OK;
}

static int load(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)state;
    YK_TRY(refuse_second(tokenizer));
    YK_TRY(load_template(&tokenizer->templates[0], spec, false));
    return load_template(&tokenizer->templates[1], spec, true);
}

static int load_trimming(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    (void)state;
    tokenizer->trims_offsets = true;
    return yk_read_flag(spec, "trim_offsets", &tokenizer->trims_offsets);
}

static int load_bert_or_roberta(void *state, json_t *spec, yoke_tokenizer *tokenizer)
{
    bool is_bert = !strcmp(yk_read_text(spec, "type", "").data, yk_bert_processing.type);
    int32_t cls = yk_token_id(json_array_get(json_object_get(spec, "cls"), 1));
    int32_t sep = yk_token_id(json_array_get(json_object_get(spec, "sep"), 1));
    if (cls < 0 || sep < 0)
        return yk_fail(YOKE_EINVALID, "\"cls\" and \"sep\" must each be a token and its id");
    const yk_template_item first[] = {{cls, 0}, {YK_FIRST_TEXT, 0}, {sep, 0}};
    const yk_template_item second[] = {{sep, 0}, {YK_SECOND_TEXT, is_bert}, {sep, is_bert}};
    YK_TRY(refuse_second(tokenizer));
    YK_TRY(yk_list_append(&tokenizer->templates[0], first, YK_COUNT(first)));
    YK_TRY(yk_list_append(&tokenizer->templates[1], first, YK_COUNT(first)));
    YK_TRY(yk_list_append(&tokenizer->templates[1], second + is_bert, YK_COUNT(second) - is_bert));
    return is_bert ? YOKE_OK : load_trimming(state, spec, tokenizer);
}

const yk_stage_kind yk_template_processing = {.type = "TemplateProcessing", .load = load};
const yk_stage_kind yk_byte_level_processing = {.type = "ByteLevel", .load = load_trimming};
const yk_stage_kind yk_bert_processing = {.type = "BertProcessing", .load = load_bert_or_roberta};
const yk_stage_kind yk_roberta_processing = {.type = "RobertaProcessing",
                                             .load = load_bert_or_roberta};

int yk_complete_templates(yoke_tokenizer *tokenizer)
{
    static const yk_template_item texts[] = {{YK_FIRST_TEXT, 0}, {YK_SECOND_TEXT, 1}};
    for (size_t i = 0; i < 2; i++)
        if (!tokenizer->templates[i].count)
            YK_TRY(yk_list_append(&tokenizer->templates[i], texts, i + 1));
    return YOKE_OK;
}

static int append_role(json_t *processor, json_t *pieces, const yk_tokenizer_files *files,
                       const json_t *roles, const char *role, int type)
{
    char key[32];
    snprintf(key, sizeof key, strcmp(role, "src_lang") ? "%s_token" : "%s", role);
    const char *token = json_string_value(json_object_get(files->config, key));
    json_t *id = json_object_get(roles, key);
    if (!token || !id)
        return YOKE_OK;
    YK_TRY(yk_json_put(json_object_get(processor, "special_tokens"), token,
                       json_pack("{sss[O]s[s]}", "id", token, "ids", id, "tokens", token)));
    return yk_json_push(pieces,
                        json_pack("{s{sssi}}", "SpecialToken", "id", token, "type_id", type));
}

static int append_layout(json_t *processor, const char *list, const yk_tokenizer_files *files,
                         const json_t *roles, const char *layout)
{
    json_t *pieces = json_object_get(processor, list);
    char word[16];
    for (int type = 0, used; sscanf(layout, "%15s%n", word, &used) == 1; layout += used) {
        if (word[0] == '|')
            type = 1;
        else if (word[1])
            YK_TRY(append_role(processor, pieces, files, roles, word, type));
        else
            YK_TRY(yk_json_push(pieces,
                                json_pack("{s{sssi}}", "Sequence", "id", word, "type_id", type)));
    }
    return YOKE_OK;
}

int yk_put_template(yk_tokenizer_files *files, const json_t *roles, const char *single,
                    const char *pair)
{
    json_auto_t *processor = json_pack("{sss[]s[]s{}}", "type", "TemplateProcessing", "single",
                                       "pair", "special_tokens");
    if (!processor)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    YK_TRY(append_layout(processor, "single", files, roles, single));
    YK_TRY(append_layout(processor, "pair", files, roles, pair));
    return yk_json_put(files->spec, "post_processor", json_incref(processor));
}

int yk_resolve_template(yk_tokenizer_files *files, const json_t *roles)
{
    /* Beside a tokenizer.json, `transformers` goes by that file's post-processor alone. */
    bool bos = false, eos = false;
    if (!files->has_tokenizer_json || files->replaces_template) {
        YK_TRY(yk_read_flag(files->config, "add_bos_token", &bos));
        YK_TRY(yk_read_flag(files->config, "add_eos_token", &eos));
    }
    json_object_del(files->config, "add_bos_token");
    json_object_del(files->config, "add_eos_token");
    if (!bos && !eos && !files->replaces_template)
        return YOKE_OK;
    char single[16], pair[48];
    const char *before = bos ? "bos" : "", *after = eos ? "eos" : "";
    snprintf(single, sizeof single, "%s A %s", before, after);
    snprintf(pair, sizeof pair, "%s | %s B %s", single, before, after);
    return yk_put_template(files, roles, single, pair);
}
