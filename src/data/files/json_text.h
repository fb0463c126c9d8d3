/* Parses JSON as Python's json module writes it, which is more than Jansson takes. */
#ifndef YK_DATA_FILES_JSON_TEXT_H
#define YK_DATA_FILES_JSON_TEXT_H

#include "base/json.h"
#include "tokenizer/tokenizer.h"

/* As yk_json_try(). NaN and the infinities become null, as pandas writes them. An integer beyond 64
 * bits becomes a string, which keeps its digits. */
int yk_json_text_parse(yk_text text, json_t **value, json_error_t *error);

/* An object; or a string, which becomes {"text": ...}. `*lines` counts those before an error. */
int yk_record_parse(yk_text value, json_t **record, size_t *lines);

#endif
