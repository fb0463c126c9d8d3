#include "generate/hooks.h"

static int add_row(yk_hook_buffers *b, const yk_search *search, const yk_beam *beam)
{
    const size_t given = search->lengths.given;
    return yk_list_append(&b->tokens, beam->text.items + given, beam->text.count - given);
}

static int list_rows(yk_hook_buffers *b, const yk_search *searches, size_t count)
{
    b->prompts.count = b->tokens.count = b->stops.count = 0;
    YK_TRY(yk_list_reserve(&b->tokens, 1));
    for (size_t i = 0; i < count; i++) {
        for (int32_t beam = 0; beam < searches[i].running; beam++) {
            YK_TRY(yk_list_push(&b->prompts, i));
            YK_TRY(yk_list_push(&b->stops, false));
            YK_TRY(add_row(b, &searches[i], &searches[i].beams[beam]));
        }
    }
    return yk_list_reserve(&b->scores, b->prompts.count * (size_t)searches->rules->vocab_size);
}

/* The same rows of single texts, now that each has its new token. */
static int list_chosen(yk_hook_buffers *b, const yk_search *searches)
{
    b->tokens.count = 0;
    for (size_t row = 0; row < b->prompts.count; row++) {
        const yk_search *search = &searches[b->prompts.items[row]];
        YK_TRY(add_row(b, search, search->beams));
    }
    return YOKE_OK;
}

static int run_hook(yoke_generation_hook hook, void *user, yoke_generation_step step,
                    const yk_hook_buffers *b)
{
    if (!hook || step.rows == 0)
        return YOKE_OK;
    step.tokens = b->tokens.items;
    step.token_count = b->tokens.count / step.rows;
    yk_error_set("a hook stopped the generation");
    const int status = hook(&step, user);
    return YK_MIN(status, YOKE_OK);
}

int yk_step_with_hooks(const yoke_generate_call *call, yk_search *searches, size_t count,
                       const float *logits, int64_t stride, yk_hook_buffers *buffers)
{
    YK_TRY(list_rows(buffers, searches, count));
    const size_t *prompts = buffers->prompts.items;
    const yoke_generation_step step = {.rows = buffers->prompts.count,
                                       .prompts = prompts,
                                       .vocab_size = (size_t)searches->rules->vocab_size,
                                       .logits = logits,
                                       .logits_stride = (size_t)stride,
                                       .scores = buffers->scores.items,
                                       .stops = buffers->stops.items};
    for (size_t row = 0; row < step.rows; row++)
        if (row == 0 || prompts[row] != prompts[row - 1])
            YK_TRY(yk_search_score(&searches[prompts[row]], logits + row * (size_t)stride, stride,
                                   step.scores + row * step.vocab_size));
    YK_TRY(run_hook(call->adjust, call->user, step, buffers));
    for (size_t row = 0; row < step.rows; row++)
        if (row == 0 || prompts[row] != prompts[row - 1])
            YK_TRY(yk_search_choose(&searches[prompts[row]], step.scores + row * step.vocab_size));
    if (searches->rules->settings->num_beams == 1)
        YK_TRY(list_chosen(buffers, searches));
    YK_TRY(run_hook(call->observe, call->user, step, buffers));
    for (size_t row = 0; row < step.rows; row++)
        if (step.stops[row])
            searches[prompts[row]].running = 0;
    return YOKE_OK;
}

void yk_hook_buffers_free(yk_hook_buffers *buffers)
{
    free(buffers->prompts.items);
    free(buffers->tokens.items);
    free(buffers->scores.items);
    free(buffers->stops.items);
}
