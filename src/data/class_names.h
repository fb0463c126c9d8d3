/* The names of a classifier's classes. Two that look alike are one: spaces around a name do not
 * count, and nor does the way that its accents are encoded. */
#ifndef YK_DATA_CLASS_NAMES_H
#define YK_DATA_CLASS_NAMES_H

#include "base/json.h"
#include "tokenizer/tokenizer.h"

/* Trimmed, and in NFC. */
int yk_class_name(yk_text text, json_t **name);

/* An object from each of the array's names, in that form, to its index. */
int yk_index_classes(const json_t *names, json_t **classes);

/* The class that an option names; 1 also stands for LABEL_1. An error lists the classes. */
int yk_class_of_option(const json_t *names, const char *option, const char *value, int32_t *class);

/* The index of the name that is exactly this one, or -1. `name` may be NULL. */
int32_t yk_find_class(const json_t *names, const char *name);

#endif
