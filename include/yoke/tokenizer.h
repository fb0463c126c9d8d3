/* Text to token ids and back, as `AutoTokenizer` does it. */
#ifndef YOKE_TOKENIZER_H
#define YOKE_TOKENIZER_H

#include "yoke/options.h"

/** Immutable once loaded: any number of threads may use one at the same time. */
typedef struct yoke_tokenizer yoke_tokenizer;

/**
 * Load a tokenizer from a folder or by its name on the Hub.
 *
 * @param[out] out The tokenizer, or NULL on failure. Release it with yoke_tokenizer_free().
 * @param options Read for the Hub's settings, `add_tokens`, `add_special_tokens` and
 *        `chat_template_path`. NULL means the defaults.
 * @return YOKE_ENOTFOUND if there are no tokenizer files there.
 */
YOKE_API int yoke_tokenizer_load(yoke_tokenizer **out, const char *name_or_path,
                                 const yoke_options *options);

/**
 * Make a tokenizer that differs from another.
 *
 * @param changes A JSON object with any of "config", keys of tokenizer_config.json to set;
 *        "tokens", a list to add, each as in tokenizer.json; and "chat_template". With
 *        "add_bos_token" or "add_eos_token" in "config", those two say what goes around a text,
 *        unless the class fixes that, as BERT's does.
 */
YOKE_API int yoke_tokenizer_derive(yoke_tokenizer **out, const yoke_tokenizer *base,
                                   const char *changes);

/**
 * Make a tokenizer that pads with the token `id`.
 *
 * @param[out] out NULL if `base` has a padding token already, or `id` is not a special token: to
 *        make it one would change how texts are cut.
 */
YOKE_API int yoke_tokenizer_derive_padding(yoke_tokenizer **out, const yoke_tokenizer *base,
                                           int32_t id);

/** Whether it puts a language's token around each text, as those of M2M100 and NLLB do. */
YOKE_API bool yoke_tokenizer_has_languages(const yoke_tokenizer *tokenizer);

/**
 * Make a tokenizer with another `src_lang` and `tgt_lang`. Saving keeps both.
 *
 * @param[out] out NULL unless yoke_tokenizer_has_languages() holds for `base`.
 * @param source,target Codes such as M2M100's "de" or NLLB's "deu_Latn". NULL keeps that of `base`.
 * @return YOKE_EINVALID for a code that the tokenizer lacks.
 */
YOKE_API int yoke_tokenizer_derive_languages(yoke_tokenizer **out, const yoke_tokenizer *base,
                                             const char *source, const char *target);

/**
 * Find a language's token, such as the one that a translation must start with.
 *
 * @param code As for yoke_tokenizer_derive_languages(), or Marian's "fr" or ">>fr<<". NULL means
 *        the tokenizer's `tgt_lang`, and gives -1 if it has none.
 * @return YOKE_EINVALID for a code that the tokenizer lacks.
 */
YOKE_API int yoke_tokenizer_language_id(const yoke_tokenizer *tokenizer, const char *code,
                                        int32_t *id);

/**
 * @param[out] json An object with "config", as in tokenizer_config.json; "special_tokens", by
 *        role; "added_tokens", as in tokenizer.json; "vocab_size", without those; any
 * "chat_template"; and any "languages", with the id of each code. Release with yoke_free().
 */
YOKE_API int yoke_tokenizer_describe(const yoke_tokenizer *tokenizer, char **json);

/** A token of the vocabulary, without those added to it. Its data is NULL, or its id -1, if none.
 */
YOKE_API void yoke_tokenizer_token(const yoke_tokenizer *tokenizer, int32_t id, const char **data,
                                   size_t *size);
YOKE_API int32_t yoke_tokenizer_id(const yoke_tokenizer *tokenizer, const char *data, size_t size);

YOKE_API void yoke_tokenizer_free(yoke_tokenizer *tokenizer);

/** UTF-8, which may include NUL. */
typedef struct {
    const char *data;
    size_t size;
} yoke_text;

typedef struct {
    const yoke_text *first, *second;  /**< `second` is NULL unless it is a pair */
    bool is_split_into_words;         /**< each of the two is then an array of words */
    size_t first_words, second_words; /**< the sizes of those arrays */
    bool add_special_tokens;
    size_t max_length; /**< the longer text is cut first; 0 means no limit */
} yoke_encode_request;

typedef struct {
    int32_t id, type;
    int32_t sequence, word; /**< which text, and which word of it; -1 around the texts */
    size_t start, end;      /**< bytes of the text, or of the word if it was split already */
} yoke_token;

/**
 * Encode a text or a pair. Release what it gives with yoke_free().
 *
 * @param[out] ids May be NULL.
 * @param[out] tokens The same tokens, each with where it came from. NULL is faster.
 */
YOKE_API int yoke_tokenizer_encode(const yoke_tokenizer *tokenizer,
                                   const yoke_encode_request *request, int32_t **ids,
                                   yoke_token **tokens, size_t *count);

/**
 * The same for a text that a decoder is to write, as `text_target` is in `transformers`. Marian
 * cuts it with its target's model; M2M100 and NLLB mark it with `tgt_lang`.
 *
 * @return YOKE_EINVALID if M2M100's tokenizer has no `tgt_lang`.
 */
YOKE_API int yoke_tokenizer_encode_target(const yoke_tokenizer *tokenizer,
                                          const yoke_encode_request *request, int32_t **ids,
                                          yoke_token **tokens, size_t *count);

/**
 * Render the model's Jinja chat template. Encode the result without adding special tokens.
 *
 * @param messages JSON: a list of messages, or an object with "messages" and further variables for
 *        the template, such as "tools".
 * @param[out] text Ends with a NUL. Release with yoke_free().
 * @param[out] size Its length without that NUL. May be NULL.
 * @return YOKE_ENOTFOUND if the model has no template; YOKE_EUNSUPPORTED, naming the construct, if
 *         the template needs one that yoke lacks.
 */
YOKE_API int yoke_tokenizer_apply_chat_template(const yoke_tokenizer *tokenizer,
                                                const char *messages, bool add_generation_prompt,
                                                char **text, size_t *size);

/**
 * Decode to valid UTF-8; bytes that form no character become U+FFFD.
 *
 * @param[out] text Ends with a NUL. Release with yoke_free().
 * @param[out] size Its length without that NUL. May be NULL.
 */
YOKE_API int yoke_tokenizer_decode(const yoke_tokenizer *tokenizer, const int32_t *ids,
                                   size_t count, bool skip_special_tokens, char **text,
                                   size_t *size);

/** One more than the largest id, added tokens included. */
YOKE_API int32_t yoke_tokenizer_size(const yoke_tokenizer *tokenizer);

/** The id of the token in `role` ("bos", "eos", "pad", "unk" and so on), or -1 if it has none. */
YOKE_API int32_t yoke_tokenizer_special_id(const yoke_tokenizer *tokenizer, const char *role);

/** Write the files that `AutoTokenizer` loads into `folder`, creating it if needed. */
YOKE_API int yoke_tokenizer_save(const yoke_tokenizer *tokenizer, const char *folder);

#endif
