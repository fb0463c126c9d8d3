#include "generate/search.h"

#include <math.h>

#include "base/counter_random.h"

static int32_t width_of(const yk_search *search)
{
    return (int32_t)search->rules->settings->num_beams;
}

int yk_search_open(yk_search *search, const yk_search_rules *rules, const int32_t *start,
                   size_t count, yk_lengths lengths, uint64_t key)
{
    *search =
        (yk_search){.rules = rules, .key = key, .given = count, .lengths = lengths, .running = 1};
    search->beams = yk_alloc(width_of(search), sizeof *search->beams);
    search->next = yk_alloc(width_of(search), sizeof *search->next);
    if (!search->beams || !search->next)
        return YOKE_ENOMEM;
    YK_TRY(yk_list_reserve(&search->best, 1));
    return yk_list_append(&search->beams->text, start, count);
}

void yk_search_close(yk_search *search)
{
    for (int32_t i = 0; search->beams && search->next && i < width_of(search); i++) {
        free(search->beams[i].text.items);
        free(search->next[i].text.items);
    }
    free(search->beams);
    free(search->next);
    free(search->options.items);
    free(search->finished.items);
    free(search->best.items);
    *search = (yk_search){0};
}

bool yk_is_stop_id(const yk_search_rules *rules, int32_t id)
{
    for (size_t i = 0; i < rules->stop_ids.count; i++)
        if (rules->stop_ids.items[i] == id)
            return true;
    return false;
}

static void set_scores(const yk_search_rules *rules, const yk_ids *ids, float score)
{
    for (size_t i = 0; i < ids->count; i++)
        rules->candidates[ids->items[i]].score = score;
}

static void force(const yk_search_rules *rules, const yk_ids *ids)
{
    for (int32_t id = 0; ids->count && id < rules->vocab_size; id++)
        rules->candidates[id].score = -INFINITY;
    set_scores(rules, ids, 0);
}

static int score_next(const yk_search *search, const yk_beam *beam, const float *logits)
{
    const yk_search_rules *rules = search->rules;
    const yk_generation_settings *settings = rules->settings;
    if (!yk_score_candidates(rules->candidates, logits, rules->vocab_size, width_of(search) > 1,
                             &beam->text, settings))
        return yk_fail(YOKE_ENUMERIC, "the model's logits are not finite; try --fp32, and check "
                                      "that its weights are sound");
    if (beam->text.count < search->lengths.shortest)
        set_scores(rules, &rules->stop_ids, -INFINITY);
    if (beam->text.count == 1)
        force(rules, &settings->forced_bos_token_id);
    if (beam->text.count + 1 == search->lengths.longest)
        force(rules, &settings->forced_eos_token_id);
    set_scores(rules, &settings->suppress_tokens, -INFINITY);
    return YOKE_OK;
}

static int follow_one(yk_search *search, const float *logits)
{
    const yk_search_rules *rules = search->rules;
    yk_ids *text = &search->beams->text;
    YK_TRY(score_next(search, search->beams, logits));
    double chance = (double)(yk_random_fold(search->key, text->count) >> 11) * 0x1p-53;
    int32_t id = yk_choose_token(rules->candidates, rules->vocab_size, rules->settings, chance);
    YK_TRY(yk_list_push(text, id));
    search->running = !yk_is_stop_id(rules, id) && text->count < search->lengths.longest;
    return yk_list_push(&search->best, id);
}

/* Keeps, best first, enough options that a full set of beams is left if all others stop. */
static int gather_options(yk_search *search, const float *logits, int64_t stride)
{
    const yk_search_rules *rules = search->rules;
    size_t most = width_of(search) * YK_MAX(2, 1 + rules->stop_ids.count), kept = 0;
    search->options.count = 0;
    YK_TRY(yk_list_reserve(&search->options, most));
    yk_continuation *options = search->options.items;
    for (int32_t beam = 0; beam < search->running; beam++) {
        YK_TRY(score_next(search, &search->beams[beam], logits + beam * stride));
        for (int32_t id = 0; id < rules->vocab_size; id++) {
            float score = search->beams[beam].score + rules->candidates[id].score;
            if (kept == most && score <= options[most - 1].score)
                continue;
            size_t at = kept < most ? kept++ : most - 1;
            for (; at > 0 && options[at - 1].score < score; at--)
                options[at] = options[at - 1];
            options[at] = (yk_continuation){.score = score, .beam = beam, .id = id};
        }
    }
    search->options.count = kept;
    return YOKE_OK;
}

static float per_length(const yk_search *search, float score, size_t length)
{
    return score /
           (float)pow((double)(length - search->given), search->rules->settings->length_penalty);
}

static int finish(yk_search *search, yk_continuation option)
{
    const yk_ids *text = &search->beams[option.beam].text;
    float score = per_length(search, option.score, text->count + 1);
    YK_TRY(yk_list_push(&search->finished, score));
    float *scores = search->finished.items;
    size_t at = search->finished.count - 1;
    for (; at > 0 && scores[at - 1] < score; at--)
        scores[at] = scores[at - 1];
    scores[at] = score;
    search->finished.count = YK_MIN(search->finished.count, (size_t)width_of(search));
    if (at > 0)
        return YOKE_OK;
    search->best.count = 0;
    YK_TRY(yk_list_append(&search->best, text->items + search->given, text->count - search->given));
    return yk_list_push(&search->best, option.id);
}

static bool holds_slot(const yk_beam *beams, int32_t count, int32_t slot)
{
    for (int32_t i = 0; i < count; i++)
        if (beams[i].slot == slot)
            return true;
    return false;
}

/* A parent's first child keeps its slot, so that most steps copy little. */
static void assign_slots(yk_beam *beams, int32_t count)
{
    for (int32_t i = 0; i < count; i++)
        beams[i].slot = holds_slot(beams, i, beams[i].source) ? -1 : beams[i].source;
    for (int32_t i = 0, spare = 0; i < count; i++) {
        while (beams[i].slot < 0 && holds_slot(beams, count, spare))
            spare++;
        if (beams[i].slot < 0)
            beams[i].slot = spare;
    }
}

static bool is_settled(const yk_search *search, size_t length)
{
    const yk_generation_settings *settings = search->rules->settings;
    size_t width = (size_t)width_of(search);
    if (search->finished.count < width)
        return false;
    if (settings->early_stopping == YK_WHEN_NO_BEAM_COULD_LEAD && settings->length_penalty > 0)
        length = search->lengths.longest;
    return settings->early_stopping == YK_AT_ONCE ||
           per_length(search, search->beams->score, length) <= search->finished.items[width - 1];
}

static int follow_beams(yk_search *search, const float *logits, int64_t stride)
{
    int32_t width = width_of(search), count = 0;
    size_t length = search->beams->text.count + 1;
    YK_TRY(gather_options(search, logits, stride));
    for (size_t rank = 0; rank < search->options.count && count < width; rank++) {
        yk_continuation option = search->options.items[rank];
        if (length == search->lengths.longest || yk_is_stop_id(search->rules, option.id)) {
            if (rank < (size_t)width)
                YK_TRY(finish(search, option));
            continue;
        }
        const yk_beam *parent = &search->beams[option.beam];
        yk_beam *child = &search->next[count++];
        child->score = option.score;
        child->source = parent->slot;
        child->text.count = 0;
        YK_TRY(yk_list_append(&child->text, parent->text.items, parent->text.count));
        YK_TRY(yk_list_push(&child->text, option.id));
    }
    yk_beam *spent = search->beams;
    search->beams = search->next;
    search->next = spent;
    assign_slots(search->beams, count);
    search->running = is_settled(search, length) ? 0 : count;
    return YOKE_OK;
}

int yk_search_step(yk_search *search, const float *logits, int64_t stride)
{
    return width_of(search) == 1 ? follow_one(search, logits)
                                 : follow_beams(search, logits, stride);
}
