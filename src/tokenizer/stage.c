#include "tokenizer/pipeline.h"

#define KINDS(...)                 \
    (const yk_stage_kind *const[]) \
    {                              \
        __VA_ARGS__, NULL          \
    }

static const struct {
    const char *key, *sequence_key;
    const yk_stage_kind *const *kinds;
} steps[YK_STEP_COUNT] = {
    [YK_NORMALIZER] = {"normalizer", "normalizers",
                       KINDS(&yk_nfc, &yk_nfd, &yk_nfkc, &yk_nfkd, &yk_bert_normalizer,
                             &yk_precompiled, &yk_lowercase, &yk_replace, &yk_prepend, &yk_strip)},
    [YK_PRE_TOKENIZER] = {"pre_tokenizer", "pretokenizers",
                          KINDS(&yk_byte_level_pre_tokenizer, &yk_bert_pre_tokenizer, &yk_metaspace,
                                &yk_split, &yk_digits, &yk_punctuation, &yk_whitespace,
                                &yk_whitespace_split)},
    [YK_MODEL] = {"model", NULL, KINDS(&yk_bpe, &yk_wordpiece, &yk_unigram)},
    [YK_POST_PROCESSOR] = {"post_processor", "processors",
                           KINDS(&yk_byte_level_processing, &yk_bert_processing,
                                 &yk_roberta_processing, &yk_template_processing)},
    [YK_DECODER] = {"decoder", "decoders",
                    KINDS(&yk_byte_level_decoder, &yk_wordpiece_decoder, &yk_metaspace_decoder,
                          &yk_replace_decoder, &yk_byte_fallback, &yk_fuse, &yk_strip_decoder)},
};

int yk_read_flag(const json_t *object, const char *key, bool *value)
{
    const json_t *flag = json_object_get(object, key);
    if (json_is_boolean(flag))
        *value = json_is_true(flag);
    else if (yk_is_set(flag))
        return yk_fail(YOKE_EINVALID, "\"%s\" must be true or false", key);
    return YOKE_OK;
}

yk_text yk_read_text(const json_t *object, const char *key, const char *fallback)
{
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) ? yk_text_of_json(value) : yk_text_of(fallback);
}

static int refuse_type(yk_step step, const char *type)
{
    char known[256] = "";
    for (const yk_stage_kind *const *kind = steps[step].kinds; *kind; kind++) {
        size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", used ? ", " : "", (*kind)->type);
    }
    return yk_fail(YOKE_EUNSUPPORTED, "the type \"%s\" is not supported (yoke has %s); " YK_USE_IDS,
                   type, known);
}

int yk_stages_add(yoke_tokenizer *tokenizer, yk_step step, const yk_stage_kind *kind, void **state)
{
    yk_stages *stages = &tokenizer->steps[step];
    if (stages->count == YK_MAX_STAGES)
        return yk_fail(YOKE_EUNSUPPORTED, "more than %d stages are not supported", YK_MAX_STAGES);
    if (!(*state = yk_alloc(1, kind->state_size)))
        return YOKE_ENOMEM;
    stages->items[stages->count++] = (yk_stage){kind, *state};
    return YOKE_OK;
}

static int add_stage(yoke_tokenizer *tokenizer, yk_step step, const yk_stage_kind *kind,
                     json_t *spec)
{
    void *state;
    YK_TRY(yk_stages_add(tokenizer, step, kind, &state));
    return kind->load ? kind->load(state, spec, tokenizer) : YOKE_OK;
}

static int load_stage(yoke_tokenizer *tokenizer, yk_step step, json_t *spec)
{
    const char *type = json_string_value(json_object_get(spec, "type"));
    if (!type)
        return yk_fail(YOKE_EINVALID, "expected an object with a \"type\"");

    if (steps[step].sequence_key && !strcmp(type, "Sequence")) {
        const json_t *members = json_object_get(spec, steps[step].sequence_key);
        if (!json_is_array(members))
            return yk_fail(YOKE_EINVALID, "a Sequence needs the list \"%s\"",
                           steps[step].sequence_key);
        for (size_t i = 0; i < json_array_size(members); i++)
            YK_TRY(load_stage(tokenizer, step, json_array_get(members, i)));
        return YOKE_OK;
    }
    for (const yk_stage_kind *const *kind = steps[step].kinds; *kind; kind++)
        if (!strcmp(type, (*kind)->type))
            return add_stage(tokenizer, step, *kind, spec);
    return refuse_type(step, type);
}

int yk_stages_load(yoke_tokenizer *tokenizer, yk_step step)
{
    json_t *spec = json_object_get(tokenizer->files.spec, steps[step].key);
    int status = yk_is_set(spec) || step == YK_MODEL ? load_stage(tokenizer, step, spec) : YOKE_OK;
    if (status)
        yk_error_prefix("%s: %s", tokenizer->files.spec_origin, steps[step].key);
    return status;
}

void yk_stages_release(yk_stages *stages)
{
    for (size_t i = 0; i < stages->count; i++) {
        if (stages->items[i].kind->release)
            stages->items[i].kind->release(stages->items[i].state);
        free(stages->items[i].state);
    }
}
