/* Folders of classes: a text in each file, and its class in the name of a folder. */
#ifndef YK_DATA_FILES_CLASSES_H
#define YK_DATA_FILES_CLASSES_H

#include "data/files/paths.h"
#include "tokenizer/tokenizer.h"

/* All zeros is an empty one. */
typedef struct {
    yk_paths files;
    yk_origins origins;
    bool is_archive; /* the files lie in one, which stands for a folder */
} yk_classes;

/* Lists the files that `paths` are or hold. Release the classes even after a failure. */
int yk_classes_list(yk_classes *classes, const yk_paths *paths, const yk_origins *origins);
void yk_classes_release(yk_classes *classes);

/* A part of the file's path: the subfolder that holds it if one folder was named, the named folder
 * if several were, and its own folder if the file itself was named. Empty if there is none. */
yk_text yk_class_of(const yk_classes *classes, size_t file);

/* Whether only folders of plain text were named, and give two or more classes side by side. */
bool yk_classes_are_several(const yk_classes *classes);

/* Fails unless every file has a class, and the folders are not likely to be something else. */
int yk_classes_check(const yk_classes *classes);

#endif
