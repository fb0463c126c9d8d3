#include "generate/settings.h"

#include <float.h>
#include <math.h>

#include "base/printable.h"
#include "models/generation_config.h"

/* The default limits. A call from a script has that of `transformers`. */
enum { USUAL_NEW_TOKENS = 1024, USUAL_NEW_TOKENS_OF_A_CALL = 20, MOST_BEAMS = 1024 };

/* It keeps its first error. */
typedef struct {
    const yoke_model *model;
    const yoke_options *options;
    const yoke_generate_call *call;
    json_t *given; /* the keys that overrule the model's */
    int status;
} reader;

/* NULL if the key is unset, or the caller has unset it with a null. */
static const json_t *value_of(const reader *r, const char *key)
{
    const json_t *given = json_object_get(r->given, key);
    return yk_json_field(given ? r->given : r->model->generation_config, key);
}

static const char *source_of(const reader *r, const char *key)
{
    return !json_object_get(r->given, key) ? "generation_config.json"
           : r->call                       ? "generate()"
                                           : "--generation_config";
}

static void reject(reader *r, const char *key, const char *wanted)
{
    if (!r->status)
        r->status = yk_fail(YOKE_EINVALID, "%s: \"%s\" must be %s", source_of(r, key), key, wanted);
}

static double read_number(reader *r, const char *key, double usual, double least, double most)
{
    const json_t *value = value_of(r, key);
    double number = json_number_value(value);
    if (value && json_is_number(value) && number >= least && number <= most)
        return number;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a number from %.10g to %.10g", least, most);
    if (value)
        reject(r, key, wanted);
    return usual;
}

static int64_t read_integer(reader *r, const char *key, int64_t usual, int64_t least, int64_t most)
{
    double number = read_number(r, key, (double)usual, (double)least, (double)most);
    if (number != (double)(int64_t)number)
        reject(r, key, "a whole number");
    return (int64_t)number;
}

/* An option that is given wins over the key of its name, and else supplies the default. */
#define READ(r, kind, name, least, most)               \
    (YK_GIVEN((r)->options, name) ? (r)->options->name \
                                  : read_##kind(r, #name, (r)->options->name, least, most))

/* One id or a list of them. An id outside the vocabulary is never chosen, so it is left out. */
static void read_ids(reader *r, const char *key, const json_t *value, yk_ids *ids)
{
    size_t count = json_is_array(value) ? json_array_size(value) : value != NULL;
    for (size_t i = 0; i < count && !r->status; i++) {
        const json_t *item = json_is_array(value) ? json_array_get(value, i) : value;
        json_int_t id = json_integer_value(item);
        if (!json_is_integer(item))
            reject(r, key, "a token id, or a list of them");
        else if (id >= 0 && id < yk_output_vocab_size(&r->model->config->shape))
            r->status = yk_list_push(ids, (int32_t)id);
    }
}

static const json_t *special_token(const reader *r, const char *key)
{
    const json_t *value = value_of(r, key);
    return value ? value : yk_wrapped_key(r->model->config->json, key);
}

static void read_tokens(reader *r, yk_generation_settings *s)
{
    const yk_model_shape *shape = &r->model->config->shape;
    const json_t *bos = special_token(r, "bos_token_id");
    s->bos_token_id = json_is_integer(bos) ? (int32_t)json_integer_value(bos) : -1;
    if (shape->encoder_blocks)
        s->decoder_start_token_id =
            (int32_t)read_integer(r, "decoder_start_token_id", shape->decoder_start_id, 0,
                                  yk_output_vocab_size(shape) - 1);
    read_ids(r, "eos_token_id", special_token(r, "eos_token_id"), &s->eos_token_id);
    read_ids(r, "forced_bos_token_id", value_of(r, "forced_bos_token_id"), &s->forced_bos_token_id);
    read_ids(r, "forced_eos_token_id", value_of(r, "forced_eos_token_id"), &s->forced_eos_token_id);
    read_ids(r, "suppress_tokens", value_of(r, "suppress_tokens"), &s->suppress_tokens);
    read_ids(r, "begin_suppress_tokens", value_of(r, "begin_suppress_tokens"),
             &s->begin_suppress_tokens);
}

/* A sequence with an id outside the vocabulary never comes up, so it is left out. */
static void add_sequence(reader *r, const char *key, const json_t *ids, float bias,
                         yk_biased_sequences *list)
{
    yk_biased_sequence sequence = {.bias = bias};
    if (!json_array_size(ids))
        reject(r, key, "a list, with a list of token ids in each item");
    read_ids(r, key, ids, &sequence.ids);
    const bool is_whole = !r->status && sequence.ids.count == json_array_size(ids);
    if (is_whole)
        r->status = yk_list_push(list, sequence);
    if (!is_whole || r->status)
        free(sequence.ids.items);
}

static const json_t *list_of(reader *r, const char *key)
{
    const json_t *value = value_of(r, key);
    if (value && !json_is_array(value))
        reject(r, key, "a list");
    return value;
}

static bool is_lone_eos(const yk_generation_settings *s, const json_t *ids)
{
    for (size_t i = 0; json_array_size(ids) == 1 && i < s->eos_token_id.count; i++)
        if (json_integer_value(json_array_get(ids, 0)) == s->eos_token_id.items[i])
            return true;
    return false;
}

static void read_sequences(reader *r, yk_generation_settings *s)
{
    const json_t *banned = list_of(r, "bad_words_ids"), *biased = list_of(r, "sequence_bias");
    for (size_t i = 0; i < json_array_size(banned); i++)
        if (!is_lone_eos(s, json_array_get(banned, i)))
            add_sequence(r, "bad_words_ids", json_array_get(banned, i), -INFINITY,
                         &s->bad_words_ids);
    for (size_t i = 0; i < json_array_size(biased); i++) {
        const json_t *pair = json_array_get(biased, i), *bias = json_array_get(pair, 1);
        const double value = json_number_value(bias);
        if (!json_is_number(bias))
            reject(r, "sequence_bias", "a list of pairs of token ids and a number");
        add_sequence(r, "sequence_bias", json_array_get(pair, 0),
                     value < -FLT_MAX ? -INFINITY : (float)fmin(value, FLT_MAX), &s->sequence_bias);
    }
}

static void read_decay(reader *r, yk_generation_settings *s)
{
    const char *key = "exponential_decay_length_penalty";
    const json_t *pair = list_of(r, key), *start = json_array_get(pair, 0);
    s->decay_start = json_integer_value(start);
    s->decay_factor = pair ? json_number_value(json_array_get(pair, 1)) : 1;
    if (pair && (!json_is_integer(start) || s->decay_start < 0 || s->decay_factor <= 0))
        reject(r, key, "a number of tokens and a factor above 0");
}

/* Takes the limit from `layer`, if that has one. */
static bool read_limit_of(reader *r, const json_t *layer, yk_generation_settings *s)
{
    if (yk_json_field(layer, "max_new_tokens"))
        s->max_new_tokens = read_integer(r, "max_new_tokens", 0, 1, INT32_MAX);
    if (!s->max_new_tokens && yk_json_field(layer, "max_length"))
        s->max_length = read_integer(r, "max_length", 0, 1, INT32_MAX);
    return s->max_new_tokens || s->max_length;
}

/* Returns what has set the limit, or NULL if the caller has set none. */
static const char *read_given_limit(reader *r, yk_generation_settings *s)
{
    const yoke_options *options = r->options;
    if (YK_GIVEN(options, max_new_tokens)) {
        s->max_new_tokens = options->max_new_tokens;
        return "--max_new_tokens";
    }
    if (options->generation_max_length) {
        s->max_length = options->generation_max_length;
        return "--generation_max_length";
    }
    if (read_limit_of(r, r->given, s))
        return "--generation_config";
    if (options->max_target_length && r->model->config->shape.encoder_blocks) {
        s->max_length = YK_MAX(options->max_target_length, 2);
        return "--max_target_length";
    }
    return NULL;
}

static const char *read_models_limit(reader *r, yk_generation_settings *s)
{
    const yoke_config *config = r->model->config;
    json_int_t trained = json_integer_value(
        json_object_get(json_object_get(config->json, YK_INPUTS_KEY), "max_target_length"));
    bool remembers = trained > 0 && config->shape.encoder_blocks;
    /* A script may have set its model's generation config, so there that comes first. */
    if ((r->call || !remembers) && read_limit_of(r, r->model->generation_config, s))
        return "generation_config.json";
    if (remembers) {
        s->max_length = YK_MIN(YK_MAX(trained, 2), INT32_MAX);
        return "the --max_target_length of training";
    }
    int64_t usual = r->call ? USUAL_NEW_TOKENS_OF_A_CALL : USUAL_NEW_TOKENS;
    s->max_new_tokens = YK_MAX(usual, yk_longest_target(config));
    return "default";
}

static void read_lengths(reader *r, yk_generation_settings *s)
{
    s->limit_source = read_given_limit(r, s);
    s->is_limit_given = s->limit_source != NULL;
    if (!s->is_limit_given)
        s->limit_source = read_models_limit(r, s);
    s->min_new_tokens = read_integer(r, "min_new_tokens", -1, 0, INT32_MAX);
    s->min_length = read_integer(r, "min_length", 0, 0, INT32_MAX);
}

/* An option for beams or for sampling turns the model's wish for the other off. */
static void read_search(reader *r, yk_generation_settings *s)
{
    const yoke_options *options = r->options;
    const json_t *samples = value_of(r, "do_sample");
    if (samples && !json_is_boolean(samples))
        reject(r, "do_sample", "true or false");
    s->do_sample = YK_GIVEN(options, do_sample) ? options->do_sample
                                                : json_is_true(samples) && options->num_beams == 1;
    s->num_beams =
        options->do_sample ? options->num_beams : READ(r, integer, num_beams, 1, MOST_BEAMS);
    s->repetition_penalty = READ(r, number, repetition_penalty, 1e-6, 1e6);
    s->no_repeat_ngram_size = READ(r, integer, no_repeat_ngram_size, 0, INT32_MAX);
    s->encoder_repetition_penalty = read_number(r, "encoder_repetition_penalty", 1, 1e-6, 1e6);
    s->encoder_no_repeat_ngram_size =
        read_integer(r, "encoder_no_repeat_ngram_size", 0, 0, INT32_MAX);
    s->renormalize_logits = json_is_true(value_of(r, "renormalize_logits"));
}

static void read_sampling(reader *r, yk_generation_settings *s)
{
    s->temperature = READ(r, number, temperature, 1e-6, 1e6);
    s->top_k = READ(r, integer, top_k, 0, INT32_MAX);
    s->top_p = READ(r, number, top_p, 0, 1);
    s->min_p = read_number(r, "min_p", 0, 0, 1);
    s->typical_p = read_number(r, "typical_p", 1, 0, 1);
    s->epsilon_cutoff = read_number(r, "epsilon_cutoff", 0, 0, 1);
    s->eta_cutoff = read_number(r, "eta_cutoff", 0, 0, 1);
}

static void read_beams(reader *r, yk_generation_settings *s)
{
    const json_t *stops = value_of(r, "early_stopping");
    s->length_penalty = READ(r, number, length_penalty, -100, 100);
    if (json_is_string(stops) && !strcmp(json_string_value(stops), "never"))
        s->early_stopping = YK_WHEN_NO_BEAM_COULD_LEAD;
    else if (json_is_true(stops))
        s->early_stopping = YK_AT_ONCE;
    else if (stops && !json_is_false(stops))
        reject(r, "early_stopping", "true, false or \"never\"");
}

static int check_options(const reader *r, const yk_generation_settings *s)
{
    const yoke_options *options = r->options;
    const char *sampling = options->temperature != 1                        ? "temperature"
                           : options->top_p != 1                            ? "top_p"
                           : YK_GIVEN(options, top_k) && options->top_k > 1 ? "top_k"
                                                                            : NULL;
    if (sampling && !s->do_sample)
        return yk_fail(YOKE_EINVALID, "--%s applies only to sampling; add --do_sample", sampling);
    if (r->call && r->call->texts_per_row > (size_t)s->num_beams)
        return yk_fail(
            YOKE_EINVALID,
            "num_return_sequences cannot be above num_beams, unless that is 1 and do_sample is on");
    if (options->length_penalty != 1 && s->num_beams == 1)
        return yk_fail(YOKE_EINVALID, "--length_penalty applies only to beams; add --num_beams");
    if (options->generation_max_length && YK_GIVEN(options, max_new_tokens))
        return yk_fail(YOKE_EINVALID,
                       "give only one of --generation_max_length and --max_new_tokens");
    if (options->generation_max_length && !r->model->config->shape.encoder_blocks)
        return yk_fail(YOKE_EINVALID,
                       "--generation_max_length is for seq2seq; use --max_new_tokens");
    return YOKE_OK;
}

static bool is_off(const json_t *value, double neutral)
{
    if (json_is_number(value))
        return json_number_value(value) == neutral;
    return !value || json_is_null(value) || json_is_false(value) ||
           (json_is_array(value) && !json_array_size(value)) ||
           (json_is_object(value) && !json_object_size(value));
}

static int refuse(const reader *r, const char *key)
{
    const yk_printable_text name = yk_printable(key);
    if (json_object_get(r->given, key))
        return yk_fail(YOKE_EUNSUPPORTED, "%s: yoke cannot honour %s; remove it", source_of(r, key),
                       name.text);
    return yk_fail(YOKE_EUNSUPPORTED,
                   r->call ? "generation_config.json: yoke cannot honour %s; set "
                             "model.generation_config.%s to None"
                           : "generation_config.json: yoke cannot honour %s; to generate without "
                             "it, add --generation_config '{\"%s\": null}'",
                   name.text, name.text);
}

/* As in `transformers`, a key that nothing reads may lie in the model's file, but not be given. */
static int check_keys(const reader *r, const yk_generation_settings *s)
{
    for (const yk_generation_key *key = yk_generation_keys; key->name; key++) {
        bool is_lacking = key->support == YK_LACKING ||
                          (key->support == YK_LACKING_IF_SAMPLED && s->do_sample) ||
                          (key->support == YK_LACKING_WITH_BEAMS && s->num_beams > 1);
        if (is_lacking && !is_off(value_of(r, key->name), key->neutral))
            return refuse(r, key->name);
    }
    const char *name;
    const json_t *value;
    json_object_foreach (r->given, name, value)
        if (!yk_find_generation_key(name) && *name != '_' && !is_off(value, 0))
            return refuse(r, name);
    return YOKE_OK;
}

static int read_given(const yoke_options *options, const yoke_generate_call *call, json_t **given)
{
    if (call)
        return yk_json_parse_object(call->arguments, "generate()", given);
    const char *text = options->generation_config;
    if (text && *text != '{')
        return yk_json_read(text, given);
    return yk_json_parse_object(text ? text : "{}", "--generation_config", given);
}

int yk_generation_settings_read(yk_generation_settings *settings, const yoke_model *model,
                                const yoke_options *options, const yoke_generate_call *call)
{
    json_auto_t *given = NULL;
    *settings = (yk_generation_settings){0};
    YK_TRY(read_given(options, call, &given));
    reader r = {.model = model, .options = options, .call = call, .given = given};
    read_tokens(&r, settings);
    read_sequences(&r, settings);
    read_decay(&r, settings);
    read_lengths(&r, settings);
    read_search(&r, settings);
    if (settings->do_sample)
        read_sampling(&r, settings);
    if (settings->num_beams > 1)
        read_beams(&r, settings);
    YK_TRY(r.status);
    YK_TRY(check_options(&r, settings));
    return check_keys(&r, settings);
}

static void free_sequences(yk_biased_sequences *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i].ids.items);
    free(list->items);
}

void yk_generation_settings_release(yk_generation_settings *settings)
{
    free(settings->eos_token_id.items);
    free(settings->forced_bos_token_id.items);
    free(settings->forced_eos_token_id.items);
    free(settings->suppress_tokens.items);
    free(settings->begin_suppress_tokens.items);
    free_sequences(&settings->sequence_bias);
    free_sequences(&settings->bad_words_ids);
}
