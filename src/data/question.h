/* The error for a file that can be read in several ways. It gives the options for each. */
#ifndef YK_DATA_QUESTION_H
#define YK_DATA_QUESTION_H

#include "data/task.h"

/* All zeros has no answers yet. */
typedef struct {
    char answers[1100];
    size_t count;
} yk_question;

/* Adds "--option value to `purpose`". The second option may be NULL. */
void yk_offer(yk_question *question, const char *option, const char *value,
              const char *second_option, const char *second_value, const char *purpose);

/* Fails with the problem, the file's columns and the answers. */
int yk_ask(const yk_reading *reading, const char *problem, const yk_question *question);

#endif
