#include "models/generation_config.h"

#define FILE_NAME "generation_config.json"

const yk_generation_key yk_generation_keys[] = {
    {"bad_words_ids", YK_HONOURED, 0},
    {"begin_suppress_tokens", YK_HONOURED, 0},
    {"bos_token_id", YK_HONOURED, 0},
    {"decoder_start_token_id", YK_HONOURED, 0},
    {"do_sample", YK_HONOURED, 0},
    {"early_stopping", YK_HONOURED, 0},
    {"encoder_no_repeat_ngram_size", YK_HONOURED, 0},
    {"encoder_repetition_penalty", YK_HONOURED, 0},
    {"eos_token_id", YK_HONOURED, 0},
    {"epsilon_cutoff", YK_HONOURED, 0},
    {"eta_cutoff", YK_HONOURED, 0},
    {"exponential_decay_length_penalty", YK_HONOURED, 0},
    {"forced_bos_token_id", YK_HONOURED, 0},
    {"forced_eos_token_id", YK_HONOURED, 0},
    {"length_penalty", YK_HONOURED, 0},
    {"max_length", YK_HONOURED, 0},
    {"max_new_tokens", YK_HONOURED, 0},
    {"min_length", YK_HONOURED, 0},
    {"min_new_tokens", YK_HONOURED, 0},
    {"min_p", YK_HONOURED, 0},
    {"no_repeat_ngram_size", YK_HONOURED, 0},
    {"num_beams", YK_HONOURED, 0},
    {"pad_token_id", YK_HONOURED, 0},
    {"renormalize_logits", YK_HONOURED, 0},
    {"repetition_penalty", YK_HONOURED, 0},
    {"sequence_bias", YK_HONOURED, 0},
    {"suppress_tokens", YK_HONOURED, 0},
    {"temperature", YK_HONOURED, 0},
    {"top_k", YK_HONOURED, 0},
    {"top_p", YK_HONOURED, 0},
    {"typical_p", YK_HONOURED, 0},

    {"assistant_confidence_threshold", YK_WITHOUT_EFFECT, 0},
    {"assistant_early_exit", YK_WITHOUT_EFFECT, 0},
    {"assistant_lookbehind", YK_WITHOUT_EFFECT, 0},
    {"cache_config", YK_WITHOUT_EFFECT, 0},
    {"cache_implementation", YK_WITHOUT_EFFECT, 0},
    {"compile_config", YK_WITHOUT_EFFECT, 0},
    {"continuous_batching_config", YK_WITHOUT_EFFECT, 0},
    {"disable_compile", YK_WITHOUT_EFFECT, 0},
    {"is_assistant", YK_WITHOUT_EFFECT, 0},
    {"low_memory", YK_WITHOUT_EFFECT, 0},
    {"max_cache_len", YK_WITHOUT_EFFECT, 0},
    {"max_matching_ngram_size", YK_WITHOUT_EFFECT, 0},
    {"num_assistant_tokens", YK_WITHOUT_EFFECT, 0},
    {"num_assistant_tokens_schedule", YK_WITHOUT_EFFECT, 0},
    {"output_attentions", YK_WITHOUT_EFFECT, 0},
    {"output_hidden_states", YK_WITHOUT_EFFECT, 0},
    {"output_logits", YK_WITHOUT_EFFECT, 0},
    {"output_scores", YK_WITHOUT_EFFECT, 0},
    {"prefill_chunk_size", YK_WITHOUT_EFFECT, 0},
    {"prompt_lookup_num_tokens", YK_WITHOUT_EFFECT, 0},
    {"remove_invalid_values", YK_WITHOUT_EFFECT, 0},
    {"return_dict_in_generate", YK_WITHOUT_EFFECT, 0},
    {"speculation_type", YK_WITHOUT_EFFECT, 0},
    {"target_lookbehind", YK_WITHOUT_EFFECT, 0},
    {"transformers_version", YK_WITHOUT_EFFECT, 0},
    {"use_cache", YK_WITHOUT_EFFECT, 0},
    {"use_mtp", YK_WITHOUT_EFFECT, 0},

    {"assistant_ensemble_weight", YK_LACKING, 0},
    {"constraints", YK_LACKING, 0},
    {"dola_layers", YK_LACKING, 0},
    {"force_words_ids", YK_LACKING, 0},
    {"forced_decoder_ids", YK_LACKING, 0},
    {"guidance_scale", YK_LACKING, 1},
    {"max_time", YK_LACKING, 0},
    {"num_return_sequences", YK_LACKING, 1},
    {"penalty_alpha", YK_LACKING, 0},
    {"stop_strings", YK_LACKING, 0},
    {"token_healing", YK_LACKING, 0},
    {"watermarking_config", YK_LACKING, 0},

    {"top_h", YK_LACKING_IF_SAMPLED, 0},

    {"diversity_penalty", YK_LACKING_WITH_BEAMS, 0},
    {"num_beam_groups", YK_LACKING_WITH_BEAMS, 1},
    {0},
};

const yk_generation_key *yk_find_generation_key(const char *name)
{
    for (const yk_generation_key *key = yk_generation_keys; key->name; key++)
        if (!strcmp(key->name, name))
            return key;
    return NULL;
}

/* Older models keep these keys in config.json, where `transformers` still looks for them. */
static int make_of_config(json_t **out, const yoke_config *config)
{
    const yk_model_shape *shape = &config->shape;
    json_t *made = *out = json_object();
    YK_TRY(yk_json_put(made, "_from_model_config", json_true()));
    if (shape->encoder_blocks) {
        YK_TRY(yk_json_put(made, "decoder_start_token_id", json_integer(shape->decoder_start_id)));
        YK_TRY(yk_json_put(made, "eos_token_id", json_integer(shape->eos_id)));
    }
    for (const yk_generation_key *key = yk_generation_keys; key->name; key++) {
        json_t *value = yk_wrapped_key(config->json, key->name);
        if (value && key->support != YK_WITHOUT_EFFECT)
            YK_TRY(yk_json_put(made, key->name, json_incref(value)));
    }
    return YOKE_OK;
}

/* As in `transformers`, they hold only for a model that has no files. */
static int add_class_defaults(json_t *generation, const yoke_config *config)
{
    json_auto_t *defaults = NULL;
    const char *key;
    json_t *value;
    if (config->family->generation_defaults)
        YK_TRY(
            yk_json_parse_object(config->family->generation_defaults, "the defaults", &defaults));
    json_object_foreach (defaults, key, value)
        if (!json_object_get(config->json, key))
            YK_TRY(yk_json_put(generation, key, json_incref(value)));
    return YOKE_OK;
}

int yk_generation_config_load(json_t **out, yk_repo *own, yk_repo *base, const yoke_config *config)
{
    YK_AUTO_FREE char *path = NULL;
    if (own)
        YK_TRY(yk_repo_find(own, FILE_NAME, &path));
    if (!path && base)
        YK_TRY(yk_repo_find(base, FILE_NAME, &path));
    if (path)
        return yk_json_read(path, out);
    YK_TRY(make_of_config(out, config));
    return own || base ? YOKE_OK : add_class_defaults(*out, config);
}

int64_t yk_longest_target(const yoke_config *config)
{
    const json_t *inputs = json_object_get(config->json, YK_INPUTS_KEY);
    json_int_t longest = YK_MAX(json_integer_value(json_object_get(inputs, "longest_target")),
                                json_integer_value(json_object_get(inputs, "max_target_length")));
    return config->shape.encoder_blocks ? YK_MIN(YK_MAX(longest, 0), INT32_MAX - 1) : 0;
}

int yk_make_room_for_targets(json_t *generation_config, const yoke_config *config)
{
    int64_t longest = config->changes.longest_row ? yk_longest_target(config) : 0;
    const char *key =
        yk_json_field(generation_config, "max_new_tokens") ? "max_new_tokens" : "max_length";
    const json_t *limit = yk_json_field(generation_config, key);
    int64_t needed = longest + !strcmp(key, "max_length"); /* which counts the start token */
    bool is_short = longest && limit && json_number_value(limit) < (double)needed;
    return is_short ? yk_json_put(generation_config, key, json_integer(needed)) : YOKE_OK;
}

int yk_add_stop_id(json_t *generation_config, int32_t id)
{
    json_t *eos = yk_json_field(generation_config, "eos_token_id");
    json_auto_t *ids = json_is_array(eos) ? yk_json_copy(eos) : json_pack("[O*]", eos);
    for (size_t i = 0; i < json_array_size(ids); i++)
        if (json_integer_value(json_array_get(ids, i)) == id)
            return YOKE_OK;
    YK_TRY(yk_json_push(ids, json_integer(id)));
    return yk_json_put(generation_config, "eos_token_id", json_incref(ids));
}
