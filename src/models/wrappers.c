#include "models/wrappers.h"

#include "base/printable.h"
#include "hub/layout.h"
#include "hub/model_types.h"

static const yk_wrapper yk_gemma3_wrapper = {
    .model_type = "gemma3",
    .config_class = "Gemma3Config",
    .classes = {[YK_CAUSAL_LM_HEAD] = "Gemma3ForConditionalGeneration",
                [YK_SEQUENCE_CLASS_HEAD] = "Gemma3ForSequenceClassification"},
    .text_type = "gemma3_text",
    .towers = (const char *const[]){"vision_tower", "multi_modal_projector", NULL},
    .idle_key = "final_logit_softcapping",
    .is_tied = true,
};

static const yk_wrapper yk_gemma4_wrapper = {
    .model_type = "gemma4",
    .config_class = "Gemma4Config",
    .classes = {[YK_CAUSAL_LM_HEAD] = "Gemma4ForConditionalGeneration"},
    .text_type = "gemma4_text",
    .towers =
        (const char *const[]){"vision_tower", "audio_tower", "embed_vision", "embed_audio", NULL},
    .is_tied = true,
    .placeholders = {{"image_token_id", 258880},
                     {"audio_token_id", 258881},
                     {"video_token_id", 258884}},
};

/* "mtp" holds layers for speculative decoding, which `transformers` passes over and servers read.
 */
static const yk_wrapper yk_qwen3_5_wrapper = {
    .model_type = "qwen3_5",
    .config_class = "Qwen3_5Config",
    .classes = {[YK_CAUSAL_LM_HEAD] = "Qwen3_5ForConditionalGeneration", YK_CLASSIFIERS("Qwen3_5")},
    .text_type = "qwen3_5_text",
    .towers = (const char *const[]){"visual", "mtp", NULL},
    .loads_bare_text = true,
};

static const yk_wrapper yk_mistral3_wrapper = {
    .model_type = "mistral3",
    .config_class = "Mistral3Config",
    .classes = {[YK_CAUSAL_LM_HEAD] = "Mistral3ForConditionalGeneration"},
    .text_type = "mistral",
    .other_text_type = "ministral3",
    .towers = (const char *const[]){"vision_tower", "multi_modal_projector", NULL},
    .is_tied = true,
};

#define ADDRESS(type, wrapper, ...) &(wrapper),
static const yk_wrapper *const wrappers[] = {YK_WRAPPER_TYPES(ADDRESS) NULL};

/* Patterns for yk_matches(). A head reads these keys from the wrapper's own config, */
#define HEAD_KEYS "classifier_dropout|hidden_dropout|token_classification_bias"

/* these never describe the text model, */
#define OUTER_KEYS                                                                            \
    "@(" HEAD_KEYS "|model_type|architectures|id2label|label2id|?(_)num_labels|problem_type|" \
    "tie_word_embeddings|?(torch_)dtype|transformers_version|yoke_*|*_config|"                \
    "@(image|video|audio|vision|boi|eoi|boa|eoa)_*)"

/* and these always do. */
#define TEXT_KEYS "@(vocab_size|@(bos|eos|pad)_token_id)"

const yk_wrapper *yk_wrapper_at(size_t index)
{
    return index < YK_COUNT(wrappers) ? wrappers[index] : NULL;
}

const yk_wrapper *yk_find_wrapper(const char *model_type)
{
    for (size_t i = 0; model_type && wrappers[i]; i++)
        if (!strcmp(model_type, wrappers[i]->model_type))
            return wrappers[i];
    return NULL;
}

/* Where there is no choice, `transformers` does not read the type that "text_config" names. */
static int set_text_type(const yk_wrapper *wrapper, json_t *text, const char *path)
{
    const char *named = json_string_value(json_object_get(text, "model_type"));
    if (!named || !wrapper->other_text_type)
        return yk_json_put(text, "model_type", json_string(wrapper->text_type));
    if (!strcmp(named, wrapper->text_type) || !strcmp(named, wrapper->other_text_type))
        return YOKE_OK;
    return yk_fail(
        YOKE_EUNSUPPORTED,
        "%s: the text model's type \"%s\" is not supported within %s; yoke has %s and %s", path,
        yk_printable(named).text, wrapper->model_type, wrapper->text_type,
        wrapper->other_text_type);
}

/* The output layer is the wrapper's, and so is the choice to tie it. */
static int take_head_keys(const yk_wrapper *wrapper, json_t *config, json_t *text)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(text, next, key, value)
    {
        if (yk_matches("@(" HEAD_KEYS ")", key))
            json_object_del(text, key);
    }
    json_object_foreach (config, key, value)
        if (yk_matches("@(" HEAD_KEYS "|tie_word_embeddings)", key))
            YK_TRY(yk_json_put(text, key, json_incref(value)));
    const bool is_open = !json_object_get(config, "tie_word_embeddings");
    return is_open && wrapper->is_tied ? yk_json_put(text, "tie_word_embeddings", json_true())
                                       : YOKE_OK;
}

int yk_unwrap_config(const yk_wrapper *wrapper, json_t *config, const char *path, json_t **text)
{
    json_t *given = json_object_get(config, YK_TEXT_CONFIG);
    if (!json_is_object(given))
        return yk_fail(YOKE_EINVALID,
                       "%s has no \"" YK_TEXT_CONFIG
                       "\"; add one that describes the %s model's text "
                       "model",
                       path, wrapper->model_type);
    if (!(*text = yk_json_copy(given)))
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (wrapper->idle_key)
        json_object_del(*text, wrapper->idle_key);
    YK_TRY(set_text_type(wrapper, *text, path));
    return take_head_keys(wrapper, config, *text);
}

yk_family yk_wrap_family(const yk_wrapper *wrapper, const yk_family *text)
{
    yk_family family = *text;
    family.model_type = wrapper->model_type;
    family.config_class = wrapper->config_class;
    for (yk_head head = 0; head < YK_HEAD_COUNT; head++)
        family.classes[head] = wrapper->classes[head];
    return family;
}

int yk_set_config_key(json_t *object, const char *key, json_t *value)
{
    if (!json_is_null(value))
        return yk_json_put(object, key, json_incref(value));
    json_object_del(object, key);
    return YOKE_OK;
}

int yk_set_wrapped_key(json_t *config, const char *key, json_t *value)
{
    const size_t prefix = strlen(YK_TEXT_CONFIG ".");
    const bool is_dotted = !strncmp(key, YK_TEXT_CONFIG ".", prefix);
    if (!is_dotted && (json_object_get(config, key) || yk_matches(OUTER_KEYS, key))) {
        YK_TRY(yk_set_config_key(config, key, value));
        if (!yk_matches(TEXT_KEYS, key))
            return YOKE_OK;
    }
    json_t *text = yk_json_copy(json_object_get(config, YK_TEXT_CONFIG));
    YK_TRY(yk_json_put(config, YK_TEXT_CONFIG, text));
    return yk_set_config_key(text, is_dotted ? key + prefix : key, value);
}

/* Generation takes its ids from the outer config first, but the text model computes by its own. */
json_t *yk_wrapped_key(const json_t *config, const char *key)
{
    json_t *outer = yk_json_field(config, key);
    if (!yk_find_wrapper(json_string_value(json_object_get(config, "model_type"))))
        return outer;
    json_t *inner = yk_json_field(json_object_get(config, YK_TEXT_CONFIG), key);
    if (!strcmp(key, "vocab_size") || !strcmp(key, "pad_token_id"))
        return inner;
    return outer || !yk_matches("@(" TEXT_KEYS "|?(torch_)dtype)", key) ? outer : inner;
}

bool yk_is_in_tower(const yk_wrapper *wrapper, const char *name)
{
    if (!wrapper)
        return false;
    if (!strncmp(name, YK_BARE_TEXT, strlen(YK_BARE_TEXT)))
        name += strlen(YK_BARE_TEXT);
    const size_t length = strcspn(name, ".");
    for (const char *const *tower = wrapper->towers; *tower; tower++)
        if (strlen(*tower) == length && !strncmp(name, *tower, length))
            return true;
    return false;
}
