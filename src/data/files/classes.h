/* Folders of classes: a text in each file, and its class in the name of a folder. */
#ifndef YK_DATA_FILES_CLASSES_H
#define YK_DATA_FILES_CLASSES_H

#include "data/files/paths.h"
#include "tokenizer/tokenizer.h"

/* A part of the file's path: the subfolder that holds it if one folder was named, the named folder
 * if several were, and its own folder if the file itself was named. Empty if there is none. */
yk_text yk_class_of(const yk_paths *paths, const yk_origins *origins, size_t file);

/* Whether only folders were named, and they give two or more classes that lie side by side. */
bool yk_classes_are_several(const yk_paths *paths, const yk_origins *origins);

/* Fails unless every file has a class, and the folders are not likely to be something else. */
int yk_classes_check(const yk_paths *paths, const yk_origins *origins);

#endif
