/* Continuing or answering a text. */
#ifndef YOKE_GENERATE_H
#define YOKE_GENERATE_H

#include "yoke/model.h"
#include "yoke/tokenizer.h"

/**
 * Continue `prompt` until an EOS token, `max_new_tokens`, or the model's last position, which gets
 * a warning. An empty prompt starts from the model's BOS token. A seq2seq model's encoder reads the
 * prompt, and its decoder writes the new tokens.
 *
 * @param options Read for the generation options and `seed`. NULL means the defaults.
 * @param[out] ids The new tokens alone, any EOS included. Release them with yoke_free().
 */
YOKE_API int yoke_generate(const yoke_model *model, const int32_t *prompt, size_t prompt_count,
                           const yoke_options *options, int32_t **ids, size_t *count);

/**
 * The same for text, as `yoke generate` does it. A chat or seq2seq model gives its answer alone;
 * any other gives the prompt with its continuation.
 *
 * @param options Read for `chat` and `source_prefix` too.
 * @param[out] text Ends with a NUL. Release with yoke_free().
 * @param[out] size Its length without that NUL. May be NULL.
 */
YOKE_API int yoke_generate_text(const yoke_model *model, const yoke_tokenizer *tokenizer,
                                const char *prompt, const yoke_options *options, char **text,
                                size_t *size);

#endif
