#ifndef YK_TOKENIZER_SAVE_H
#define YK_TOKENIZER_SAVE_H

#include "yoke/tokenizer.h"

/* The files of yoke_tokenizer_save(), straight into a staging folder. */
int yk_tokenizer_write(const yoke_tokenizer *tokenizer, const char *folder);

#endif
