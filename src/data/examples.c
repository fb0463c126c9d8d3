/* Records into rows, one each. They are parsed and tokenized on all threads, and then kept in
 * order.
 */
#include <omp.h>

#include "base/meter.h"
#include "base/system.h"
#include "data/packing.h"
#include "data/read.h"
#include "data/record.h"
#include "tokenizer/text.h"

enum { RECORDS_AT_ONCE = 2048 };

typedef struct {
    yk_text line;
    size_t number;
    json_t *record;
    yk_example example;
    int status;
    char *message; /* a copy, since the last error is the failing thread's own */
} entry;

typedef struct {
    const yk_reading *reading;
    bool has_records;
    yoke_dataset *rows;
    entry *entries;
    yk_worker *workers;
    int threads;
    yk_label_book book;
    size_t cut, first_cut_line;
    bool has_label;
} reader;

static int parse(const reader *r, entry *e)
{
    if (r->has_records)
        return yk_record_parse(e->line, &e->record);
    e->line.size -= e->line.data[e->line.size - 1] == '\n';
    YK_TRY(yk_text_validate(e->line));
    e->record = json_pack("{ss%}", "text", e->line.data, e->line.size);
    return e->record ? YOKE_OK : yk_fail(YOKE_ENOMEM, "out of memory");
}

/* To predict, mlm's labels mark the mask tokens. */
static int mark_masks(const yk_reading *reading, yk_example *example)
{
    YK_TRY(yk_need_tokenizer(reading));
    int32_t mask = yoke_tokenizer_special_id(reading->tokenizer, "mask");
    for (size_t i = 0; i < example->ids.count; i++)
        YK_TRY(
            yk_list_push(&example->labels, example->ids.items[i] == mask ? mask : YOKE_NO_LABEL));
    example->has_labels = true;
    return YOKE_OK;
}

static int encode(const reader *r, yk_worker *worker, entry *e)
{
    const yk_reading *reading = r->reading;
    YK_TRY(parse(r, e));
    if (yk_record_has_ids(reading, e->record)) {
        YK_TRY(yk_record_read_ids(reading, e->record, &e->example));
    } else {
        YK_TRY(yk_need_tokenizer(reading));
        YK_TRY(reading->task->encode(reading, worker, e->record, &e->example));
    }
    YK_TRY(yk_record_weight(reading, e->record, &e->example.weight));
    if (reading->task == &yk_mlm)
        YK_TRY(mark_masks(reading, &e->example));
    if (!reading->config)
        return YOKE_OK;
    yk_row row = yk_example_row(&e->example);
    yk_head head = reading->task->head;
    return yk_has_labels(head) ? yk_check_input(row, reading->config)
                               : yk_check_row(row, reading->config, head);
}

static int keep(reader *r, entry *e)
{
    const yk_reading *reading = r->reading;
    yk_example *example = &e->example;
    if (e->status)
        return yk_fail(e->status, "%s", e->message ? e->message : "out of memory");
    if (yk_has_labels(reading->task->head) && !reading->predicts)
        YK_TRY(yk_labels_note(&r->book, reading->task->head, example, e->number));
    /* A decoder's row without labels of its own learns all of its ids. */
    r->has_label |= reading->task == &yk_sft && !example->has_labels;
    for (size_t i = 0; example->has_labels && i < example->labels.count && !r->has_label; i++)
        r->has_label = example->labels.items[i] != YOKE_NO_LABEL;
    if (example->was_cut && r->cut++ == 0)
        r->first_cut_line = e->number;
    if (r->rows->stop_id < 0)
        r->rows->stop_id = example->stop_id;
    if (r->rows->words)
        YK_TRY(yk_json_push(r->rows->words,
                            example->words ? json_incref(example->words) : json_null()));
    return yk_dataset_push(r->rows, yk_example_row(example));
}

static int run_entries(reader *r, size_t count)
{
#pragma omp parallel for schedule(dynamic, 16) num_threads(r->threads)
    for (size_t i = 0; i < count; i++) {
        entry *e = &r->entries[i];
        yk_example_clear(&e->example);
        e->status = encode(r, &r->workers[omp_get_thread_num()], e);
        e->message = e->status ? strdup(yoke_error_last()) : NULL;
    }
    int status = YOKE_OK;
    for (entry *e = r->entries; e < r->entries + count; e++) {
        if (!status)
            status = yk_blame_line(r->reading->path, e->number, keep(r, e));
        json_decref(e->record);
        free(e->message);
        e->record = NULL;
    }
    return status;
}

static int report(const reader *r)
{
    const yk_reading *reading = r->reading;
    const char *limit = reading->task == &yk_seq2seq ? "--max_source_length and --max_target_length"
                                                     : "--max_seq_length";
    if (r->cut)
        YK_TRY(yk_dataset_remark(r->rows, YOKE_LOG_WARNING,
                                 "rows cut short to fit %s: %s, the first at line %zu", limit,
                                 yk_show_count((int64_t)r->cut).text, r->first_cut_line));
    if (r->has_label || reading->predicts)
        return YOKE_OK;
    free(r->rows->missing);
    r->rows->missing =
        r->cut
            ? yk_format("%s: no row has a label within its length; raise %s", reading->path, limit)
            : yk_format("%s: no row has a label; the first one's keys are [%s], and %s",
                        reading->path, yk_record_keys(reading->first).text,
                        reading->task->label_remedy);
    return r->rows->missing ? YOKE_OK : YOKE_ENOMEM;
}

static int read_all(reader *r, yk_lines *lines, yk_known_labels known)
{
    const yk_reading *reading = r->reading;
    if (!r->entries || !r->workers)
        return YOKE_ENOMEM;
    for (int i = 0; i < r->threads && reading->tokenizer; i++)
        YK_TRY(yk_encoder_new(&r->workers[i].encoder, reading->tokenizer, lines->size));
    if (reading->predicts && reading->task == &yk_token_classification)
        r->rows->words = json_array();
    while (lines->size) {
        size_t count = 0;
        while (count < RECORDS_AT_ONCE && yk_lines_next(lines, &r->entries[count].line)) {
            r->entries[count].number = lines->number;
            count += !yk_is_blank(r->entries[count].line);
        }
        YK_TRY(run_entries(r, count));
        if (count < RECORDS_AT_ONCE)
            YK_TRY(yk_lines_advance(lines));
    }
    YK_TRY(yk_labels_resolve(&r->book, reading, known, r->rows));
    return report(r);
}

int yk_read_examples(const yk_reading *reading, yk_lines *lines, bool has_records,
                     yk_known_labels known, yoke_dataset *rows)
{
    reader r = {reading, has_records, rows, .threads = yk_thread_count()};
    r.entries = yk_alloc(RECORDS_AT_ONCE, sizeof *r.entries);
    r.workers = yk_alloc(r.threads, sizeof *r.workers);
    int status = read_all(&r, lines, known);
    for (size_t i = 0; r.entries && i < RECORDS_AT_ONCE; i++)
        yk_example_release(&r.entries[i].example);
    for (int i = 0; r.workers && i < r.threads; i++) {
        yk_encoder_free(r.workers[i].encoder);
        free(r.workers[i].tokens.items);
        free(r.workers[i].text.items);
        free(r.workers[i].other_text.items);
        free(r.workers[i].words.items);
    }
    free(r.entries);
    free(r.workers);
    yk_labels_release(&r.book);
    return status;
}
