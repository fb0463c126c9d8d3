#include "data/source.h"

#include "data/files/cells.h"

enum { MOST_RECORDS = 1000, MOST_BYTES = 4 << 20 };

int yk_source_take_sample(yk_source *source)
{
    size_t bytes = 0;
    while (source->items.has_records && source->sample.count < MOST_RECORDS && bytes < MOST_BYTES) {
        YK_TRY(yk_list_push(&source->sample, (yk_item){0}));
        yk_item *item = &source->sample.items[source->sample.count - 1];
        YK_TRY(yk_items_next(&source->items, item));
        if (!item->location.path) {
            source->sample.count--;
            source->is_all_sampled = true;
            break;
        }
        YK_TRY(yk_blame(item->location, yk_item_parse(item)));
        bytes += json_dumpb(item->record, NULL, 0, JSON_COMPACT);
        item->text = (yk_text){0};
    }
    return YOKE_OK;
}

int yk_source_next(yk_source *source, yk_item *item)
{
    if (source->handed_out < source->sample.count) {
        *item = source->sample.items[source->handed_out++];
        json_incref(item->record);
        return YOKE_OK;
    }
    *item = (yk_item){0};
    return source->is_all_sampled ? YOKE_OK : yk_items_next(&source->items, item);
}

void yk_source_close(yk_source *source)
{
    for (size_t i = 0; i < source->sample.count; i++)
        json_decref(source->sample.items[i].record);
    free(source->sample.items);
    yk_items_close(&source->items);
}
