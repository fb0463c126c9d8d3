/* What is known about each option name: its entry in the table, or why it is refused. */
#ifndef YK_OPTIONS_CATALOG_H
#define YK_OPTIONS_CATALOG_H

#include "options/options.h"

typedef enum {
    YK_BOOL,
    YK_INT,
    YK_NUMBER,
    YK_SIZE,
    YK_TEXT,
    YK_LIST_OF_TEXT,
    YK_CHOICE
} yk_option_kind;

typedef struct {
    yoke_option_info info;
    yk_option_kind kind;
    double least, most;
    unsigned commands;
    size_t offset; /* of its field in yoke_options */
} yk_option;

extern const yk_option yk_option_table[YK_OPTION_COUNT];

/* A known option that yoke cannot honour, except at the values that describe what it does. */
typedef struct {
    const char *name;
    const char *accepted; /* "a|b", or "" */
    const char *reason;
} yk_refusal;

/* What a name typed by a user means. Exactly one of `option` and `refusal` is set. */
typedef struct {
    const yk_option *option;
    const yk_refusal *refusal;
    bool negated; /* no_NAME, for a bool */
} yk_option_name;

/* Fails on an unknown name, suggesting the nearest. */
int yk_option_look_up(const char *typed, yk_option_name *out);

/* In the order of their bits in an option's `commands`; NULL last. */
extern const char *const yk_commands[];

/* `command` NULL takes every option. */
bool yk_command_takes(const char *command, const yk_option *option);

/* Refusal number `index`, or NULL past the last. */
const yk_refusal *yk_refusal_at(size_t index);

/* Those come last. */
bool yk_is_needless(size_t index);

#endif
