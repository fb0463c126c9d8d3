/* classification: a label, several, or a quantity, for a text or a pair. */
#include "data/record.h"

static int prepare(yk_reading *reading)
{
    const yoke_options *options = reading->options;
    const char *label = options->label_column ? options->label_column
                                              : yk_record_key_among(reading->first, "label|labels");
    reading->fields.label = label ? label : "label";
    reading->fields.pair =
        options->text_pair_column
            ? options->text_pair_column
            : yk_record_key_among(reading->first, "text_pair|sentence2|hypothesis");
    const char *known =
        options->text_column
            ? NULL
            : yk_record_key_among(reading->first, "text|sentence1|premise|sentence");
    reading->fields.text = known ? known : yk_record_text_key(reading, reading->fields.label);
    return YOKE_OK;
}

static int encode(const yk_reading *reading, yk_worker *worker, json_t *record, yk_example *example)
{
    yk_text texts[2];
    YK_TRY(yk_record_text(record, reading->fields.text, "text_column", &texts[0]));
    if (reading->fields.pair)
        YK_TRY(yk_record_text(record, reading->fields.pair, "text_pair_column", &texts[1]));
    yoke_encode_request request = {.first = &texts[0],
                                   .second = reading->fields.pair ? &texts[1] : NULL,
                                   .add_special_tokens = true,
                                   .max_length = reading->max_length};
    example->label = reading->predicts ? NULL : yk_record_field(record, reading->fields.label);
    return yk_encode_example(worker, request, YK_NO_OFFSETS, example);
}

const yk_task yk_classification = {
    "classification", YK_ROW_LABELS, 128,
    prepare,          encode,        "--label_column chooses the one that holds it"};
