#include "data/record.h"

#include "base/log.h"
#include "data/files/cells.h"
#include "hub/names.h"

json_t *yk_record_field(const json_t *record, const char *key)
{
    const char *dot = key ? strchr(key, '.') : NULL;
    if (!dot || json_object_get(record, key))
        return yk_json_field(record, key);
    return yk_record_field(json_object_getn(record, key, (size_t)(dot - key)), dot + 1);
}

const char *yk_record_key_among(json_t *record, const char *keys)
{
    for (size_t length; *keys; keys += length + (keys[length] == '|')) {
        char key[32];
        length = strcspn(keys, "|");
        snprintf(key, sizeof key, "%.*s", (int)length, keys);
        if (json_object_get(record, key))
            return json_object_iter_key(json_object_iter_at(record, key));
    }
    return NULL;
}

const char *yk_record_text_key(const yk_reading *reading, const char *other)
{
    if (reading->options->text_column)
        return reading->options->text_column;
    const char *key, *found = NULL;
    const json_t *value;
    size_t used =
        1 + (json_object_get(reading->first, other) != NULL) + (reading->fields.pair != NULL);
    if (json_object_get(reading->first, "text") || yk_record_has_ids(reading, reading->first))
        return "text";
    json_object_foreach (reading->first, key, value)
        if (!found && (!other || strcmp(key, other) != 0) && key != reading->fields.pair)
            found = key;
    if (found && json_object_size(reading->first) > used &&
        json_is_string(json_object_get(reading->first, found)))
        yk_log_warning("%s has no \"text\", so only its first key, \"%s\", is used; choose another "
                       "with --text_column",
                       reading->path, yk_printable(found).text);
    return found ? found : "text";
}

yk_key_list yk_record_keys(json_t *record)
{
    yk_key_list list = {""};
    const char *key;
    const json_t *value;
    json_object_foreach (record, key, value) {
        size_t used = strlen(list.text);
        snprintf(list.text + used, sizeof list.text - used, "%s\"%.60s\"", used ? ", " : "",
                 yk_printable(key).text);
    }
    return list;
}

int yk_record_text(json_t *record, const char *key, const char *option, yk_text *text)
{
    const json_t *value = yk_record_field(record, key);
    *text = (yk_text){json_string_value(value), json_string_length(value)};
    if (text->data)
        return YOKE_OK;
    if (json_is_null(json_object_get(record, key)))
        return yk_fail(YOKE_EINVALID, "\"%s\" is null; fill it in, or remove the record",
                       yk_printable(key).text);
    return yk_fail(YOKE_EINVALID,
                   "no text under \"%s\"; the record's keys are [%s], and --%s chooses the one "
                   "that holds a string",
                   yk_printable(key).text, yk_record_keys(record).text, option);
}

bool yk_record_has_ids(const yk_reading *reading, const json_t *record)
{
    return yk_json_field(record, "input_ids") && !reading->options->text_column &&
           !reading->options->source_column;
}

static int read_integers(const json_t *record, const char *key, yk_ids *out)
{
    const json_t *array = yk_record_field(record, key), *item;
    size_t i;
    if (array && !json_is_array(array))
        return yk_fail(YOKE_EINVALID, "\"%s\" must be an array of whole numbers", key);
    YK_TRY(yk_list_reserve(out, json_array_size(array) + 1));
    json_array_foreach (array, i, item) {
        double number = json_number_value(item);
        if (!json_is_number(item) || !(number >= INT32_MIN && number <= INT32_MAX) ||
            number != (int32_t)number)
            return yk_fail(YOKE_EINVALID, "\"%s\"[%zu] must be a whole number within 32 bits", key,
                           i);
        out->items[out->count++] = (int32_t)number;
    }
    return YOKE_OK;
}

/* Drops the tokens that a tokenizer's attention_mask marks as padding. */
static int strip_padding(yk_ids *values, const char *key, const yk_ids *mask)
{
    if (values->count != mask->count)
        return yk_fail(YOKE_EINVALID,
                       "\"%s\" has %zu numbers and \"attention_mask\" has %zu; they must match",
                       key, values->count, mask->count);
    values->count = 0;
    for (size_t i = 0; i < mask->count; i++)
        if (mask->items[i])
            values->items[values->count++] = values->items[i];
    return YOKE_OK;
}

static int apply_mask(const yk_reading *reading, const json_t *record, yk_example *example,
                      yk_ids *mask)
{
    YK_TRY(read_integers(record, "attention_mask", mask));
    YK_TRY(strip_padding(&example->ids, "input_ids", mask));
    if (example->types.count)
        YK_TRY(strip_padding(&example->types, "token_type_ids", mask));
    bool by_token = example->has_labels && reading->task->head != YK_TARGET_TOKENS;
    return by_token ? strip_padding(&example->labels, "labels", mask) : YOKE_OK;
}

static int read_given_labels(const yk_reading *reading, const json_t *record, yk_example *example)
{
    yk_head head = reading->task->head;
    const char *key = yk_has_labels(head) ? reading->fields.label : "labels";
    json_t *labels = reading->predicts ? NULL : yk_record_field(record, key);
    example->has_labels = labels && head != YK_ROW_LABELS;
    if (!yk_has_labels(head))
        return labels ? read_integers(record, key, &example->labels) : YOKE_OK;
    example->label = labels;
    for (size_t i = 0; example->has_labels && i < json_array_size(labels); i++)
        YK_TRY(yk_list_push(&example->labels, (int32_t)i));
    return YOKE_OK;
}

int yk_record_read_ids(const yk_reading *reading, json_t *record, yk_example *example)
{
    const yoke_options *options = reading->options;
    if (reading->task->head == YK_TARGET_TOKENS && yk_json_field(record, "decoder_input_ids"))
        return yk_fail(YOKE_EUNSUPPORTED,
                       "the decoder reads the labels; remove \"decoder_input_ids\"");
    YK_TRY(read_integers(record, "input_ids", &example->ids));
    example->has_given_ids = true;
    if (reading->config && reading->config->shape.type_count)
        YK_TRY(read_integers(record, "token_type_ids", &example->types));
    YK_TRY(read_given_labels(reading, record, example));
    if (example->types.count && example->types.count != example->ids.count)
        return yk_fail(YOKE_EINVALID,
                       "\"token_type_ids\" must have a number for each of \"input_ids\"");
    yk_ids mask = {0};
    int status = yk_json_field(record, "attention_mask")
                     ? apply_mask(reading, record, example, &mask)
                     : YOKE_OK;
    free(mask.items);
    YK_TRY(status);
    if (example->has_labels && reading->task->head != YK_TARGET_TOKENS &&
        example->labels.count != example->ids.count)
        return yk_fail_label_count(example->ids.count, example->labels.count);

    const char *limit = options->block_size                    ? "block_size"
                        : options->max_seq_length              ? "max_seq_length"
                        : YK_GIVEN(options, max_source_length) ? "max_source_length"
                                                               : NULL;
    size_t count = example->ids.count;
    if (YK_GIVEN(options, max_target_length) &&
        example->labels.count > (size_t)options->max_target_length) {
        limit = "max_target_length";
        count = example->labels.count;
    } else if (count <= (size_t)reading->max_length) {
        limit = NULL;
    }
    return limit ? yk_fail(YOKE_EINVALID,
                           "the row has %zu ids, more than --%s; such rows are never cut, so "
                           "shorten it or drop the option",
                           count, limit)
                 : YOKE_OK;
}

int yk_need_tokenizer(const yk_reading *reading)
{
    if (reading->tokenizer)
        return YOKE_OK;
    return yk_fail(YOKE_ENOTFOUND,
                   "%s holds text, and the model supplies no tokenizer; name one with "
                   "--tokenizer_name, or give input_ids in JSON Lines",
                   reading->path);
}

int yk_encode_example(yk_worker *worker, yoke_encode_request request, yk_offsets offsets,
                      yk_example *example)
{
    YK_TRY(yk_encoder_run_request(worker->encoder, &request, offsets, &worker->tokens,
                                  &example->was_cut));
    for (size_t i = 0; i < worker->tokens.count; i++) {
        YK_TRY(yk_list_push(&example->ids, worker->tokens.items[i].id));
        if (request.second)
            YK_TRY(yk_list_push(&example->types, worker->tokens.items[i].type));
    }
    return YOKE_OK;
}

yk_row yk_example_row_at(const yk_reading *reading, const yk_example *example, size_t index)
{
    const yk_ids *starts = &example->row_starts;
    yk_row row = yk_example_row(example);
    if (reading->task->head != YK_NEXT_TOKENS)
        return row;
    int32_t start = index ? starts->items[index - 1] : 0;
    int32_t length = (index < starts->count ? starts->items[index] : row.length) - start;
    if (length > reading->max_length && !example->has_given_ids) {
        start += reading->predicts ? length - reading->max_length : 0;
        length = reading->max_length;
        row.was_cut = true;
    }
    row.length = length;
    row.label_count = row.labels ? length : 0;
    if (start) {
        row.ids += start;
        row.labels = row.labels ? row.labels + start : NULL;
    }
    return row;
}

yk_row yk_example_row(const yk_example *example)
{
    static const int32_t none;
    const int32_t *labels = example->labels.items ? example->labels.items : &none;
    return (yk_row){example->ids.items,
                    example->types.count ? example->types.items : NULL,
                    example->has_labels ? labels : NULL,
                    (int32_t)YK_MIN(example->ids.count, INT32_MAX),
                    (int32_t)YK_MIN(example->labels.count, INT32_MAX),
                    false,
                    example->was_cut,
                    .weight = example->weight};
}

int yk_record_weight(const yk_reading *reading, json_t *record, yk_place place, yk_weight *weight)
{
    *weight = (yk_weight){0};
    if (!reading->weight_key)
        return YOKE_OK;
    const json_t *value = yk_record_field(record, reading->weight_key);
    double number = json_number_value(value);
    yk_text cell = {json_string_value(value), json_string_length(value)};
    yk_notation notation = place.separator ? yk_cell_number(cell, &number) : YK_NOT_A_NUMBER;
    if (notation == YK_AMBIGUOUS && place.separator != ';')
        return yk_fail(YOKE_EINVALID, "the weight %s " YK_AMBIGUITY, cell.data);
    if (!json_is_number(value) && !notation)
        return yk_fail(YOKE_EINVALID,
                       "there is no number under \"%s\", and the keys are [%s]; give every record "
                       "a weight, or choose another --weight_column",
                       yk_printable(reading->weight_key).text, yk_record_keys(record).text);
    return yk_weight_of(number, weight);
}

void yk_example_clear(yk_example *example)
{
    json_decref(example->words);
    example->ids.count = example->types.count = example->labels.count = 0;
    example->row_starts.count = 0;
    *example = (yk_example){example->ids, example->types, example->labels,
                            .row_starts = example->row_starts, .stop_id = -1};
}

void yk_example_release(yk_example *example)
{
    json_decref(example->words);
    free(example->ids.items);
    free(example->types.items);
    free(example->labels.items);
    free(example->row_starts.items);
}
