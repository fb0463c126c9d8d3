/* Feeds the files' texts and ids to the row maker. */
#include "data/read.h"
#include "data/record.h"
#include "data/row_maker.h"

/* Leaves `text` without data if the record has ids. */
static int read_fields(const yk_row_maker *maker, yk_item *item, yk_example *example, yk_text *text)
{
    const yk_reading *reading = maker->reading;
    YK_TRY(yk_item_parse(item));
    yk_example_clear(example);
    YK_TRY(yk_record_weight(reading, item->record, item->location, &example->weight));
    if (yk_record_has_ids(reading, item->record))
        return yk_record_read_ids(reading, item->record, example);
    if (reading->weight_key && maker->style == YK_JOIN_TEXTS)
        return yk_fail(YOKE_EINVALID, "a block joins texts of several weights; add --line_by_line, "
                                      "or remove --block_size and --max_seq_length");
    return yk_record_text(item->record, reading->fields.text, "text_column", text);
}

static int add_record(yk_row_maker *maker, yk_item *item, yk_example *example)
{
    yk_text text = {0};
    int status = read_fields(maker, item, example, &text);
    YK_TRY(yk_blame(item->location, status));
    return text.data ? yk_row_maker_add_text(maker, text, item->location, example->weight)
                     : yk_row_maker_add_row(maker, yk_example_row(example), item->location);
}

static int add_line(yk_row_maker *maker, yk_item *item)
{
    const yoke_options *options = maker->reading->options;
    bool keeps_breaks = options->keep_linebreaks && !options->line_by_line &&
                        (maker->reading->task == &yk_clm || YK_GIVEN(options, keep_linebreaks));
    item->text.size -= !keeps_breaks && item->text.data[item->text.size - 1] == '\n';
    return yk_row_maker_add_text(maker, item->text, item->location, (yk_weight){0});
}

int yk_read_blocks(const yk_reading *reading, yk_source *source, yoke_dataset *rows)
{
    yk_row_maker maker = {.rows = rows, .reading = reading};
    maker.style = reading->options->line_by_line || reading->pack_length ? YK_LINE_PER_ROW
                  : reading->has_records && !reading->is_length_asked    ? YK_TEXT_PER_ROW
                                                                         : YK_JOIN_TEXTS;
    yk_example example = {0};
    yk_item item;
    int status;
    do {
        status = yk_source_next(source, &item);
        if (!status && item.location.path)
            status = reading->has_records ? add_record(&maker, &item, &example)
                                          : add_line(&maker, &item);
        json_decref(item.record);
    } while (!status && item.location.path);
    yk_example_release(&example);
    return yk_row_maker_finish(&maker, status);
}
