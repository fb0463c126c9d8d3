/* What is known about each option name: that it is honoured, needless or refused. */
#ifndef YK_OPTIONS_CATALOG_H
#define YK_OPTIONS_CATALOG_H

#include "options/options.h"

enum { YK_LONGEST_OPTION_NAME = 63 };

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

/* The type of an entry, as initializers. */
#define TYPE_BOOL .info.type = "bool", .kind = YK_BOOL
#define TYPE_INT(from, to) .info.type = "int", .kind = YK_INT, .least = (from), .most = (double)(to)
#define TYPE_NUMBER(from, to) \
    .info.type = "number", .kind = YK_NUMBER, .least = (from), .most = (to)
#define TYPE_SIZE .info.type = "size", .kind = YK_SIZE
#define TYPE_TEXT .info.type = "text", .kind = YK_TEXT
#define TYPE_LIST .info.type = "list", .kind = YK_LIST_OF_TEXT
#define TYPE_CHOICE(choices) .info.type = (choices), .kind = YK_CHOICE

extern const yk_option yk_option_table[YK_OPTION_COUNT];

/* A known option that yoke cannot honour, except at the values that describe what it does. */
typedef struct {
    const char *name;
    const char *accepted; /* "a|b", or "" */
    const char *reason;
} yk_refusal;

/* An option that changes no result, and is accepted at any valid value. */
typedef struct {
    yk_option option;    /* its help says why it is needless */
    bool serves_scripts; /* it is about a script's own code, so the Python package does use it */
} yk_needless;

/* What a name typed by a user means. Exactly one of the three pointers is set. */
typedef struct {
    const yk_option *option;
    const yk_needless *needless;
    const yk_refusal *refusal;
    bool negated;       /* no_NAME, for a bool */
    const char *choice; /* the option's value that this name, a bool, stands for; or NULL */
} yk_option_name;

/* Fails on an unknown name, and suggests one that is close if there is any. */
int yk_option_look_up(const char *typed, yk_option_name *out);

/* The kind of value that the name takes. A refused name may stand alone, as a bool does. */
yk_option_kind yk_kind_of(yk_option_name meaning);

/* The name that is close to `typed`, or that it is a synonym of; or NULL. */
const char *yk_suggest_option(const char *typed);

/* Another name that an option has or once had. */
typedef struct {
    const char *other_name, *name;
    const char *choice; /* as in yk_option_name */
} yk_alias;

/* Alias number `index`, or NULL past the last. */
const yk_alias *yk_alias_at(size_t index);

/* In the order of their bits in an option's `commands`; NULL last. */
extern const char *const yk_commands[];

/* `command` NULL takes every option. */
bool yk_command_takes(const char *command, const yk_option *option);

/* Refusal number `index`, or NULL past the last. */
const yk_refusal *yk_refusal_at(size_t index);

/* Needless option number `index`, or NULL past the last. */
const yk_needless *yk_needless_at(size_t index);

/* The values of a choice that are valid in `transformers` and that yoke lacks: "a|b", or "". */
const char *yk_refused_values_of(const char *name);

/* Today's spelling of an option's value. */
const char *yk_current_spelling(const char *name, const char *value);

#endif
