/* Data files and archives, through to rows. The first byte chooses the name, the options and the
 * way to read. */
#include "data/files/items.h"
#include "harness.h"

/* Every record, even after one that no task would take. */
static void read_items(const char *name, const yoke_options *options, bool as_classes)
{
    yk_items items;
    bool goes_on =
        passes((as_classes ? yk_items_open_classes : yk_items_open)(&items, name, options));
    while (goes_on) {
        yk_item item;
        goes_on = passes(yk_items_next(&items, &item)) && item.location.path;
        if (goes_on && items.has_records)
            passes(yk_item_parse(&item));
        json_decref(item.record);
    }
    yk_items_close(&items);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"a.csv", "a.tsv", "a.json", "a", "a.conll"};
    static const char *const settings[] = {
        "task=classification",
        "task=clm block_size=9",
        "task=token-classification",
        "task=sft",
        "task=seq2seq encoding=cp932",
        "weight_column=label task=classification text_column=Größe",
        "task=auto",
        "text_column=t label_column=l"};
    static yoke_tokenizer *tokenizer;
    if (!tokenizer && yoke_tokenizer_load(&tokenizer, "model", NULL))
        abort();
    if (!size)
        return 0;
    const char *name = names[*data % YK_COUNT(names)];
    yoke_options *options = options_of(settings[*data / YK_COUNT(names) % YK_COUNT(settings)]);
    const size_t way = *data / YK_COUNT(names) / YK_COUNT(settings) % 3;
    yoke_dataset *rows = NULL;
    write_input(name, data + 1, size - 1);
    if (way)
        read_items(name, options, way == 2);
    else
        passes(
            yoke_dataset_read(&rows, &(yoke_data_source){.path = name}, tokenizer, NULL, options));
    yoke_dataset_free(rows);
    yoke_options_free(options);
    return 0;
}
