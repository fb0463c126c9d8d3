/* Feeds a file's texts and ids to the row maker. */
#include "base/log.h"
#include "data/read.h"
#include "data/record.h"
#include "data/row_maker.h"

static int read_record(yk_row_maker *maker, yk_example *example, yk_text line, size_t number)
{
    const yk_reading *reading = maker->reading;
    json_auto_t *record = NULL;
    YK_TRY(yk_blame_line(reading->path, number, yk_record_parse(line, &record)));
    if (yk_record_has_ids(reading, record)) {
        yk_example_clear(example);
        YK_TRY(yk_blame_line(reading->path, number, yk_record_read_ids(reading, record, example)));
        return yk_row_maker_add_row(maker, yk_example_row(example), number);
    }
    yk_text text;
    YK_TRY(yk_blame_line(reading->path, number,
                         yk_record_text(record, reading->text_key, "text_column", &text)));
    return yk_row_maker_add_text(maker, text, number);
}

int yk_read_blocks(const yk_reading *reading, yk_lines *lines, bool has_records, yoke_dataset *rows)
{
    const yoke_options *options = reading->options;
    if (YK_GIVEN(options, keep_linebreaks) && (has_records || options->line_by_line))
        yk_log_warning("--keep_linebreaks has no effect with JSON Lines or --line_by_line");
    bool keep_breaks = options->keep_linebreaks && !options->line_by_line &&
                       (reading->task == &yk_clm || YK_GIVEN(options, keep_linebreaks));
    yk_row_maker maker = {.rows = rows, .reading = reading};
    maker.style = options->line_by_line ? YK_LINE_PER_ROW
                  : has_records && !options->block_size && !options->max_seq_length
                      ? YK_TEXT_PER_ROW
                      : YK_JOIN_TEXTS;
    yk_example example = {0};
    int status = YOKE_OK;
    for (yk_text line; !status && yk_lines_next(lines, &line);) {
        line.size -= !has_records && !keep_breaks && line.data[line.size - 1] == '\n';
        if (!has_records)
            status = yk_row_maker_add_text(&maker, line, lines->number);
        else if (!yk_is_blank(line))
            status = read_record(&maker, &example, line, lines->number);
    }
    yk_example_release(&example);
    return yk_row_maker_finish(&maker, status);
}
