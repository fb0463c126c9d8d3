#include "generate/step.h"

#include "base/system.h"

enum { LEAST_SCORES_PER_THREAD = 1 << 16 };

/* The searches from `first` on, `every` apart. */
typedef struct {
    size_t first, every;
    yk_search_rules rules; /* with candidates of its own */
    float *scores;
} share;

static int step_one(yk_search *search, const share *own, const float *logits, int64_t stride)
{
    const yk_search_rules *shared = search->rules;
    search->rules = &own->rules;
    int status = yk_search_score(search, logits, stride, own->scores);
    if (!status)
        status = yk_search_choose(search, own->scores);
    search->rules = shared;
    return status;
}

/* `first_rows` has each search's first row of logits. */
static int step_share(yk_search *searches, size_t count, const share *own, const float *logits,
                      int64_t stride, const int64_t *first_rows)
{
    for (size_t i = own->first; i < count; i += own->every)
        if (searches[i].running)
            YK_TRY(step_one(&searches[i], own, logits + first_rows[i] * stride, stride));
    return YOKE_OK;
}

int yk_step_searches(yk_search *searches, size_t count, const float *logits, int64_t stride,
                     yk_step_buffers *buffers)
{
    const yk_search_rules rules = *searches->rules;
    YK_AUTO_FREE int64_t *first_rows = yk_alloc(count + 1, sizeof *first_rows);
    if (!first_rows)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < count; i++)
        first_rows[i + 1] = first_rows[i] + searches[i].running;
    const int64_t useful =
        yk_ceil_div(first_rows[count] * rules.vocab_size, LEAST_SCORES_PER_THREAD);
    const int threads = (int)YK_MAX(YK_MIN(YK_MIN(useful, (int64_t)count), yk_thread_count()), 1);
    const size_t vocab_size = (size_t)rules.vocab_size;
    const size_t score_count = (size_t)rules.settings->num_beams * vocab_size;
    YK_TRY(yk_list_reserve(&buffers->scores, (size_t)threads * score_count));
    YK_TRY(yk_list_reserve(&buffers->candidates, (size_t)threads * vocab_size));

    int status = YOKE_OK;
    char problem[256] = ""; /* each thread has its own last error */
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; thread++) {
        share own = {.first = (size_t)thread,
                     .every = (size_t)threads,
                     .rules = rules,
                     .scores = buffers->scores.items + (size_t)thread * score_count};
        own.rules.candidates = buffers->candidates.items + (size_t)thread * vocab_size;
        const int own_status = step_share(searches, count, &own, logits, stride, first_rows);
        if (!own_status)
            continue;
#pragma omp critical
        {
            status = own_status;
            snprintf(problem, sizeof problem, "%s", yoke_error_last());
        }
    }
    return status ? yk_fail(status, "%s", problem) : YOKE_OK;
}

void yk_step_buffers_free(yk_step_buffers *buffers)
{
    free(buffers->scores.items);
    free(buffers->candidates.items);
}
