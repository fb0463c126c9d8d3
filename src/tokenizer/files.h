/* A tokenizer's files in memory. Loading rewrites `spec` and `config` until they alone say all
 * that `AutoTokenizer` would work out from the older files and its classes; saving writes them. */
#ifndef YK_TOKENIZER_FILES_H
#define YK_TOKENIZER_FILES_H

#include "hub/repo.h"
#include "tokenizer/vocabulary.h"

/* The remedy for whatever is refused. */
#define YK_USE_IDS "tokenize the data with `transformers` and give rows of input_ids instead"

/* The files that hold the vocabulary. */
typedef enum {
    YK_TOKENIZER_JSON,
    YK_VOCAB_AND_MERGES,
    YK_VOCAB_LINES,
    YK_SENTENCEPIECE_UNIGRAM,
    YK_SENTENCEPIECE_BPE,
    YK_MARIAN_FILES, /* source.spm, target.spm and vocab.json */
    YK_M2M100_FILES, /* sentencepiece.bpe.model and vocab.json */
} yk_vocabulary_form;

/* An optional file is an empty object if it is missing. */
typedef struct {
    json_t *spec;               /* tokenizer.json, or the older files in its shape */
    json_t *config;             /* tokenizer_config.json */
    json_t *model_config;       /* config.json */
    json_t *special_tokens_map; /* these two are read only without "added_tokens_decoder" */
    json_t *added_token_ids;    /* added_tokens.json */
    json_t *chat_templates;     /* path inside the folder to text */
    json_t *originals;       /* name to bytes of the files that are saved as they came; or NULL */
    const char *spec_origin; /* for messages */
    yk_vocabulary_form form;
    bool has_tokenizer_json;
    bool is_derived; /* they are those of a loaded tokenizer, with changes */

    /* From the options. */
    json_t *new_tokens;     /* a list, to add after those of the files */
    bool replaces_template; /* the config's add_bos_token and add_eos_token overrule the spec */
    bool is_for_words;      /* the texts will be split into words already */
} yk_tokenizer_files;

/* Release `files` even on failure. */
int yk_tokenizer_files_read(yk_tokenizer_files *files, yk_repo *repo, const yoke_options *options);
void yk_tokenizer_files_release(yk_tokenizer_files *files);

/* Fills the spec and the form from a SentencePiece model, and adds its tokens to the config. */
int yk_read_sentencepiece(yk_tokenizer_files *files, const char *path);

/* The paths, inside `folder`, of its chat templates other than the default one. */
int yk_list_named_templates(const char *folder, json_t **names);

/* How a class spells its languages. */
typedef enum {
    YK_NO_LANGUAGES,
    YK_MARIAN_LANGUAGES, /* ">>fr<<", which the user puts before a text */
    YK_M2M100_LANGUAGES, /* "fr", for the token "__fr__" */
    YK_NLLB_LANGUAGES,   /* "fra_Latn", which is an added token */
} yk_language_style;

/* What a class of `transformers` does in code. */
typedef struct {
    const char *name;
    const char *alias;             /* a second name for it in `transformers`, or NULL */
    const char *default_tokens;    /* as a JSON object of roles */
    yk_vocabulary_form older_form; /* that it reads where there is no tokenizer.json */

    /* Replaces stages of the spec. A class that has none takes tokenizer.json as it is. */
    int (*rebuild)(yk_tokenizer_files *files);

    /* The templates that it puts in place of the spec's, as for yk_put_template(); or NULL. */
    const char *single, *pair;

    /* What a call of it does by default: pad on the left, and return token_type_ids. */
    bool pads_left, gives_token_types;

    bool trims_offsets;      /* unless the config's "trim_offsets" is off */
    bool has_bert_settings;  /* it reads "do_lower_case" and the like */
    bool runs_sentencepiece; /* instead of the stages of a tokenizer.json: see translation.h */
    yk_language_style languages;
} yk_tokenizer_class;

/* NULL after the last. */
const yk_tokenizer_class *yk_tokenizer_class_at(size_t index);

/* With or without "Fast" after its name. NULL if yoke has no such class. */
const yk_tokenizer_class *yk_tokenizer_class_named(const char *name);

/* The class that `AutoTokenizer` takes, going by the two configs; NULL if they say nothing. */
int yk_tokenizer_class_choose(const yk_tokenizer_files *files, const yk_tokenizer_class **class);

/* Chooses the class, records it in the config and applies it. */
int yk_tokenizer_class_apply(yk_tokenizer_files *files, const yk_tokenizer_class **chosen);

/* Gives the spec its final "added_tokens", and `roles` the id of each key such as "eos_token". */
int yk_resolve_tokens(yk_tokenizer_files *files, const yk_tokenizer_class *class,
                      const yk_vocabulary *vocabulary, json_t *roles);

/* Gives the spec its final post-processor, once the roles have their ids. */
int yk_tokenizer_class_finish(yk_tokenizer_files *files, const yk_tokenizer_class *class,
                              const json_t *roles);

/* A layout is as in "cls A sep | B sep": roles or src_lang, the texts, and a bar where type 1
 * starts. */
int yk_put_template(yk_tokenizer_files *files, const json_t *roles, const char *single,
                    const char *pair);

/* Turns add_bos_token and add_eos_token into the spec's post-processor. */
int yk_resolve_template(yk_tokenizer_files *files, const json_t *roles);

#endif
