#include "data/row_maker.h"

#include "base/meter.h"
#include "data/files/cells.h"
#include "data/record.h"

enum { BYTES_AT_ONCE = 8 << 20, BYTES_ABOUT_A_TEXT = 64 };

static int check_ids(const yk_row_maker *maker, const int32_t *ids, size_t count)
{
    return maker->reading->config ? yk_check_ids(ids, count, maker->reading->config) : YOKE_OK;
}

static void note_length(yk_row_maker *maker, size_t count, yk_location location)
{
    if (count > (size_t)maker->reading->max_length && maker->long_texts++ == 0)
        maker->first_long = location;
}

static int fill_blocks(yk_row_maker *maker, const int32_t *ids, size_t count)
{
    yoke_dataset *rows = maker->rows;
    for (size_t taken; count > 0; ids += taken, count -= taken) {
        if (!maker->last_row_is_open) {
            YK_TRY(yoke_dataset_add(rows, NULL, 0, NULL, 0));
            rows->rows.items[rows->rows.count - 1].continues = maker->style == YK_TEXT_PER_ROW;
        }
        size_t room =
            (size_t)(maker->reading->max_length - rows->rows.items[rows->rows.count - 1].length);
        taken = YK_MIN(count, room);
        YK_TRY(yk_dataset_extend(rows, ids, taken));
        maker->last_row_is_open = taken < room;
    }
    return YOKE_OK;
}

/* A line that is cut short gets no EOS, because its text does not end there. */
static int add_line(yk_row_maker *maker, const int32_t *ids, size_t count, yk_location location)
{
    int32_t eos = yoke_tokenizer_special_id(maker->reading->tokenizer, "eos");
    if (eos < 0)
        return yk_fail(YOKE_EINVALID,
                       "%s ends each row with EOS, and the tokenizer has "
                       "none; set \"eos_token\" in its tokenizer_config.json",
                       maker->reading->pack_length ? "--packing" : "--line_by_line");
    bool lacks_eos = count == 0 || ids[count - 1] != eos;
    size_t most = (size_t)maker->reading->max_length;
    note_length(maker, count + lacks_eos, location);
    YK_TRY(check_ids(maker, &eos, 1));
    YK_TRY(yk_dataset_push(maker->rows, (yk_row){.ids = ids,
                                                 .length = (int32_t)YK_MIN(count, most),
                                                 .was_cut = count + lacks_eos > most}));
    return yk_dataset_extend(maker->rows, &eos, lacks_eos && count < most);
}

/* An encoder expects its special tokens, so a line that is cut short keeps those at its end. */
static int add_enclosed_line(yk_row_maker *maker, const int32_t *ids, size_t count,
                             yk_location location)
{
    size_t kept = YK_MIN(count, (size_t)maker->reading->max_length);
    size_t closing = YK_MIN(maker->closing_count, kept);
    note_length(maker, count, location);
    YK_TRY(yk_dataset_push(
        maker->rows,
        (yk_row){.ids = ids, .length = (int32_t)(kept - closing), .was_cut = kept < count}));
    return yk_dataset_extend(maker->rows, ids + count - closing, closing);
}

/* Without it, a decoder would learn that one document goes on into the next. */
static int end_document(yk_row_maker *maker, const int32_t *ids, size_t count)
{
    const yk_reading *reading = maker->reading;
    if (!reading->has_records || reading->task != &yk_clm ||
        reading->version == YK_FIRST_DATA_VERSION)
        return YOKE_OK;
    int32_t eos = yoke_tokenizer_special_id(reading->tokenizer, "eos");
    if (eos < 0 || count == 0 || ids[count - 1] == eos)
        return YOKE_OK;
    YK_TRY(check_ids(maker, &eos, 1));
    return fill_blocks(maker, &eos, 1);
}

static int add_encoded(yk_row_maker *maker, const int32_t *ids, size_t count, yk_location location)
{
    YK_TRY(check_ids(maker, ids, count));
    if (count >= 2 && maker->reading->version != YK_FIRST_DATA_VERSION) {
        const int32_t ends[] = {ids[0], ids[1], ids[count - 2], ids[count - 1]};
        yk_doubled_ends doubled =
            yk_find_doubled_ends(ends, count, maker->opening_count, maker->closing_count);
        ids += doubled.first;
        count -= (size_t)doubled.first + (size_t)doubled.last;
    }
    if (maker->style == YK_LINE_PER_ROW)
        return (maker->reading->task == &yk_clm ? add_line : add_enclosed_line)(maker, ids, count,
                                                                                location);
    if (maker->style == YK_TEXT_PER_ROW) {
        note_length(maker, count, location);
        YK_TRY(yoke_dataset_add(maker->rows, NULL, 0, NULL, 0));
        maker->last_row_is_open = true;
    }
    YK_TRY(fill_blocks(maker, ids, count));
    return maker->style == YK_JOIN_TEXTS ? end_document(maker, ids, count) : YOKE_OK;
}

static int count_special_tokens(yk_row_maker *maker)
{
    YK_AUTO_FREE int32_t *ids = NULL;
    size_t count;
    const yoke_encode_request nothing = {.first = &(yoke_text){.data = ""},
                                         .add_special_tokens = true};
    YK_TRY(yoke_tokenizer_encode(maker->reading->tokenizer, &nothing, &ids, NULL, &count));
    maker->closing_count = yk_tokenizer_closing_count(maker->reading->tokenizer);
    maker->opening_count = count - YK_MIN(maker->closing_count, count);
    return YOKE_OK;
}

static int encode_waiting(yk_row_maker *maker, yk_ids *ids)
{
    YK_TRY(count_special_tokens(maker));
    const yk_waiting_text *waiting = maker->waiting.items;
    size_t count = maker->waiting.count, failed;
    YK_AUTO_FREE yk_text *texts = yk_alloc(count, sizeof *texts);
    YK_AUTO_FREE size_t *lengths = yk_alloc(count, sizeof *lengths);
    if (!texts || !lengths || yk_list_reserve(ids, 1) || yk_list_reserve(&maker->waiting_bytes, 1))
        return YOKE_ENOMEM;
    for (size_t i = 0, start = 0; i < count; start = waiting[i++].end)
        texts[i] = (yk_text){maker->waiting_bytes.items + start, waiting[i].end - start};
    int status = yk_tokenizer_encode_batch(maker->reading->tokenizer, texts, count, true, ids,
                                           lengths, &failed);
    if (status)
        return failed < count ? yk_blame(waiting[failed].location, status) : status;
    for (size_t i = 0, start = 0; i < count; start += lengths[i++]) {
        size_t row = maker->rows->rows.count;
        status = add_encoded(maker, ids->items + start, lengths[i], waiting[i].location);
        YK_TRY(yk_blame(waiting[i].location, status));
        while (waiting[i].weight.is_given && row < maker->rows->rows.count)
            YK_TRY(yoke_dataset_set_weight(maker->rows, row++, waiting[i].weight.value));
    }
    return YOKE_OK;
}

static int flush(yk_row_maker *maker)
{
    yk_ids ids = {0};
    int status = maker->waiting.count ? encode_waiting(maker, &ids) : YOKE_OK;
    free(ids.items);
    maker->waiting.count = maker->waiting_bytes.count = 0;
    return status;
}

int yk_row_maker_add_text(yk_row_maker *maker, yk_text text, yk_location location, yk_weight weight)
{
    YK_TRY(yk_need_tokenizer(maker->reading));
    /* For mlm, a blank text would give nothing but special tokens. */
    if ((maker->style == YK_LINE_PER_ROW ||
         (maker->style == YK_JOIN_TEXTS && maker->reading->task == &yk_mlm)) &&
        yk_is_blank(text))
        return YOKE_OK;
    YK_TRY(yk_list_append(&maker->waiting_bytes, text.data, text.size));
    YK_TRY(yk_list_push(&maker->waiting, (yk_waiting_text){.end = maker->waiting_bytes.count,
                                                           .location = location,
                                                           .weight = weight}));
    bool enough =
        maker->waiting_bytes.count + BYTES_ABOUT_A_TEXT * maker->waiting.count >= BYTES_AT_ONCE;
    return enough ? flush(maker) : YOKE_OK;
}

int yk_row_maker_add_row(yk_row_maker *maker, yk_row row, yk_location location)
{
    const yk_reading *reading = maker->reading;
    YK_TRY(flush(maker));
    maker->last_row_is_open = false;
    YK_TRY(yk_blame(location, yk_check_read_row(reading, row)));
    return yk_dataset_push(maker->rows, row);
}

int yk_row_maker_finish(yk_row_maker *maker, int status)
{
    if (!status)
        status = flush(maker);
    free(maker->waiting_bytes.items);
    free(maker->waiting.items);
    if (status || maker->long_texts == 0)
        return status;
    yk_short_text count = yk_show_count((int64_t)maker->long_texts);
    if (maker->style == YK_LINE_PER_ROW)
        return yk_dataset_remark(
            maker->rows, YOKE_LOG_WARNING,
            "rows cut short at %d tokens: %s, the first at %s; %s all the text is used",
            maker->reading->max_length, count.text, yk_show_location(maker->first_long).text,
            maker->reading->pack_length ? "with --packing_strategy bfd_split"
                                        : "without --line_by_line");
    return yk_dataset_remark(
        maker->rows, YOKE_LOG_INFO,
        "texts over %d tokens, which training cuts into several rows: %s, the first at %s",
        maker->reading->max_length, count.text, yk_show_location(maker->first_long).text);
}
