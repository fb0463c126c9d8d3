/* The tokenizer classes of `transformers`, and how `AutoTokenizer` chooses among them. */
#include "tokenizer/classes.h"

#include "hub/model_types.h"
#include "tokenizer/stage.h"

#define END_OF_TEXT "\"<|endoftext|>\""
#define BERT_TOKENS                                                                   \
    "{\"unk_token\": \"[UNK]\", \"sep_token\": \"[SEP]\", \"pad_token\": \"[PAD]\", " \
    "\"cls_token\": \"[CLS]\", \"mask_token\": \"[MASK]\"}"
#define LLAMA_ROLES "\"bos_token\": \"<s>\", \"eos_token\": \"</s>\", \"unk_token\": \"<unk>\""
#define ROBERTA_TOKENS                                                    \
    "{" LLAMA_ROLES ", \"sep_token\": \"</s>\", \"cls_token\": \"<s>\", " \
    "\"pad_token\": \"<pad>\", \"mask_token\": \"<mask>\"}"

enum { GENERIC, GPT2, BERT, DISTILBERT, ROBERTA, XLM_ROBERTA, T5, LLAMA, CODE_LLAMA, QWEN2 };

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
              .default_tokens = BERT_TOKENS,
              .older_form = YK_VOCAB_LINES,
              .rebuild = yk_rebuild_bert,
              .single = "cls A sep",
              .pair = "cls A sep | B sep",
              .gives_token_types = true},
    [DISTILBERT] = {.name = "DistilBertTokenizer",
                    .default_tokens = BERT_TOKENS,
                    .older_form = YK_VOCAB_LINES,
                    .rebuild = yk_rebuild_bert,
                    .single = "cls A sep",
                    .pair = "cls A sep | B sep"},
    [ROBERTA] = {.name = "RobertaTokenizer",
                 .default_tokens = ROBERTA_TOKENS,
                 .older_form = YK_VOCAB_AND_MERGES,
                 .rebuild = yk_rebuild_gpt2,
                 .single = "cls A sep",
                 .pair = "cls A sep sep B sep"},
    [XLM_ROBERTA] = {.name = "XLMRobertaTokenizer",
                     .default_tokens = ROBERTA_TOKENS,
                     .older_form = YK_SENTENCEPIECE,
                     .rebuild = yk_rebuild_xlm_roberta,
                     .single = "bos A eos",
                     .pair = "bos A eos eos B eos"},
    [T5] = {.name = "T5Tokenizer",
            .alias = "MT5Tokenizer",
            .default_tokens =
                "{\"eos_token\": \"</s>\", \"unk_token\": \"<unk>\", \"pad_token\": \"<pad>\"}",
            .older_form = YK_SENTENCEPIECE,
            .rebuild = yk_rebuild_t5,
            .single = "A eos",
            .pair = "A eos B eos"},
    [LLAMA] = {.name = "LlamaTokenizer",
               .default_tokens = "{" LLAMA_ROLES "}",
               .rebuild = yk_rebuild_llama,
               .pads_left = true},
    [CODE_LLAMA] = {.name = "CodeLlamaTokenizer",
                    .default_tokens = "{" LLAMA_ROLES "}",
                    .older_form = YK_TOKENIZER_JSON,
                    .rebuild = yk_rebuild_code_llama,
                    .single = "bos A",
                    .pair = "bos A | bos B",
                    .pads_left = true},
    [QWEN2] = {.name = "Qwen2Tokenizer",
               .default_tokens = "{\"eos_token\": " END_OF_TEXT ", \"unk_token\": " END_OF_TEXT
                                 ", \"pad_token\": " END_OF_TEXT "}",
               .older_form = YK_VOCAB_AND_MERGES,
               .rebuild = yk_rebuild_qwen2},
};

const yk_tokenizer_class *yk_tokenizer_class_at(size_t index)
{
    return index < YK_COUNT(classes) ? &classes[index] : NULL;
}

typedef struct {
    const char *name, *class;
    bool overrules; /* the class that the files name */
} model_type;

#define MODEL_TYPE(type, family, class, overrules) {type, class, overrules},

/* The first two have no family: only their tokenizers can be loaded. */
static const model_type model_types[] = {{"gpt_neo", "GPT2Tokenizer", false},
                                         {"gptj", "GPT2Tokenizer", false},
                                         YK_MODEL_TYPES(MODEL_TYPE)};

static int refuse(const char *file_name, const char *key, yk_text name)
{
    return yk_fail(YOKE_EUNSUPPORTED,
                   "%s: the tokenizer of %s \"%.*s\" is not supported; " YK_USE_IDS, file_name, key,
                   YK_QUOTE(name));
}

/* With or without "Fast" after it. `known` may be NULL. */
static bool is_named(const char *name, const char *known)
{
    return known && !strncmp(name, known, strlen(known)) &&
           (!name[strlen(known)] || !strcmp(name + strlen(known), "Fast"));
}

/* False if there is no class of that name. */
static bool find_class(const char *name, int *class)
{
    for (*class = 0; *class < (int)YK_COUNT(classes); ++*class)
        if (is_named(name, classes[*class].name) || is_named(name, classes[*class].alias))
            return true;
    return false;
}

/* Leaves `*class` alone if `file` names none. */
static int choose_by_name(const char *file_name, const json_t *file, int *class)
{
    yk_text name = yk_read_text(file, "tokenizer_class", "");
    if (!name.size)
        return YOKE_OK;
    return find_class(name.data, class) ? YOKE_OK : refuse(file_name, "tokenizer_class", name);
}

static int default_for(yk_vocabulary_form form)
{
    return form == YK_VOCAB_AND_MERGES ? GPT2
           : form == YK_VOCAB_LINES    ? BERT
           : form == YK_SENTENCEPIECE  ? T5
                                       : GENERIC;
}

/* An unknown model type is refused even beside a known class, because `AutoTokenizer` overrules
 * the class for some types. */
static int choose(const yk_tokenizer_files *files, int *class)
{
    yk_text name = yk_read_text(files->model_config, "model_type", "");
    const model_type *type = NULL;
    for (size_t i = 0; i < YK_COUNT(model_types); i++)
        if (!strcmp(name.data, model_types[i].name))
            type = &model_types[i];
    *class = default_for(files->form);
    if (name.size && !(type && find_class(type->class, class)))
        return refuse("config.json", "model_type", name);
    if (type && type->overrules)
        return YOKE_OK;
    if (yk_is_set(json_object_get(files->config, "tokenizer_class")))
        YK_TRY(choose_by_name("tokenizer_config.json", files->config, class));
    else
        YK_TRY(choose_by_name("config.json", files->model_config, class));

    /* DeepSeek's models name Llama's class, which would drop their spaces. */
    const json_t *decoder = json_object_get(files->spec, "decoder");
    if (*class == LLAMA && !strcmp(yk_read_text(decoder, "type", "").data, "ByteLevel"))
        *class = GENERIC;
    return YOKE_OK;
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
static int add_prefix_space(yk_tokenizer_files *files, int class)
{
    if (files->is_for_words && (class == GPT2 || class == ROBERTA))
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
    int class;
    YK_TRY(choose(files, &class));
    *chosen = &classes[class];
    if (!files->has_tokenizer_json && files->form != (*chosen)->older_form)
        return yk_fail(class == GENERIC ? YOKE_EINVALID : YOKE_EUNSUPPORTED,
                       "the class %s needs a tokenizer.json, not %s; add one, as "
                       "save_pretrained() does, or set tokenizer_class to %s",
                       (*chosen)->name, files->spec_origin, classes[default_for(files->form)].name);
    YK_TRY(add_prefix_space(files, class));
    YK_TRY(inherit_side(files, "truncation", "truncation_side"));
    YK_TRY(inherit_side(files, "padding", "padding_side"));
    YK_TRY((*chosen)->rebuild ? (*chosen)->rebuild(files) : keep_spec(files));

    /* These point at the source's code and files, which a saved copy does not have. */
    static const char *const foreign_keys[] = {"auto_map",       "name_or_path",
                                               "tokenizer_file", "vocab_file",
                                               "merges_file",    "special_tokens_map_file"};
    for (size_t i = 0; i < YK_COUNT(foreign_keys); i++)
        json_object_del(files->config, foreign_keys[i]);
    return yk_json_put(files->config, "tokenizer_class", json_string((*chosen)->name));
}

int yk_tokenizer_class_finish(yk_tokenizer_files *files, const yk_tokenizer_class *class,
                              const json_t *roles)
{
    YK_TRY(yk_resolve_template(files, roles));
    if (class->single)
        YK_TRY(yk_put_template(files, roles, class->single, class->pair));
    if (class != &classes[ROBERTA])
        return YOKE_OK;
    bool trims = true, add_prefix_space = false;
    YK_TRY(yk_read_flag(files->config, "trim_offsets", &trims));
    YK_TRY(yk_read_flag(files->config, "add_prefix_space", &add_prefix_space));
    return yk_json_put(files->spec, "post_processor",
                       json_pack("{sss[{sssbsb}O]}", "type", "Sequence", "processors", "type",
                                 "ByteLevel", "trim_offsets", trims, "add_prefix_space",
                                 add_prefix_space, json_object_get(files->spec, "post_processor")));
}
