/* A rank's place among those that share a model. */
#include "weights/model.h"

int yoke_model_replica(const yoke_model *model)
{
    return model->params.parallelism.replica;
}

int yoke_model_replica_count(const yoke_model *model)
{
    return model->params.parallelism.replicas;
}

int yk_on_all_stages(const yoke_model *model, bool *flag)
{
    const yk_group stages = yk_stages_of(model);
    bool all[YK_MOST_STAGES];
    YK_TRY(yk_share(model->rank, stages, "agreeing with its stages", flag, sizeof *flag, all));
    *flag = !memchr(all, false, (size_t)stages.count);
    return YOKE_OK;
}

yk_range yk_replica_rows(const yoke_model *model, size_t first, size_t end,
                         int64_t (*cost_of)(void *user, size_t row), void *user)
{
    const yk_parallelism *s = &model->params.parallelism;
    if (s->replicas == 1)
        return (yk_range){(int64_t)first, (int64_t)(end - first)};
    double total = 0, before = 0;
    for (size_t row = first; row < end; row++)
        total += (double)cost_of(user, row) + 1;
    yk_range own = {(int64_t)first, 0};
    for (size_t row = first; row < end; row++) {
        double cost = (double)cost_of(user, row) + 1;
        int replica = (int)((before + cost / 2) / total * s->replicas);
        own.first += replica < s->replica;
        own.count += replica == s->replica;
        before += cost;
    }
    return own;
}
