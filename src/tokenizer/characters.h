/* Classes of characters as `tokenizers` has them, which is by Unicode 8 for the first three. */
#ifndef YK_TOKENIZER_CHARACTERS_H
#define YK_TOKENIZER_CHARACTERS_H

#include <stdbool.h>
#include <stdint.h>

bool yk_is_control(int32_t code);     /* Cc, Cf or Co */
bool yk_is_accent(int32_t code);      /* Mn */
bool yk_is_punctuation(int32_t code); /* P, or any ASCII symbol */
bool yk_is_ideograph(int32_t code);   /* what BERT sets apart as a word */

/* Not for U+0130, whose lower case has two characters. */
int32_t yk_lower_case(int32_t code);

#endif
