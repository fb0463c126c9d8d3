#include "models/rope.h"

#include <math.h>

#include "base/printable.h"

#define LARGE 1e30

/* The scaling's own settings, and what every kind needs. */
typedef struct {
    yk_settings own;
    double base, first_length; /* the context that the model was first trained with */
    int32_t width;             /* of a head's columns that turn */
} scaling;

static double positive(scaling *s, const char *key, double fallback)
{
    double value = yk_setting_number(&s->own, key, fallback, LARGE);
    if (value <= 0)
        yk_settings_fail(&s->own, YOKE_EINVALID, "the RoPE scaling needs a positive \"%s\"", key);
    return value > 0 ? value : 1;
}

/* Slows frequency i down by `factor`, to a share from 0 to 1. */
static void stretch(yk_rope *rope, int32_t i, double factor, double share)
{
    share = fmin(fmax(share, 0), 1);
    rope->frequencies[i] = (float)(rope->frequencies[i] * (1 - share + share / factor));
}

static void scale_like_llama3(yk_rope *rope, scaling *s)
{
    double factor = positive(s, "factor", 0), low = positive(s, "low_freq_factor", 0);
    double high = positive(s, "high_freq_factor", 0);
    for (int32_t i = 0; i < rope->rotation.pairs; i++) {
        double turns = s->first_length * rope->frequencies[i] / (2 * M_PI);
        stretch(rope, i, factor, (high - turns) / (high - low));
    }
}

/* Which frequency makes this many turns over the first context. */
static double index_with_turns(const scaling *s, double turns)
{
    return s->width * log(s->first_length / (2 * M_PI * turns)) / (2 * log(s->base));
}

static double yarn_magnitude(double factor, double weight)
{
    return factor <= 1 ? 1 : 0.1 * weight * log(factor) + 1;
}

static void scale_like_yarn(yk_rope *rope, scaling *s, int32_t *max_length)
{
    double factor = positive(s, "factor", *max_length / s->first_length);
    double first = index_with_turns(s, positive(s, "beta_fast", 32));
    double last = index_with_turns(s, positive(s, "beta_slow", 1));
    bool whole = yk_setting_flag(&s->own, "truncate", true);
    first = fmax(whole ? floor(first) : first, 0);
    last = fmin(whole ? ceil(last) : last, s->width - 1);
    for (int32_t i = 0; i < rope->rotation.pairs; i++)
        stretch(rope, i, factor, (i - first) / (first == last ? 0.001 : last - first));

    double above = yk_setting_number(&s->own, "mscale", 0, LARGE);
    double below = yk_setting_number(&s->own, "mscale_all_dim", 0, LARGE);
    double usual = above > 0 && below > 0
                       ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below)
                       : yarn_magnitude(factor, 1);
    rope->rotation.scale = (float)positive(s, "attention_factor", usual);
    *max_length = (int32_t)fmin(fmax(*max_length, factor * s->first_length), 1 << 22);
}

/* Each step is rounded as PyTorch's is, since positions magnify the last digit. */
static float wavelength(const scaling *s, int32_t i)
{
    return powf((float)s->base, (float)(2 * i) / (float)s->width);
}

static void read_factors(scaling *s, const char *key, float *frequencies, int32_t pairs)
{
    const json_t *factors = yk_json_field(s->own.json, key);
    for (int32_t i = 0; i < pairs; i++) {
        const float factor = (float)json_number_value(json_array_get(factors, i));
        if (json_array_size(factors) == (size_t)pairs && factor > 0)
            frequencies[i] = 1 / (factor * wavelength(s, i));
        else
            yk_settings_fail(&s->own, YOKE_EINVALID,
                             "the RoPE scaling's \"%s\" must be a list of %d positive numbers", key,
                             pairs);
    }
}

static void scale_like_longrope(yk_rope *rope, scaling *s, int32_t max_length)
{
    const int32_t pairs = rope->rotation.pairs;
    const double factor = positive(s, "factor", max_length / s->first_length);
    read_factors(s, "short_factor", rope->frequencies, pairs);
    read_factors(s, "long_factor", rope->frequencies + pairs, pairs);
    rope->rotation.short_length = (int32_t)s->first_length;
    rope->rotation.scale = (float)positive(
        s, "attention_factor", factor <= 1 ? 1 : sqrt(1 + log(factor) / log(s->first_length)));
}

static void apply(yk_rope *rope, scaling *s, const char *type, int32_t *max_length)
{
    if (!strcmp(type, "linear") || !strcmp(type, "proportional")) {
        const double factor = positive(s, "factor", strcmp(type, "linear") ? 1 : 0);
        for (int32_t i = 0; i < rope->rotation.pairs; i++)
            stretch(rope, i, factor, 1);
    } else if (!strcmp(type, "llama3")) {
        scale_like_llama3(rope, s);
    } else if (!strcmp(type, "yarn")) {
        scale_like_yarn(rope, s, max_length);
    } else if (!strcmp(type, "longrope")) {
        scale_like_longrope(rope, s, *max_length);
    } else if (strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0) {
        /* Dynamic scaling starts only beyond max_position_embeddings, where no row goes. */
        yk_settings_fail(
            &s->own, YOKE_EUNSUPPORTED,
            "the rope_type \"%s\" is not supported; yoke has default, linear, dynamic, "
            "llama3, yarn, longrope and proportional",
            yk_printable(type).text);
    }
}

/* In double precision, since its product with a head's width is rounded down. */
static double read_share(yk_settings *settings, const char *key, double fallback)
{
    yk_setting_number(settings, key, fallback, 1);
    const json_t *value = yk_json_field(settings->json, key);
    return value && !settings->status ? json_number_value(value) : fallback;
}

/* The object of RoPE's settings, or NULL. Where each layer type has one, "rope_scaling" adds to it;
 * elsewhere it takes its place. The caller owns the result. */
static json_t *read_parameters(yk_settings *settings, const yk_rope_source *source)
{
    json_t *parameters = yk_json_field(settings->json, "rope_parameters");
    json_t *scaled = source->ignores_scaling ? NULL : yk_json_field(settings->json, "rope_scaling");
    json_t *chosen = json_object_size(scaled) ? scaled : parameters;
    if ((parameters && !json_is_object(parameters)) || (scaled && !json_is_object(scaled)) ||
        (!source->layer_type && json_object_get(chosen, "full_attention")))
        yk_settings_fail(settings, YOKE_EUNSUPPORTED, "\"rope_parameters\" must be one object %s",
                         source->layer_type ? "for each layer type" : "for all layers");
    if (!chosen && source->fallback)
        return json_loads(source->fallback, 0, NULL);
    if (!source->layer_type)
        return json_incref(chosen);
    json_t *own = yk_json_field(parameters, source->layer_type);
    json_t *merged = json_is_object(own) ? json_copy(own) : json_object();
    if (!merged || (json_is_object(scaled) && json_object_update(merged, scaled)))
        yk_settings_fail(settings, YOKE_ENOMEM, "out of memory");
    return merged;
}

yk_rope yk_rope_configure(yk_settings *settings, yk_rope_source source, int32_t head_dim,
                          int32_t *max_length)
{
    const char *first_length = "original_max_position_embeddings", *share = "partial_rotary_factor";
    const double base =
        yk_setting_number(settings, source.base_key ? source.base_key : "rope_theta",
                          source.base > 0 ? source.base : 10000, LARGE);
    const double outer_share = read_share(settings, source.share_key ? source.share_key : share,
                                          source.share > 0 ? source.share : 1);
    const int32_t outer_length = yk_setting_size(settings, first_length, source.first_length);
    json_auto_t *parameters = read_parameters(settings, &source);
    scaling s = {.own = *settings};
    s.own.json = parameters;
    s.base = positive(&s, "rope_theta", base);
    s.first_length =
        outer_length ? outer_length : yk_setting_size(&s.own, first_length, *max_length);
    const char *type =
        yk_setting_text(&s.own, yk_setting_key(&s.own, "type", "rope_type"), "default");
    if (source.yarn_is_longrope && (!strcmp(type, "su") || !strcmp(type, "yarn")))
        type = "longrope";

    /* Proportional RoPE pairs all columns as usual, and gives the rest a frequency of 0. */
    const int32_t turning = (int32_t)(head_dim * read_share(&s.own, share, outer_share));
    s.width = strcmp(type, "proportional") ? turning : head_dim;
    if (s.width != head_dim && source.share == 0)
        yk_settings_fail(&s.own, YOKE_EUNSUPPORTED, "\"%s\" must be 1 for this model type", share);
    if (s.width % 2 || s.width == 0)
        yk_settings_fail(
            &s.own, YOKE_EUNSUPPORTED,
            "RoPE turns pairs of columns, so a head's width times \"%s\" must be even, "
            "and not %d",
            share, s.width);
    yk_rope rope = {.rotation = {.scale = 1, .pairs = s.width / 2}};
    for (int32_t i = 0; i < turning / 2; i++)
        rope.frequencies[i] = 1 / wavelength(&s, i);
    apply(&rope, &s, type, max_length);
    if (source.scales_queries) {
        rope.rotation.growth = yk_setting_number(&s.own, "llama_4_scaling_beta", 0, LARGE);
        rope.rotation.growth_period = (int32_t)s.first_length;
    }
    settings->status = s.own.status;
    return rope;
}

yk_rotation yk_rope_declare(const yk_rope *rope, yk_catalog *catalog)
{
    yk_rotation rotation = rope->rotation;
    const int32_t count = rotation.short_length ? 2 * rotation.pairs : rotation.pairs;
    void *words;
    rotation.frequencies = yk_declare_constant(catalog, count, &words);
    if (words)
        memcpy(words, rope->frequencies, count * sizeof *rope->frequencies);
    return rotation;
}
