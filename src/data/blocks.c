/* Feeds a file's texts and ids to the row maker. */
#include "data/read.h"
#include "data/record.h"
#include "data/row_maker.h"

static int read_record(yk_row_maker *maker, yk_example *example, yk_text line, size_t number)
{
    const yk_reading *reading = maker->reading;
    json_auto_t *record = NULL;
    YK_TRY(yk_blame_line(reading->path, number, yk_record_parse(line, &record)));
    yk_example_clear(example);
    YK_TRY(
        yk_blame_line(reading->path, number, yk_record_weight(reading, record, &example->weight)));
    if (yk_record_has_ids(reading, record)) {
        YK_TRY(yk_blame_line(reading->path, number, yk_record_read_ids(reading, record, example)));
        return yk_row_maker_add_row(maker, yk_example_row(example), number);
    }
    if (reading->weight_key && maker->style == YK_JOIN_TEXTS)
        return yk_fail(YOKE_EINVALID,
                       "%s: a block joins texts of several weights; add --line_by_line, or remove "
                       "--block_size and --max_seq_length",
                       reading->path);
    yk_text text;
    YK_TRY(yk_blame_line(reading->path, number,
                         yk_record_text(record, reading->text_key, "text_column", &text)));
    return yk_row_maker_add_text(maker, text, number, example->weight);
}

static int read_window(yk_row_maker *maker, yk_example *example, yk_lines *lines, bool has_records)
{
    const yoke_options *options = maker->reading->options;
    bool keep_breaks = options->keep_linebreaks && !options->line_by_line &&
                       (maker->reading->task == &yk_clm || YK_GIVEN(options, keep_linebreaks));
    for (yk_text line; yk_lines_next(lines, &line);) {
        line.size -= !has_records && !keep_breaks && line.data[line.size - 1] == '\n';
        if (!has_records)
            YK_TRY(yk_row_maker_add_text(maker, line, lines->number, (yk_weight){0}));
        else if (!yk_is_blank(line))
            YK_TRY(read_record(maker, example, line, lines->number));
    }
    return yk_lines_advance(lines);
}

int yk_read_blocks(const yk_reading *reading, yk_lines *lines, bool has_records, yoke_dataset *rows)
{
    const yoke_options *options = reading->options;
    yk_row_maker maker = {.rows = rows, .reading = reading};
    maker.style = options->line_by_line ? YK_LINE_PER_ROW
                  : has_records && !options->block_size && !options->max_seq_length
                      ? YK_TEXT_PER_ROW
                      : YK_JOIN_TEXTS;
    yk_example example = {0};
    int status = YOKE_OK;
    while (!status && lines->size)
        status = read_window(&maker, &example, lines, has_records);
    yk_example_release(&example);
    return yk_row_maker_finish(&maker, status);
}
