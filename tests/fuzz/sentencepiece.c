/* A SentencePiece model file. The input's first byte chooses the class that reads it. */
#include "harness.h"

#define VOCABULARY "{\"<unk>\": 0, \"</s>\": 1, \"e\": 2, \"\\u2581\": 3, \"<0xE6>\": 4}"

static void write_in(const char *folder, const char *name, const void *data, size_t size)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    write_input(path, data, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct {
        const char *class, *files[2];
    } readers[] = {
        {"MarianTokenizer", {"source.spm", "target.spm"}},
        {"M2M100Tokenizer", {"sentencepiece.bpe.model"}},
        {"GemmaTokenizer", {"tokenizer.model"}},
        {"NllbTokenizer", {"sentencepiece.bpe.model"}},
        {"DebertaV2Tokenizer", {"spm.model"}},
        {"CamembertTokenizer", {"sentencepiece.bpe.model"}},
        {"TokenizersBackend", {"tokenizer.model"}},
    };
    if (!size)
        return 0;
    const size_t chosen = data[0] % YK_COUNT(readers);
    const char *folder = readers[chosen].class;
    YK_AUTO_FREE char *config = yk_format(
        "{\"tokenizer_class\": \"%s\", \"additional_special_tokens\": [\"eng_Latn\"]}", folder);
    if (!config || yk_make_folders(folder))
        abort();
    write_in(folder, "tokenizer_config.json", config, strlen(config));
    if (chosen < 2)
        write_in(folder, "vocab.json", VOCABULARY, strlen(VOCABULARY));
    for (size_t i = 0; i < 2 && readers[chosen].files[i]; i++)
        write_in(folder, readers[chosen].files[i], data + 1, size - 1);
    load_and_use_tokenizer(folder, NULL);
    return 0;
}
