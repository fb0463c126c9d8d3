/* A tokenizer's files, and what it then makes of a text. */
#include "harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *input = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (write_files(
            "tokenizer",
            "tokenizer.json|tokenizer_config.json|special_tokens_map.json|added_tokens.json|"
            "vocab.json|merges.txt|vocab.txt|config.json|source.spm|target.spm|target_vocab.json|"
            "sentencepiece.bpe.model",
            data, size))
        load_and_use_tokenizer("tokenizer", json_object_get(input, "text"));
    return 0;
}
