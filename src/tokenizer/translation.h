/* The tokenizers of Marian and M2M100, which have no tokenizer.json. SentencePiece cuts a text into
 * pieces, and vocab.json gives those their ids. Marian has a second model for targets. */
#ifndef YK_TOKENIZER_TRANSLATION_H
#define YK_TOKENIZER_TRANSLATION_H

#include "tokenizer/files.h"

/* Fills `originals`, and the spec's vocabulary. `form` is one of the two classes' own. */
int yk_translation_read_files(yk_tokenizer_files *files, yk_repo *repo, yk_vocabulary_form form);

int yk_rebuild_marian(yk_tokenizer_files *files);
int yk_rebuild_m2m100(yk_tokenizer_files *files);

/* Loads the vocabulary and the models. */
int yk_translation_load_models(yoke_tokenizer *tokenizer);

/* Adds the stages before and after the models, once the added tokens are loaded. */
int yk_translation_finish(yoke_tokenizer *tokenizer);

/* The text to decode for an id that is no added token's: that side's, or the unknown token. */
yk_text yk_translation_token(const yoke_tokenizer *tokenizer, int32_t id, bool is_target);

#endif
