#include "train/order.h"

#include "data/packing.h"

/* An empty row counts too, so that such rows are spread. */
static int64_t cost_of(const yk_order *order, size_t row)
{
    return yk_row_tokens(order->model->config, yk_dataset_at(order->sampler.data, row)) + 1;
}

static int32_t give_to_lightest(yk_order *order, double load)
{
    int32_t lightest = 0;
    for (int32_t i = 1; i < yoke_model_replica_count(order->model); i++)
        lightest = order->loads[i] < order->loads[lightest] ? i : lightest;
    order->loads[lightest] += load;
    return lightest;
}

/* Each replica gets about the same number of tokens in an epoch. */
static int assign_owners(yk_order *order)
{
    YK_TRY(yk_store_reserve(&order->owner_store, &order->owners, order->rows.count));
    for (size_t row = 0; row < order->rows.count; row++)
        order->owners.items[row] = (uint16_t)give_to_lightest(
            order, yk_sampler_frequency(&order->sampler, row) * (double)cost_of(order, row));
    order->owners.count = order->rows.count;
    yk_dataset_rest(order->sampler.data);
    return YOKE_OK;
}

int yk_order_open(yk_order *order, const yoke_model *model, const yoke_options *options,
                  const yk_schedule *schedule, const yoke_dataset *data)
{
    size_t most = (size_t)YK_MIN(schedule->rows_per_step, schedule->rows_per_epoch);
    size_t replicas = (size_t)yoke_model_replica_count(model);
    *order = (yk_order){model, schedule, .epoch = -1};
    YK_TRY(yk_sampler_open(&order->sampler, options, data));
    YK_TRY(yk_store_reserve(&order->row_store, &order->rows, data->rows.count));
    order->rows.count = data->rows.count;
    if (!(order->takers = yk_alloc(most, sizeof *order->takers)) ||
        !(order->sorted = yk_alloc(most, sizeof *order->sorted)) ||
        !(order->loads = yk_alloc(replicas, sizeof *order->loads)))
        return YOKE_ENOMEM;
    return options->exclusive_shards && replicas > 1 ? assign_owners(order) : YOKE_OK;
}

void yk_order_close(yk_order *order)
{
    yk_sampler_close(&order->sampler);
    yk_store_release(&order->row_store);
    yk_store_release(&order->owner_store);
    free(order->takers);
    free(order->sorted);
    free(order->loads);
}

static int longest_first(const void *first, const void *second)
{
    const yk_sized_draw *a = first, *b = second;
    if (a->tokens != b->tokens)
        return a->tokens < b->tokens ? 1 : -1;
    return (a->place > b->place) - (a->place < b->place);
}

static void balance(yk_order *order, const size_t *rows, size_t count)
{
    memset(order->loads, 0, (size_t)yoke_model_replica_count(order->model) * sizeof *order->loads);
    for (size_t i = 0; i < count; i++)
        order->sorted[i] = (yk_sized_draw){cost_of(order, rows[i]), i};
    qsort(order->sorted, count, sizeof *order->sorted, longest_first);
    for (const yk_sized_draw *draw = order->sorted; draw < order->sorted + count; draw++)
        order->takers[draw->place] = give_to_lightest(order, (double)draw->tokens);
}

yk_draws yk_order_draws(yk_order *order, int64_t epoch, int64_t place)
{
    const yk_schedule *schedule = order->schedule;
    const size_t *rows = order->rows.items + place;
    size_t count = (size_t)YK_MIN(schedule->rows_per_step, schedule->rows_per_epoch - place);
    if (epoch != order->epoch) {
        yk_sampler_draw(&order->sampler, epoch, schedule->rows_per_step, order->rows.items);
        yk_store_rest(&order->row_store);
        order->epoch = epoch;
    }
    for (size_t i = 0; i < count && order->owners.count; i++)
        order->takers[i] = order->owners.items[rows[i]];
    if (!order->owners.count && yoke_model_replica_count(order->model) > 1)
        balance(order, rows, count);
    return (yk_draws){rows, order->takers, count};
}

yk_draws yk_order_step(yk_order *order, int64_t step)
{
    const yk_schedule *schedule = order->schedule;
    return yk_order_draws(order, step / schedule->steps_per_epoch,
                          step % schedule->steps_per_epoch * schedule->rows_per_step);
}
