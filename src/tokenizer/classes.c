/* The tokenizer classes of `transformers`. choice.c says which one `AutoTokenizer` takes. */
#include "tokenizer/classes.h"

#include "tokenizer/stage.h"
#include "tokenizer/translation.h"

#define END_OF_TEXT "\"<|endoftext|>\""
#define BERT_ROLES                                                                   \
    "\"unk_token\": \"[UNK]\", \"sep_token\": \"[SEP]\", \"pad_token\": \"[PAD]\", " \
    "\"cls_token\": \"[CLS]\", \"mask_token\": \"[MASK]\""
#define BERT_TOKENS "{" BERT_ROLES "}"
#define LLAMA_ROLES "\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"unk_token\": \"<unk>\""
#define ROBERTA_ROLES                                                            \
    "\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"sep_token\": \"</s>\", " \
    "\"cls_token\": \"<s>\", \"pad_token\": \"<pad>\""
#define UNK "\"unk_token\": \"<unk>\""
#define ROBERTA_TOKENS "{" ROBERTA_ROLES ", " UNK ", \"mask_token\": \"<mask>\"}"
#define T5_TOKENS "{\"eos_token\": \"</s>\", " UNK ", \"pad_token\": \"<pad>\"}"
#define QWEN_TOKENS                                                                                \
    "{\"eos_token\": " END_OF_TEXT ", \"unk_token\": " END_OF_TEXT ", \"pad_token\": " END_OF_TEXT \
    "}"

/* A mask that takes the space before it. */
#define LSTRIP_MASK(normalized) \
    "\"mask_token\": {\"content\": \"<mask>\", \"lstrip\": true, \"normalized\": " #normalized "}"

enum {
    GENERIC,
    GPT2,
    BERT,
    DISTILBERT,
    ROBERTA,
    XLM_ROBERTA,
    T5,
    LLAMA,
    CODE_LLAMA,
    QWEN2,
    QWEN3_5,
    GEMMA,
    GPT_NEOX,
    DEBERTA_V2,
    MPNET,
    CAMEMBERT,
    MARIAN,
    M2M100,
    NLLB
};

static const yk_tokenizer_class classes[] = {
    /* Saved under its older name, which versions 4 and 5 both know. */
    [GENERIC] = {.name = "PreTrainedTokenizerFast",
                 .alias = "TokenizersBackend",
                 .default_tokens = "{}"},
    [GPT2] = {.name = "GPT2Tokenizer",
              .default_tokens = "{\"bos_token\": " END_OF_TEXT ", \"eos_token\": " END_OF_TEXT
                                ", \"unk_token\": " END_OF_TEXT ", \"pad_token\": null}",
              .older_form = YK_VOCAB_AND_MERGES,
              .rebuild = yk_rebuild_gpt2},
    [BERT] = {.name = "BertTokenizer",
              .alias = "ElectraTokenizer",
              .default_tokens = BERT_TOKENS,
              .older_form = YK_VOCAB_LINES,
              .rebuild = yk_rebuild_bert,
              .single = "cls A sep",
              .pair = "cls A sep | B sep",
              .gives_token_types = true,
              .has_bert_settings = true},
    [DISTILBERT] = {.name = "DistilBertTokenizer",
                    .default_tokens = BERT_TOKENS,
                    .older_form = YK_VOCAB_LINES,
                    .rebuild = yk_rebuild_bert,
                    .single = "cls A sep",
                    .pair = "cls A sep | B sep",
                    .has_bert_settings = true},
    [ROBERTA] = {.name = "RobertaTokenizer",
                 .alias = "BartTokenizer",
                 .default_tokens = ROBERTA_TOKENS,
                 .older_form = YK_VOCAB_AND_MERGES,
                 .rebuild = yk_rebuild_gpt2,
                 .single = "cls A sep",
                 .pair = "cls A sep sep B sep",
                 .trims_offsets = true},
    [XLM_ROBERTA] = {.name = "XLMRobertaTokenizer",
                     .default_tokens = ROBERTA_TOKENS,
                     .older_form = YK_SENTENCEPIECE_UNIGRAM,
                     .rebuild = yk_rebuild_xlm_roberta,
                     .single = "bos A eos",
                     .pair = "bos A eos eos B eos"},
    [T5] = {.name = "T5Tokenizer",
            .alias = "MT5Tokenizer",
            .default_tokens = T5_TOKENS,
            .older_form = YK_SENTENCEPIECE_UNIGRAM,
            .rebuild = yk_rebuild_t5,
            .single = "A eos",
            .pair = "A eos B eos"},
    [LLAMA] = {.name = "LlamaTokenizer",
               .default_tokens = "{" LLAMA_ROLES "}",
               .older_form = YK_SENTENCEPIECE_BPE,
               .rebuild = yk_rebuild_llama,
               .pads_left = true},
    [CODE_LLAMA] = {.name = "CodeLlamaTokenizer",
                    .default_tokens = "{" LLAMA_ROLES "}",
                    .older_form = YK_SENTENCEPIECE_BPE,
                    .rebuild = yk_rebuild_code_llama,
                    .single = "bos A",
                    .pair = "bos A | bos B",
                    .pads_left = true},
    [QWEN2] = {.name = "Qwen2Tokenizer",
               .default_tokens = QWEN_TOKENS,
               .older_form = YK_VOCAB_AND_MERGES,
               .rebuild = yk_rebuild_qwen2},
    [QWEN3_5] = {.name = "Qwen3_5Tokenizer",
                 .default_tokens = QWEN_TOKENS,
                 .older_form = YK_VOCAB_AND_MERGES,
                 .rebuild = yk_rebuild_qwen3_5},
    [GEMMA] = {.name = "GemmaTokenizer",
               .default_tokens = "{\"bos_token\": \"<bos>\", \"eos_token\": \"<eos>\", " UNK
                                 ", \"pad_token\": \"<pad>\", \"mask_token\": \"<mask>\"}",
               .older_form = YK_SENTENCEPIECE_BPE,
               .rebuild = yk_rebuild_gemma,
               .pads_left = true},
    [GPT_NEOX] = {.name = "GPTNeoXTokenizer",
                  .default_tokens =
                      "{\"bos_token\": " END_OF_TEXT ", \"eos_token\": " END_OF_TEXT
                      ", \"unk_token\": " END_OF_TEXT ", \"pad_token\": \"<|padding|>\"}",
                  .older_form = YK_VOCAB_AND_MERGES,
                  .rebuild = yk_rebuild_gpt_neox},
    [DEBERTA_V2] = {.name = "DebertaV2Tokenizer",
                    .default_tokens =
                        "{" BERT_ROLES ", \"bos_token\": \"[CLS]\", \"eos_token\": \"[SEP]\"}",
                    .older_form = YK_SENTENCEPIECE_UNIGRAM,
                    .rebuild = yk_rebuild_deberta_v2,
                    .single = "cls A sep",
                    .pair = "cls A sep | B sep",
                    .gives_token_types = true,
                    .has_bert_settings = true},
    [MPNET] = {.name = "MPNetTokenizer",
               .default_tokens =
                   "{" ROBERTA_ROLES ", \"unk_token\": \"[UNK]\", " LSTRIP_MASK(false) "}",
               .older_form = YK_VOCAB_LINES,
               .rebuild = yk_rebuild_bert,
               .single = "cls A sep",
               .pair = "cls A sep sep B sep",
               .trims_offsets = true,
               .has_bert_settings = true},
    [CAMEMBERT] = {.name = "CamembertTokenizer",
                   .default_tokens = "{" ROBERTA_ROLES ", " UNK ", " LSTRIP_MASK(
                       false) ", "
                              "\"additional_special_tokens\": "
                              "[\"<s>NOTUSED\", \"</s>NOTUSED\", \"<unk>NOTUSED\"]}",
                   .older_form = YK_SENTENCEPIECE_UNIGRAM,
                   .rebuild = yk_rebuild_camembert,
                   .single = "bos A eos",
                   .pair = "bos A eos eos B eos"},
    [MARIAN] = {.name = "MarianTokenizer",
                .default_tokens = T5_TOKENS,
                .older_form = YK_MARIAN_FILES,
                .rebuild = yk_rebuild_marian,
                .single = "A eos",
                .pair = "A | B eos",
                .runs_sentencepiece = true,
                .languages = YK_MARIAN_LANGUAGES},
    [M2M100] = {.name = "M2M100Tokenizer",
                .default_tokens =
                    "{" LLAMA_ROLES ", \"sep_token\": \"</s>\", \"pad_token\": \"<pad>\"}",
                .older_form = YK_M2M100_FILES,
                .rebuild = yk_rebuild_m2m100,
                .single = "src_lang A eos",
                .pair = "src_lang A | B eos",
                .runs_sentencepiece = true,
                .languages = YK_M2M100_LANGUAGES},
    [NLLB] = {.name = "NllbTokenizer",
              .default_tokens = "{" ROBERTA_ROLES ", " UNK ", " LSTRIP_MASK(true) "}",
              .older_form = YK_SENTENCEPIECE_BPE,
              .rebuild = yk_rebuild_nllb,
              .single = "src_lang A eos",
              .pair = "src_lang A B eos",
              .languages = YK_NLLB_LANGUAGES},
};

const yk_tokenizer_class *yk_tokenizer_class_at(size_t index)
{
    return index < YK_COUNT(classes) ? &classes[index] : NULL;
}

/* `known` may be NULL. */
static bool is_named(const char *name, const char *known)
{
    return known && !strncmp(name, known, strlen(known)) &&
           (!name[strlen(known)] || !strcmp(name + strlen(known), "Fast"));
}

const yk_tokenizer_class *yk_tokenizer_class_named(const char *name)
{
    /* Further names that files have for these classes. */
    static const struct {
        const char *name;
        int class;
    } others[] = {{"BloomTokenizer", GENERIC},   {"ConvBertTokenizer", BERT},
                  {"LayoutLMTokenizer", BERT},   {"LxmertTokenizer", BERT},
                  {"MobileBertTokenizer", BERT}, {"SqueezeBertTokenizer", BERT},
                  {"LEDTokenizer", ROBERTA},     {"LongformerTokenizer", ROBERTA},
                  {"MvpTokenizer", ROBERTA},     {"Phi3Tokenizer", LLAMA}};
    for (size_t i = 0; i < YK_COUNT(classes); i++)
        if (is_named(name, classes[i].name) || is_named(name, classes[i].alias))
            return &classes[i];
    for (size_t i = 0; i < YK_COUNT(others); i++)
        if (is_named(name, others[i].name))
            return &classes[others[i].class];
    return NULL;
}

static const yk_tokenizer_class *default_for(yk_vocabulary_form form)
{
    return &classes[form == YK_VOCAB_AND_MERGES        ? GPT2
                    : form == YK_VOCAB_LINES           ? BERT
                    : form == YK_SENTENCEPIECE_UNIGRAM ? T5
                    : form == YK_SENTENCEPIECE_BPE     ? LLAMA
                                                       : GENERIC];
}

static int choose(const yk_tokenizer_files *files, const yk_tokenizer_class **class)
{
    YK_TRY(yk_tokenizer_class_choose(files, class));
    if (!*class)
        *class = default_for(files->form);

    /* DeepSeek's models name Llama's class, which would drop their spaces. */
    const json_t *decoder = json_object_get(files->spec, "decoder");
    if (*class == &classes[LLAMA] && !strcmp(yk_read_text(decoder, "type", "").data, "ByteLevel"))
        *class = &classes[GENERIC];
    return YOKE_OK;
}

static int check_form(const yk_tokenizer_files *files, const yk_tokenizer_class *class)
{
    /* The generic class takes a model of either kind, but only under this name. */
    const bool is_generic = class == &classes[GENERIC];
    if (files->has_tokenizer_json || (is_generic ? !strcmp(files->spec_origin, "tokenizer.model")
                                                 : files->form == class->older_form))
        return YOKE_OK;
    return yk_fail(is_generic ? YOKE_EINVALID : YOKE_EUNSUPPORTED,
                   "the class %s needs a tokenizer.json, not %s%s; add one, as save_pretrained() "
                   "does, or set tokenizer_class to one that reads this, such as %s",
                   class->name,
                   files->form == YK_SENTENCEPIECE_UNIGRAM ? "the unigram model "
                   : files->form == YK_SENTENCEPIECE_BPE   ? "the BPE model "
                                                           : "",
                   files->spec_origin, default_for(files->form)->name);
}

static int keep_spec(yk_tokenizer_files *files)
{
    /* Early files do not name their model. */
    json_t *model = json_object_get(files->spec, "model");
    const char *type = json_object_get(model, "merges")                     ? "BPE"
                       : json_object_get(model, "max_input_chars_per_word") ? "WordPiece"
                       : json_is_array(json_object_get(model, "vocab"))     ? "Unigram"
                                                                            : NULL;
    if (type && !json_object_get(model, "type"))
        YK_TRY(yk_json_put(model, "type", json_string(type)));

    json_t *pad_token = json_object_get(json_object_get(files->spec, "padding"), "pad_token");
    if (pad_token && !json_object_get(files->config, "pad_token"))
        YK_TRY(yk_json_put(files->config, "pad_token", json_incref(pad_token)));
    return YOKE_OK;
}

/* Words that stand alone are cut as within a text only if each gets a space. */
static int add_prefix_space(yk_tokenizer_files *files, const yk_tokenizer_class *class)
{
    if (files->is_for_words && (class == &classes[GPT2] || class == &classes[ROBERTA]))
        return yk_json_put(files->config, "add_prefix_space", json_true());
    return YOKE_OK;
}

/* The side on which tokenizer.json cuts or pads holds unless tokenizer_config.json names one. */
static int inherit_side(yk_tokenizer_files *files, const char *part, const char *key)
{
    yk_text direction = yk_read_text(json_object_get(files->spec, part), "direction", "");
    if (direction.size && !json_object_get(files->config, key))
        YK_TRY(yk_json_put(files->config, key,
                           json_string(strcmp(direction.data, "Left") ? "right" : "left")));
    yk_text side = yk_read_text(files->config, key, "right");
    if (strcmp(side.data, "left") != 0 && strcmp(side.data, "right") != 0)
        return yk_fail(YOKE_EINVALID, "tokenizer_config.json: \"%s\" must be left or right", key);
    return YOKE_OK;
}

int yk_tokenizer_class_apply(yk_tokenizer_files *files, const yk_tokenizer_class **chosen)
{
    if (json_object_get(files->config, "fast_tokenizer_files"))
        return yk_fail(YOKE_EUNSUPPORTED,
                       "tokenizer_config.json: \"fast_tokenizer_files\" is not supported; remove "
                       "it and name the wanted file tokenizer.json");
    YK_TRY(choose(files, chosen));
    YK_TRY(check_form(files, *chosen));
    YK_TRY(add_prefix_space(files, *chosen));
    YK_TRY(inherit_side(files, "truncation", "truncation_side"));
    YK_TRY(inherit_side(files, "padding", "padding_side"));
    YK_TRY((*chosen)->rebuild ? (*chosen)->rebuild(files) : keep_spec(files));
    YK_TRY(yk_fix_mistral_words(files));

    /* These point at the source's code and files, which a saved copy does not have. */
    static const char *const foreign_keys[] = {"auto_map",       "name_or_path",
                                               "tokenizer_file", "vocab_file",
                                               "merges_file",    "special_tokens_map_file",
                                               "spm_file",       "source_spm",
                                               "target_spm",     "target_vocab_file"};
    for (size_t i = 0; i < YK_COUNT(foreign_keys); i++)
        json_object_del(files->config, foreign_keys[i]);
    return yk_json_put(files->config, "tokenizer_class", json_string((*chosen)->name));
}

int yk_tokenizer_class_finish(yk_tokenizer_files *files, const yk_tokenizer_class *class,
                              const json_t *roles)
{
    YK_TRY(yk_resolve_template(files, roles));
    bool language_is_last = false;
    if (class == &classes[NLLB])
        YK_TRY(yk_read_flag(files->config, "legacy_behaviour", &language_is_last));
    if (language_is_last)
        YK_TRY(yk_put_template(files, roles, "A eos src_lang", "A B eos src_lang"));
    else if (class->single)
        YK_TRY(yk_put_template(files, roles, class->single, class->pair));
    if (!class->trims_offsets)
        return YOKE_OK;
    bool trims = true, add_prefix_space = false;
    YK_TRY(yk_read_flag(files->config, "trim_offsets", &trims));
    YK_TRY(yk_read_flag(files->config, "add_prefix_space", &add_prefix_space));
    return yk_json_put(files->spec, "post_processor",
                       json_pack("{sss[{sssbsb}O]}", "type", "Sequence", "processors", "type",
                                 "ByteLevel", "trim_offsets", trims, "add_prefix_space",
                                 add_prefix_space, json_object_get(files->spec, "post_processor")));
}
