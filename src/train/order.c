#include "train/order.h"

#include "data/shuffle.h"

int yk_order_open(yk_order *order, const yoke_options *options, const yk_schedule *schedule,
                  size_t rows)
{
    *order = (yk_order){options, schedule, .epoch = -1};
    YK_TRY(yk_store_reserve(&order->store, &order->rows, rows));
    order->rows.count = rows;
    return YOKE_OK;
}

void yk_order_close(yk_order *order)
{
    yk_store_release(&order->store);
}

static void arrange(yk_order *order, int64_t epoch)
{
    const yoke_options *options = order->options;
    int64_t seed = YK_GIVEN(options, data_seed) ? options->data_seed : options->seed;
    for (size_t i = 0; i < order->rows.count; i++)
        order->rows.items[i] = i;
    if (YK_CHOSEN(options, train_sampling_strategy, "random"))
        yk_shuffle(order->rows.items, order->rows.count, (uint32_t)(seed + epoch));
    yk_store_rest(&order->store);
    order->epoch = epoch;
}

const size_t *yk_order_rows(yk_order *order, int64_t epoch, int64_t place, size_t *count)
{
    if (epoch != order->epoch)
        arrange(order, epoch);
    *count =
        (size_t)YK_MIN(order->schedule->rows_per_step, order->schedule->rows_per_epoch - place);
    return order->rows.items + place;
}

const size_t *yk_order_step(yk_order *order, int64_t step, size_t *count)
{
    const yk_schedule *schedule = order->schedule;
    return yk_order_rows(order, step / schedule->steps_per_epoch,
                         step % schedule->steps_per_epoch * schedule->rows_per_step, count);
}
