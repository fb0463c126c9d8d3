/* What the fuzzers share. They write their inputs to the current folder. */
#ifndef YK_FUZZ_HARNESS_H
#define YK_FUZZ_HARNESS_H

#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/memory.h"
#include "yoke/yoke.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Aborts unless a failure has left one line that says something. Returns whether it succeeded. */
bool passes(int status);

void write_input(const char *path, const void *data, size_t size);

/* The input is an object with a member for each of `names`, between bars, that is to be a file in
 * `folder`: a string is its text, and anything else its JSON. False if it is not an object. */
bool write_files(const char *folder, const char *names, const uint8_t *data, size_t size);

/* Encodes and decodes with it, and with one derived from it. `text` may be a further text. */
void load_and_use_tokenizer(const char *folder, const json_t *text);

/* From "name=value" pairs between spaces. */
yoke_options *options_of(const char *pairs);

/* Two short rows that any model takes. */
yoke_dataset *some_rows(void);

#endif
