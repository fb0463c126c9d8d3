/* The stages that BERT's class and its kin build. */
#include "tokenizer/classes.h"
#include "tokenizer/spec.h"
#include "tokenizer/special_tokens.h"

int yk_rebuild_bert(yk_tokenizer_files *files)
{
    bool lowercase = true, ideographs = true;
    YK_TRY(yk_read_setting(files, "do_lower_case", &lowercase));
    YK_TRY(yk_read_setting(files, "tokenize_chinese_chars", &ideographs));
    return yk_put_stages(
        files,
        json_pack("{sssbsbsO?sb}", "type", "BertNormalizer", "clean_text", true,
                  "handle_chinese_chars", ideographs, "strip_accents",
                  json_object_get(files->config, "strip_accents"), "lowercase", lowercase),
        yk_plain_stage("BertPreTokenizer"),
        json_pack("{sssssssisO?}", "type", "WordPiece", "unk_token",
                  yk_token_in_role(files, "unk_token", "[UNK]"), "continuing_subword_prefix", "##",
                  "max_input_chars_per_word", 100, "vocab", yk_of_model(files, "vocab")),
        json_pack("{sssssb}", "type", "WordPiece", "prefix", "##", "cleanup", true));
}
