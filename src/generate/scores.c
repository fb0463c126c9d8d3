#include "generate/scores.h"

#include <math.h>

#include "generate/log_sum.h"

bool yk_is_stop_id(const yk_search_rules *rules, int32_t id)
{
    for (size_t i = 0; i < rules->stop_ids.count; i++)
        if (rules->stop_ids.items[i] == id)
            return true;
    return false;
}

static bool ends_with(const yk_ids *text, const int32_t *ids, size_t count)
{
    return count <= text->count &&
           !memcmp(text->items + text->count - count, ids, count * sizeof *ids);
}

static void set_scores(float *scores, const yk_ids *ids, float score)
{
    for (size_t i = 0; i < ids->count; i++)
        scores[ids->items[i]] = score;
}

static void ban_all(const yk_search_rules *rules, float *scores)
{
    for (int32_t id = 0; id < rules->vocab_size; id++)
        scores[id] = -INFINITY;
}

static void force(const yk_search_rules *rules, float *scores, const yk_ids *ids)
{
    if (ids->count)
        ban_all(rules, scores);
    set_scores(scores, ids, 0);
}

/* Each sequence's last token gets its bias if the text ends with the others. */
static void add_biases(float *scores, const yk_biased_sequences *sequences, const yk_ids *text)
{
    for (size_t i = 0; i < sequences->count; i++) {
        const yk_ids *ids = &sequences->items[i].ids;
        if (ids->count <= text->count && ends_with(text, ids->items, ids->count - 1))
            scores[ids->items[ids->count - 1]] += sequences->items[i].bias;
    }
}

/* A token that `source` has several times is penalized once. Here and below, an encoder's ids may
 * lie outside its decoder's vocabulary. */
static void penalize(const yk_search_rules *rules, float *scores, yk_prompt source, float penalty)
{
    if (penalty == 1)
        return;
    for (size_t i = 0; i < source.count; i++)
        if (source.ids[i] < rules->vocab_size)
            rules->candidates[source.ids[i]].score = scores[source.ids[i]];
    for (size_t i = 0; i < source.count; i++) {
        if (source.ids[i] >= rules->vocab_size)
            continue;
        const float score = rules->candidates[source.ids[i]].score;
        scores[source.ids[i]] = score < 0 ? score * penalty : score / penalty;
    }
}

/* Bans each token with which the text would end in an n-gram of `source`. */
static void ban_ngrams(const yk_search_rules *rules, float *scores, yk_prompt source,
                       const yk_ids *text, size_t size)
{
    for (size_t first = 0; size && first + size <= source.count; first++)
        if (source.ids[first + size - 1] < rules->vocab_size &&
            ends_with(text, source.ids + first, size - 1))
            scores[source.ids[first + size - 1]] = -INFINITY;
}

/* exponential_decay_length_penalty: the stop ids gain with each token after its start. */
static void favour_stopping(const yk_search_rules *rules, float *scores, int64_t new_tokens)
{
    const yk_generation_settings *s = rules->settings;
    if (s->decay_factor == 1 || new_tokens <= s->decay_start)
        return;
    const float gain = (float)pow(s->decay_factor, (double)(new_tokens - s->decay_start)) - 1;
    for (size_t i = 0; i < rules->stop_ids.count; i++) {
        float *score = &scores[rules->stop_ids.items[i]];
        if (isfinite(*score))
            *score += fabsf(*score) * gain;
    }
}

int yk_score_tokens(const yk_search_rules *rules, yk_prompt prompt, const yk_ids *text,
                    yk_lengths lengths, const float *logits, float *scores)
{
    const yk_generation_settings *s = rules->settings;
    const float level = s->num_beams > 1 ? yk_log_of_sum(logits, rules->vocab_size) : 0;
    for (int32_t id = 0; id < rules->vocab_size; id++) {
        if (!isfinite(logits[id]))
            return yk_fail(YOKE_ENUMERIC,
                           "the model's logits are not finite; try --fp32, and check "
                           "that its weights are sound");
        scores[id] = logits[id] - level;
    }
    const yk_prompt whole = {.ids = text->items, .count = text->count};
    add_biases(scores, &s->sequence_bias, text);
    penalize(rules, scores, prompt, (float)(1 / s->encoder_repetition_penalty));
    penalize(rules, scores, whole, (float)s->repetition_penalty);
    ban_ngrams(rules, scores, whole, text, (size_t)s->no_repeat_ngram_size);
    ban_ngrams(rules, scores, prompt, text, (size_t)s->encoder_no_repeat_ngram_size);
    add_biases(scores, &s->bad_words_ids, text);
    if (text->count < lengths.shortest)
        set_scores(scores, &rules->stop_ids, -INFINITY);
    if (text->count == 1)
        force(rules, scores, &s->forced_bos_token_id);
    if (text->count + 1 == lengths.longest)
        force(rules, scores, &s->forced_eos_token_id);
    favour_stopping(rules, scores, (int64_t)(text->count - lengths.given));
    set_scores(scores, &s->suppress_tokens, -INFINITY);
    const bool has_forced_start = lengths.given == 1 && s->forced_bos_token_id.count;
    if (text->count == lengths.given + has_forced_start)
        set_scores(scores, &s->begin_suppress_tokens, -INFINITY);
    return YOKE_OK;
}

int32_t yk_finish_scores(const yk_search_rules *rules, float *scores)
{
    const yk_generation_settings *s = rules->settings;
    /* A beam needs a token to go on with, besides those that would end it. */
    const int32_t fewest = s->num_beams > 1 ? 1 + (int32_t)YK_MAX(rules->stop_ids.count, 1) : 1;
    const int32_t count =
        s->do_sample ? yk_list_candidates(rules->candidates, scores, rules->vocab_size, fewest, s)
                     : 0;
    if (s->num_beams == 1 && !rules->shows_scores)
        return count;
    if (s->do_sample)
        ban_all(rules, scores);
    for (int32_t i = 0; i < count; i++)
        scores[rules->candidates[i].id] = rules->candidates[i].score / (float)s->temperature;
    if (s->renormalize_logits) {
        const float level = yk_log_of_sum(scores, rules->vocab_size);
        for (int32_t id = 0; id < rules->vocab_size; id++)
            scores[id] -= level;
    }
    return count;
}
