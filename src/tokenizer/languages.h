/* The tokens that name a language, and the config's "src_lang" and "tgt_lang". */
#ifndef YK_TOKENIZER_LANGUAGES_H
#define YK_TOKENIZER_LANGUAGES_H

#include "tokenizer/text.h"

/* Gives the languages that the config's "language_codes" names the ids after those of `ids`. */
int yk_append_m2m100_languages(const json_t *config, json_t *ids);

/* Fills the tokenizer's languages once the added tokens have their ids. "src_lang" becomes a role,
 * which the class's templates name. */
int yk_languages_load(yoke_tokenizer *tokenizer);

/* Makes the id of a template's token that of a target. */
int yk_switch_to_target_language(const yoke_tokenizer *tokenizer, int32_t *id);

#endif
