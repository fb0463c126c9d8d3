/* What a file's first bytes say of it. */
#ifndef YK_DATA_FILES_SIGNATURES_H
#define YK_DATA_FILES_SIGNATURES_H

#include "tokenizer/tokenizer.h"

#define YK_BOM "\xEF\xBB\xBF"

/* NULL without a BOM. */
const char *yk_encoding_by_mark(yk_text start);

/* Fails for what is plainly not text. */
int yk_refuse_other_formats(yk_text start, const char *path, bool has_encoding);

#endif
