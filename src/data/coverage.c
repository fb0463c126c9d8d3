#include "data/coverage.h"

#include "base/file.h"

/* After its first epoch, a run is followed for no more steps or draws than these. */
enum { MOST_STEPS = 1 << 20, MOST_DRAWS = 1 << 26 };

enum { BY_NONE, BY_ONE, BY_SEVERAL, KINDS };

/* A row's mark is 0 until it is drawn, then its replica plus 1, and this once another gets it. */
#define SHARED UINT16_MAX

static void mark(uint16_t *seen, int32_t replica, int64_t counts[KINDS])
{
    if (*seen == SHARED || *seen == replica + 1)
        return;
    int kind = *seen ? BY_ONE : BY_NONE;
    counts[kind]--;
    counts[kind + 1]++;
    *seen = *seen ? SHARED : (uint16_t)(replica + 1);
}

/* Returns how many steps the counts hold for. */
static int64_t follow_draws(yk_order *order, int64_t steps, uint16_t *marks, int64_t counts[KINDS])
{
    const bool may_share = yk_dealer_shares_rows(&order->dealer);
    for (int64_t step = 0, drawn = 0; step < steps; step++) {
        bool may_change = counts[BY_NONE] || (may_share && counts[BY_ONE]);
        if (!may_change)
            break;
        if (step >= order->size.steps && (step >= MOST_STEPS || drawn >= MOST_DRAWS))
            return step;
        const yk_draws draws = yk_order_step(order, step);
        for (size_t i = 0; i < draws.count; i++, drawn++)
            mark(&marks[draws.rows[i]], draws.replicas[i], counts);
    }
    return steps;
}

int yk_count_coverage(yk_order *order, int64_t steps, json_t *plan)
{
    int64_t counts[KINDS] = {[BY_NONE] = (int64_t)order->rows.count};
    YK_AUTO_FREE uint16_t *marks = yk_alloc(order->rows.count, sizeof *marks);
    if (!marks)
        return YOKE_ENOMEM;
    json_int_t counted_steps = follow_draws(order, steps, marks, counts);
    return yk_json_put(plan, "rows_seen",
                       json_pack("{sI sI sI sI}", "by_one_rank", (json_int_t)counts[BY_ONE],
                                 "by_several", (json_int_t)counts[BY_SEVERAL], "by_none",
                                 (json_int_t)counts[BY_NONE], "in_steps", counted_steps));
}

static int write_draws(yk_order *order, int64_t steps, int stages, yk_atomic_file *file)
{
    for (int64_t step = 0; step < steps; step++) {
        const yk_draws draws = yk_order_step(order, step);
        for (size_t i = 0; i < draws.count; i++)
            if (fprintf(file->stream, "{\"step\": %lld, \"rank\": %d, \"row\": %zu}\n",
                        (long long)step + 1, draws.replicas[i] * stages, draws.rows[i]) < 0)
                return yk_fail_errno("cannot write %s", file->path);
    }
    return YOKE_OK;
}

int yk_write_order(yk_order *order, int64_t steps, int stages, const char *path)
{
    yk_atomic_file file;
    YK_TRY(yk_atomic_open(&file, path));
    return yk_atomic_finish(&file, write_draws(order, steps, stages, &file));
}
