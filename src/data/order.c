#include "data/order.h"

int yk_order_open(yk_order *order, const yoke_options *options, const yoke_dataset *data,
                  const yoke_config *config, yoke_epoch_size size, int32_t replicas)
{
    *order = (yk_order){.size = size, .epoch = -1};
    YK_TRY(yk_sampler_open(&order->sampler, options, data));
    YK_TRY(yk_store_reserve(&order->row_store, &order->rows, data->rows.count));
    order->rows.count = data->rows.count;
    YK_TRY(yk_dealer_open(&order->dealer, data, config, replicas,
                          (size_t)YK_MIN(size.rows_per_step, size.rows)));
    if (options->exclusive_shards && replicas > 1)
        return yk_dealer_assign_owners(&order->dealer, &order->sampler);
    return YOKE_OK;
}

void yk_order_close(yk_order *order)
{
    yk_sampler_close(&order->sampler);
    yk_dealer_close(&order->dealer);
    yk_store_release(&order->row_store);
}

yk_draws yk_order_draws(yk_order *order, int64_t epoch, int64_t place)
{
    if (epoch != order->epoch) {
        yk_sampler_draw(&order->sampler, epoch, order->size.rows_per_step, order->rows.items);
        yk_store_rest(&order->row_store);
        order->epoch = epoch;
    }
    const size_t *rows = order->rows.items + place;
    size_t count = (size_t)YK_MIN(order->size.rows_per_step, order->size.rows - place);
    return (yk_draws){
        .rows = rows, .replicas = yk_deal(&order->dealer, rows, count), .count = count};
}

yk_draws yk_order_step(yk_order *order, int64_t step)
{
    const yoke_epoch_size size = order->size;
    return yk_order_draws(order, step / size.steps, step % size.steps * size.rows_per_step);
}
