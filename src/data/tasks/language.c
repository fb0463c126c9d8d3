/* clm and mlm. They learn from blocks of text, which row_maker.c cuts; here is what they predict
 * for.
 */
#include "data/layout.h"
#include "data/record.h"

static int encode(const yk_reading *reading, yk_worker *worker, json_t *record, yk_example *example)
{
    yk_text text;
    bool is_prompt = reading->task == &yk_clm;
    YK_TRY(yk_record_text(record, reading->fields.text, "text_column", &text));
    yoke_encode_request request = {.first = &text,
                                   .add_special_tokens = true,
                                   .max_length = is_prompt ? 0 : reading->max_length};
    return yk_encode_example(worker, request, YK_NO_OFFSETS, example);
}

const yk_task yk_clm = {
    .name = "clm",
    .objective = &yk_causal_lm,
    .options = "text_column|keep_linebreaks",
    .choose_fields = yk_choose_text_fields,
    .encode = encode,
};
const yk_task yk_mlm = {
    .name = "mlm",
    .objective = &yk_masked_lm,
    .options = "text_column|keep_linebreaks|mlm_probability",
    .choose_fields = yk_choose_text_fields,
    .loss_summary = "the masked tokens",
    .encode = encode,
};
