/* Gives a model that is to be trained its tokenizer's BOS, EOS and padding ids. */
#include "models/special_tokens.h"

#include "base/log.h"
#include "models/generation_config.h"

static int32_t if_in_vocabulary(const yoke_config *config, int32_t id)
{
    return id >= 0 && id < config->shape.vocab_size ? id : -1;
}

void yoke_config_align_special_tokens(yoke_config *config, int32_t bos, int32_t eos, int32_t pad)
{
    const yk_model_shape *shape = &config->shape;
    /* An encoder neither generates nor pools by these ids, and RoBERTa's positions follow one. */
    if (!shape->is_causal && !shape->encoder_blocks)
        return;
    if (config->changes.has_first_rules && config->head == YK_SEQUENCE_CLASS_HEAD)
        return;
    /* Without a padding id, `transformers` cannot find where a batch's rows end. */
    if (pad < 0 && shape->pad_id < 0 && yk_is_classifier_head(config->head))
        pad = eos;
    /* The decoder then starts with the padding token, which must stay the one that it knows. */
    if (shape->encoder_blocks && !yk_json_field(config->json, "decoder_start_token_id"))
        pad = -1;
    /* With another id, M2M100 would be saved with other positions than it was trained with. */
    if (shape->positions_follow_pad)
        pad = -1;
    config->changes.bos_id = if_in_vocabulary(config, bos);
    config->changes.eos_id = if_in_vocabulary(config, eos);
    config->changes.pad_id = if_in_vocabulary(config, pad);
}

void yoke_config_train_padding(yoke_config *config)
{
    config->changes.trains_padding = true;
}

int32_t yoke_config_pad_id(const yoke_config *config)
{
    return config->changes.pad_id >= 0 ? config->changes.pad_id : config->shape.pad_id;
}

/* Sets to[key] to `id`, unless that is -1, or from[key] is or lists it. */
static int put_if_new(json_t *to, const json_t *from, const char *key, int32_t id)
{
    const json_t *known = yk_wrapped_key(from, key);
    bool is_known = json_is_integer(known) && json_integer_value(known) == id;
    for (size_t i = 0; i < json_array_size(known); i++)
        is_known |= json_integer_value(json_array_get(known, i)) == id;
    return id < 0 || is_known ? YOKE_OK : yk_json_put(to, key, json_integer(id));
}

static int list_new_ids(const yoke_config *config, json_t *ids)
{
    YK_TRY(put_if_new(ids, config->json, "bos_token_id", config->changes.bos_id));
    YK_TRY(put_if_new(ids, config->json, "eos_token_id", config->changes.eos_id));
    return put_if_new(ids, config->json, "pad_token_id", config->changes.pad_id);
}

int yk_align_generation_config(json_t *generation, const yoke_config *config)
{
    const yk_config_changes *changes = &config->changes;
    YK_TRY(put_if_new(generation, generation, "bos_token_id", changes->bos_id));
    YK_TRY(put_if_new(generation, generation, "pad_token_id", changes->pad_id));
    if (changes->forces_first_token && changes->first_token >= yk_output_vocab_size(&config->shape))
        return yk_fail(YOKE_EINVALID,
                       "the token to start with, %d, is outside the model's vocabulary; use the "
                       "model's own tokenizer",
                       changes->first_token);
    if (changes->forces_first_token)
        YK_TRY(yk_json_put(generation, "forced_bos_token_id", json_integer(changes->first_token)));
    if (changes->eos_id < 0)
        return YOKE_OK;
    /* The model goes on stopping at what it stopped at before. */
    json_t *earlier = yk_wrapped_key(config->json, "eos_token_id");
    if (earlier && !yk_json_field(generation, "eos_token_id"))
        YK_TRY(yk_json_put(generation, "eos_token_id", json_incref(earlier)));
    return yk_add_stop_id(generation, changes->eos_id);
}

int yk_apply_special_tokens(yoke_config *config)
{
    json_auto_t *ids = json_object();
    YK_TRY(list_new_ids(config, ids));
    const char *key;
    json_t *id;
    json_object_foreach (ids, key, id) {
        YK_TRY((config->wrapper ? yk_set_wrapped_key : yk_set_config_key)(config->json, key, id));
        yk_log_info("config     %s becomes %lld, as in the tokenizer", key,
                    (long long)json_integer_value(id));
    }
    /* A classifier finds by them the token at which it reads a row. As in Trainer, a new padding
     * token's embedding is still trained. */
    yk_model_shape *shape = &config->shape;
    shape->masked_label_id = yoke_config_pad_id(config);
    if (config->changes.trains_padding)
        shape->pad_is_fixed = false;
    if (config->head == YK_SEQUENCE_CLASS_HEAD && shape->is_causal &&
        json_object_get(ids, "pad_token_id")) {
        shape->pad_id = config->changes.pad_id;
        shape->pad_is_fixed = false;
    }
    if (config->head == YK_SEQUENCE_CLASS_HEAD && shape->encoder_blocks &&
        config->changes.eos_id >= 0)
        shape->eos_id = config->changes.eos_id;
    return YOKE_OK;
}

int yoke_config_describe_alignment(const yoke_config *config, const char *generation_config,
                                   char **json)
{
    json_auto_t *ids = json_object(), *generation = NULL;
    *json = NULL;
    YK_TRY(list_new_ids(config, ids));
    YK_TRY(yk_json_parse_object(generation_config, "the generation config", &generation));
    YK_TRY(yk_align_generation_config(generation, config));
    json_auto_t *all = json_pack("{sO sO}", "config", ids, "generation_config", generation);
    return yk_json_print(all, json);
}
