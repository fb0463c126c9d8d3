/* CSV, JSON and text, through to rows. The first byte chooses the file's name and the options. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"a.csv", "a.tsv", "a.json", "a"};
    static const char *const settings[] = {
        "task=classification",         "task=clm block_size=9",
        "task=token-classification",   "task=sft",
        "task=seq2seq encoding=cp932", "weight_column=label task=classification text_column=Größe"};
    static yoke_tokenizer *tokenizer;
    if (!tokenizer && yoke_tokenizer_load(&tokenizer, "model", NULL))
        abort();
    if (!size)
        return 0;
    const char *name = names[*data % YK_COUNT(names)];
    yoke_options *options = options_of(settings[*data / YK_COUNT(names) % YK_COUNT(settings)]);
    yoke_dataset *rows;
    write_input(name, data + 1, size - 1);
    passes(yoke_dataset_read(&rows, name, tokenizer, NULL, options));
    yoke_dataset_free(rows);
    yoke_options_free(options);
    return 0;
}
