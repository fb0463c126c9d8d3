/* classification: a label, several, or a quantity, for a text or a pair. */
#include "data/layout.h"
#include "data/record.h"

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
    .name = "classification",
    .objective = &yk_sequence_classifier,
    .options = "text_column|text_pair_column|do_regression|label_column",
    .choose_fields = yk_choose_classifier_fields,
    .loss_summary = "each row's label",
    .encode = encode,
    .label_remedy = "--label_column chooses the one that holds it",
};
