/* A tensor that was frozen or dropped for a while has had fewer updates than the others. As in
 * torch.optim, its bias correction goes by its own count. */
#include "models/layer_drop.h"
#include "optim/state.h"

#define KEY "missed_updates"

int yk_optimizer_set_updates(yk_optimizer *optimizer, const int64_t *updates)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    free(optimizer->missed_updates);
    optimizer->missed_updates = NULL;
    optimizer->updates = 0;
    optimizer->updates_without_head = 0;
    for (size_t i = 0; i < catalog->tensors.count; i++)
        optimizer->updates = YK_MAX(optimizer->updates, updates[i]);
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        if (catalog->tensors.items[i].param->frozen || updates[i] == optimizer->updates)
            continue;
        if (!optimizer->missed_updates)
            optimizer->missed_updates = yk_alloc(catalog->tensors.count, sizeof(int64_t));
        if (!optimizer->missed_updates)
            return YOKE_ENOMEM;
        optimizer->missed_updates[i] = optimizer->updates - updates[i];
    }
    return YOKE_OK;
}

bool yk_misses_update(const yk_optimizer *optimizer, const yk_param *param)
{
    const bool is_unread = param->first_section < 0;
    return is_unread ||
           yk_drops_param(&optimizer->model->config->shape, optimizer->layer_draw, param);
}

int yk_count_missed_updates(yk_optimizer *optimizer)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const yk_param *param = catalog->tensors.items[i].param;
        if (param->frozen || !yk_misses_update(optimizer, param))
            continue;
        if (!optimizer->missed_updates)
            optimizer->missed_updates = yk_alloc(catalog->tensors.count, sizeof(int64_t));
        if (!optimizer->missed_updates)
            return YOKE_ENOMEM;
        optimizer->missed_updates[i]++;
    }
    return YOKE_OK;
}

int yk_optimizer_record_updates(const yk_optimizer *optimizer, json_t *record)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    if (!optimizer->missed_updates)
        return YOKE_OK;
    json_auto_t *by_tensor = json_object();
    for (size_t i = 0; i < catalog->tensors.count; i++)
        if (optimizer->missed_updates[i])
            YK_TRY(yk_json_put(by_tensor, catalog->tensors.items[i].info.name,
                               json_integer(optimizer->missed_updates[i])));
    return yk_json_put(record, KEY, json_incref(by_tensor));
}

int yk_optimizer_restore_updates(yk_optimizer *optimizer, const json_t *record)
{
    const yk_catalog *catalog = &optimizer->model->catalog;
    const json_t *by_tensor = json_object_get(record, KEY);
    free(optimizer->missed_updates);
    optimizer->missed_updates = NULL;
    if (!by_tensor)
        return YOKE_OK;
    optimizer->missed_updates = yk_alloc(catalog->tensors.count, sizeof(int64_t));
    if (!optimizer->missed_updates)
        return YOKE_ENOMEM;
    for (size_t i = 0; i < catalog->tensors.count; i++) {
        const int64_t missed =
            json_integer_value(json_object_get(by_tensor, catalog->tensors.items[i].info.name));
        const int64_t most = yk_updates_of(optimizer, i);
        optimizer->missed_updates[i] = YK_MIN(YK_MAX(missed, 0), most);
    }
    return YOKE_OK;
}
