#include "generate/choose.h"

#include <math.h>

static int best_first(const void *left, const void *right)
{
    const yk_candidate *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score ? 1 : -1) : a->id - b->id;
}

static double weight_of(const yk_candidate *sorted, int32_t i,
                        const yk_generation_settings *settings)
{
    return exp(((double)sorted[i].score - sorted[0].score) / settings->temperature);
}

static int32_t sample(yk_candidate *candidates, int32_t count,
                      const yk_generation_settings *settings, double chance)
{
    qsort(candidates, count, sizeof *candidates, best_first);
    if (settings->top_k > 0)
        count = (int32_t)YK_MIN(count, settings->top_k);
    double all = 0, kept_weight = 0;
    for (int32_t i = 0; i < count; i++)
        all += weight_of(candidates, i, settings);
    int32_t kept = 0;
    do
        kept_weight += weight_of(candidates, kept++, settings);
    while (kept < count && kept_weight < settings->top_p * all &&
           weight_of(candidates, kept, settings) >= settings->min_p);

    double left = chance * kept_weight;
    int32_t chosen = 0;
    while (chosen + 1 < kept && (left -= weight_of(candidates, chosen, settings)) >= 0)
        chosen++;
    return candidates[chosen].id;
}

static float log_of_sum(const float *logits, int32_t count)
{
    float largest = logits[0];
    double sum = 0;
    for (int32_t id = 1; id < count; id++)
        largest = YK_MAX(largest, logits[id]);
    /* Most are too small to matter, and are not worth their exponentials. */
    for (int32_t id = 0; id < count; id++)
        sum += logits[id] > largest - 30 ? expf(logits[id] - largest) : 0;
    return largest + (float)log(sum);
}

static void forbid_repeats(yk_candidate *candidates, const yk_ids *text, size_t size)
{
    for (size_t first = 0; size && first + size <= text->count; first++)
        if (!memcmp(text->items + first, text->items + text->count - (size - 1),
                    (size - 1) * sizeof(int32_t)))
            candidates[text->items[first + size - 1]].score = -INFINITY;
}

bool yk_score_candidates(yk_candidate *candidates, const float *logits, int32_t count,
                         bool as_log_probabilities, const yk_ids *text,
                         const yk_generation_settings *settings)
{
    float level = as_log_probabilities ? log_of_sum(logits, count) : 0;
    for (int32_t id = 0; id < count; id++) {
        if (!isfinite(logits[id]))
            return false;
        candidates[id] = (yk_candidate){.score = logits[id] - level, .id = id};
    }
    float penalty = (float)settings->repetition_penalty;
    for (size_t i = 0; i < text->count; i++) {
        float score = logits[text->items[i]] - level;
        candidates[text->items[i]].score = score < 0 ? score * penalty : score / penalty;
    }
    forbid_repeats(candidates, text, (size_t)settings->no_repeat_ngram_size);
    return true;
}

int32_t yk_choose_token(yk_candidate *candidates, int32_t count,
                        const yk_generation_settings *settings, double chance)
{
    if (settings->do_sample)
        return sample(candidates, count, settings, chance);
    int32_t best = 0;
    for (int32_t id = 1; id < count; id++)
        if (candidates[id].score > candidates[best].score)
            best = id;
    return best;
}
