/* A chat record and its template together, through to rows. The input is an object with a
 * "record" and a "chat_template"; the presence of other keys chooses the way to read. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static yoke_tokenizer *base;
    if (!base && yoke_tokenizer_load(&base, "model", NULL))
        abort();
    json_auto_t *input = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    json_auto_t *changes =
        json_pack("{sO}", "chat_template", json_object_get(input, "chat_template"));
    const json_t *record = json_object_get(input, "record");
    if (!changes || !json_is_object(record) || json_dump_file(record, "chat.jsonl", 0) != 0)
        return 0;
    YK_AUTO_FREE char *text = json_dumps(changes, 0);
    yoke_options *options =
        options_of(json_object_get(input, "whole") ? "task=sft assistant_only_loss=false"
                                                   : "task=sft block_size=500");
    yoke_tokenizer *tokenizer = NULL;
    yoke_dataset *rows = NULL;
    const yoke_data_source source = {.path = "chat.jsonl",
                                     .inputs_only = json_object_get(input, "predicts")};
    if (passes(yoke_tokenizer_derive(&tokenizer, base, text)))
        passes(yoke_dataset_read(&rows, &source, tokenizer, NULL, options));
    yoke_dataset_free(rows);
    yoke_tokenizer_free(tokenizer);
    yoke_options_free(options);
    return 0;
}
