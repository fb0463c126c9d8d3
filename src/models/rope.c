#include "models/rope.h"

#include <math.h>

#include "base/printable.h"

#define LARGE 1e30

/* The scaling's own settings, and what every kind needs. */
typedef struct {
    yk_settings own;
    double base, first_length; /* the context that the model was first trained with */
    int32_t head_dim;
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
    for (int32_t i = 0; i < rope->count; i++) {
        double turns = s->first_length * rope->frequencies[i] / (2 * M_PI);
        stretch(rope, i, factor, (high - turns) / (high - low));
    }
}

/* Which frequency makes this many turns over the first context. */
static double index_with_turns(const scaling *s, double turns)
{
    return s->head_dim * log(s->first_length / (2 * M_PI * turns)) / (2 * log(s->base));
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
    last = fmin(whole ? ceil(last) : last, s->head_dim - 1);
    for (int32_t i = 0; i < rope->count; i++)
        stretch(rope, i, factor, (i - first) / (first == last ? 0.001 : last - first));

    double above = yk_setting_number(&s->own, "mscale", 0, LARGE);
    double below = yk_setting_number(&s->own, "mscale_all_dim", 0, LARGE);
    double usual = above > 0 && below > 0
                       ? yarn_magnitude(factor, above) / yarn_magnitude(factor, below)
                       : yarn_magnitude(factor, 1);
    rope->scale = (float)positive(s, "attention_factor", usual);
    *max_length = (int32_t)fmin(fmax(*max_length, factor * s->first_length), 1 << 22);
}

static void apply(yk_rope *rope, scaling *s, int32_t *max_length)
{
    const char *type =
        yk_setting_text(&s->own, yk_setting_key(&s->own, "type", "rope_type"), "default");
    if (!strcmp(type, "linear")) {
        for (int32_t i = 0; i < rope->count; i++)
            stretch(rope, i, positive(s, "factor", 0), 1);
    } else if (!strcmp(type, "llama3")) {
        scale_like_llama3(rope, s);
    } else if (!strcmp(type, "yarn")) {
        scale_like_yarn(rope, s, max_length);
    } else if (strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0) {
        /* Dynamic scaling starts only beyond max_position_embeddings, where no row goes. */
        yk_settings_fail(
            &s->own, YOKE_EUNSUPPORTED,
            "the rope_type \"%s\" is not supported; yoke has default, linear, dynamic, "
            "llama3 and yarn",
            yk_printable(type).text);
    }
}

yk_rope yk_rope_configure(yk_settings *settings, int32_t head_dim, int32_t *max_length)
{
    const char *first_length = "original_max_position_embeddings", *share = "partial_rotary_factor";
    double base = yk_setting_number(settings, "rope_theta", 10000, LARGE);
    double outer_share = yk_setting_number(settings, share, 1, 1);
    int32_t outer_length = yk_setting_size(settings, first_length, 0);
    scaling s = {.own = *settings, .head_dim = head_dim};
    s.own.json =
        yk_json_field(settings->json, yk_setting_key(settings, "rope_parameters", "rope_scaling"));
    s.base = positive(&s, "rope_theta", base);
    s.first_length =
        outer_length ? outer_length : yk_setting_size(&s.own, first_length, *max_length);
    if (head_dim % 2 || yk_setting_number(&s.own, share, outer_share, 1) != 1)
        yk_settings_fail(&s.own, YOKE_EUNSUPPORTED,
                         "a head's width must be even, and \"%s\" must be 1", share);
    if ((s.own.json && !json_is_object(s.own.json)) ||
        json_object_get(s.own.json, "full_attention"))
        yk_settings_fail(&s.own, YOKE_EUNSUPPORTED,
                         "\"rope_parameters\" must be one object for all layers");

    /* Each step is rounded as PyTorch's is, since positions magnify the last digit. */
    yk_rope rope = {.scale = 1, .count = head_dim / 2};
    for (int32_t i = 0; i < rope.count; i++)
        rope.frequencies[i] = 1 / powf((float)s.base, (float)(2 * i) / (float)head_dim);
    apply(&rope, &s, max_length);
    settings->status = s.own.status;
    return rope;
}

yk_rotation yk_rope_declare(const yk_rope *rope, yk_catalog *catalog)
{
    void *words;
    const yk_param *frequencies = yk_declare_constant(catalog, rope->count, &words);
    if (words)
        memcpy(words, rope->frequencies, rope->count * sizeof *rope->frequencies);
    return (yk_rotation){.frequencies = frequencies, .scale = rope->scale};
}
