/* Walks the tree. */
#include <strings.h>

#include "jinja/value.h"

/* Chains of operators and of elif nest without limit in the tree, so this is above the parser's. */
enum { MOST_FRAMES = 8 * YK_JINJA_DEPTH, EFFORT_PER_NODE = 8 };

typedef struct scope scope;
struct scope {
    json_t *variables;
    const scope *outer;
};

typedef struct {
    const jinja_node *node;
    const scope *outer; /* where it was defined */
} macro;

typedef struct {
    jinja_run run;
    const struct tm *now;
    YK_LIST(macro) macros;
    const char *jump; /* "break" or "continue", on the way to its loop */
    int frames;
} renderer;

static json_t *evaluate(renderer *r, const scope *s, const jinja_node *node);
static void execute(renderer *r, const scope *s, const jinja_node *node, yk_bytes *out);

static json_t *child(renderer *r, const scope *s, const jinja_node *node, size_t index)
{
    return index < node->children.count ? evaluate(r, s, node->children.items[index]) : NULL;
}

static scope inner_scope(renderer *r, const scope *outer)
{
    return (scope){yk_jinja_keep(&r->run, json_object()), outer};
}

static json_t *look_up(const renderer *r, const scope *s, const char *name)
{
    static const char *const functions[] = {"range",           "dict",         "namespace",
                                            "raise_exception", "strftime_now", "cycler",
                                            "joiner",          "lipsum"};
    for (; s; s = s->outer)
        if (json_object_get(s->variables, name))
            return yk_jinja_member(&r->run, s->variables, name);
    for (size_t i = 0; i < YK_COUNT(functions); i++)
        if (!strcmp(name, functions[i]))
            return r->run.function;
    return NULL;
}

static void bind(renderer *r, const scope *s, const char *name, json_t *value)
{
    yk_jinja_put(&r->run, s->variables, name, value);
}

static void assign(renderer *r, const scope *s, const jinja_node *target, json_t *value)
{
    if (target->kind == N_VARIABLE) {
        bind(r, s, target->name, value);
    } else if (target->kind == N_TUPLE) {
        const json_t *items = yk_jinja_items(&r->run, value);
        if (json_array_size(items) != target->children.count)
            yk_jinja_fail(&r->run, YOKE_EINVALID, "%zu values cannot be unpacked into %zu names",
                          json_array_size(items), target->children.count);
        for (size_t i = 0; i < target->children.count; i++)
            bind(r, s, target->children.items[i]->name, yk_jinja_at(&r->run, items, i));
    } else {
        json_t *namespace = child(r, s, target, 0);
        if (yk_jinja_kind(&r->run, namespace) != K_NAMESPACE || namespace == value)
            yk_jinja_fail(&r->run, YOKE_EINVALID, "only a namespace's members can be set");
        yk_jinja_put(&r->run, namespace, target->name, value);
    }
}

/* Runs a body whose scope ends with it, and so do the macros that it defines. */
static void execute_scoped(renderer *r, const scope *own, const jinja_node *body, yk_bytes *out)
{
    size_t macros = r->macros.count;
    execute(r, own, body, out);
    r->macros.count = macros;
}

static json_t *capture(renderer *r, const scope *s, const jinja_node *body)
{
    yk_bytes text = {0};
    execute_scoped(r, s, body, &text);
    return yk_jinja_finish_string(&r->run, &text);
}

static json_t *call_macro(renderer *r, macro called, const jinja_arguments *given)
{
    scope own = inner_scope(r, called.outer);
    size_t parameters = called.node->children.count - 1, taken = 0;
    for (size_t i = 0; i < parameters; i++) {
        const jinja_node *parameter = called.node->children.items[i];
        int index = yk_jinja_find_argument(given, i, parameter->name);
        bind(r, &own, parameter->name,
             index < 0 ? child(r, &own, parameter, 0) : given->values[index]);
        taken += index >= 0;
    }
    if (taken < given->count)
        yk_jinja_fail(&r->run, YOKE_EUNSUPPORTED, "%.40s() got arguments that it does not name",
                      called.node->name);
    return capture(r, &own, called.node->children.items[parameters]);
}

static json_t *range(jinja_run *run, const jinja_arguments *given)
{
    json_int_t bounds[3] = {0, 0, 1};
    bool valid = given->count >= 1 && given->count <= 3;
    for (size_t i = 0; valid && i < given->count; i++) {
        json_int_t value = bounds[i + (given->count == 1)] = json_integer_value(given->values[i]);
        valid = json_is_integer(given->values[i]) && value > -INT32_MAX && value < INT32_MAX;
    }
    if (!valid || bounds[2] == 0)
        return yk_jinja_fail(run, YOKE_EINVALID, "range() takes up to three whole numbers");
    json_t *list = yk_jinja_keep(run, json_array());
    for (json_int_t i = bounds[0]; (bounds[2] > 0 ? i < bounds[1] : i > bounds[1]) && !run->status;
         i += bounds[2])
        yk_jinja_push(run, list, yk_jinja_integer(run, i));
    return yk_jinja_mark(run, list, K_RANGE);
}

/* One directive at a time, since Python has its own for microseconds, and knows no time zone. */
static json_t *format_now(renderer *r, const char *format)
{
    yk_bytes text = {0};
    for (size_t length; *format; format += length) {
        char directive[8] = "", part[128] = "";
        length = *format == '%' ? 2 + strspn(format + 1, "-_^#EO0123456789") : 1;
        length = strnlen(format, YK_MIN(length, sizeof directive - 1));
        memcpy(directive, format, length);
        if (!strcmp(directive, "%f"))
            yk_jinja_write(&r->run, &text, "000000", 6);
        else if (strcasecmp(directive, "%z") != 0)
            yk_jinja_write(&r->run, &text, part, strftime(part, sizeof part, directive, r->now));
    }
    return yk_jinja_finish_string(&r->run, &text);
}

static json_t *call_function(renderer *r, const char *name, const jinja_arguments *given)
{
    jinja_run *run = &r->run;
    const char *text = json_string_value(given->values[0]);
    for (size_t i = r->macros.count; i-- > 0;)
        if (!strcmp(name, r->macros.items[i].node->name))
            return call_macro(r, r->macros.items[i], given);
    if (!strcmp(name, "range"))
        return range(run, given);
    if (!strcmp(name, "raise_exception"))
        return yk_jinja_fail(run, YOKE_EINVALID, "it refuses the messages: %s", text ? text : "");
    if (!strcmp(name, "strftime_now") && text)
        return format_now(r, text);
    if ((strcmp(name, "namespace") != 0 && strcmp(name, "dict") != 0) ||
        (given->count && !given->names[0]))
        return yk_jinja_fail(run, YOKE_EUNSUPPORTED, "this call of %.40s() is not supported", name);
    json_t *dict = yk_jinja_keep(run, json_object());
    for (size_t i = 0; i < given->count && given->names[i]; i++)
        yk_jinja_put(run, dict, given->names[i], given->values[i]);
    return yk_jinja_mark(run, dict, *name == 'n' ? K_NAMESPACE : K_PLAIN);
}

/* Not inlined, to keep its large frame out of every level of evaluate(). */
static __attribute__((noinline)) json_t *call(renderer *r, const scope *s, const jinja_node *node)
{
    jinja_arguments given = {.count = node->children.count};
    if (given.count > YK_JINJA_ARGUMENTS)
        return yk_jinja_fail(&r->run, YOKE_EUNSUPPORTED, "more than %d arguments are not supported",
                             YK_JINJA_ARGUMENTS);
    for (size_t i = 0; i < given.count; i++) {
        const jinja_node *argument = node->children.items[i];
        given.names[i] = argument->kind == N_KEYWORD ? argument->name : NULL;
        given.values[i] = evaluate(r, s, argument);
    }
    r->run.line = node->line;
    return node->kind == N_CALL     ? call_function(r, node->name, &given)
           : node->kind == N_METHOD ? yk_jinja_call_method(&r->run, node->name, &given)
           : node->kind == N_FILTER ? yk_jinja_apply_filter(&r->run, node->name, &given)
                                    : yk_jinja_apply_test(&r->run, node->name, &given);
}

static json_t *collect(renderer *r, const scope *s, const jinja_node *node)
{
    bool is_dict = node->kind == N_DICT;
    json_t *all = yk_jinja_keep(&r->run, is_dict ? json_object() : json_array());
    for (size_t i = 0; i < node->children.count; i += 1 + is_dict) {
        json_t *item = child(r, s, node, i);
        if (!is_dict)
            yk_jinja_push(&r->run, all, item);
        else if (json_is_string(item))
            yk_jinja_put(&r->run, all, json_string_value(item), child(r, s, node, i + 1));
        else
            yk_jinja_fail(&r->run, YOKE_EUNSUPPORTED, "a key that is no string is not supported");
    }
    return yk_jinja_mark(&r->run, all, node->kind == N_TUPLE ? K_TUPLE : K_PLAIN);
}

static json_t *negated(jinja_run *run, json_t *number)
{
    return json_is_real(number) ? yk_jinja_keep(run, json_real(-json_real_value(number)))
                                : yk_jinja_operate(run, "-", yk_jinja_integer(run, 0), number);
}

static json_t *operate(renderer *r, const scope *s, const jinja_node *node)
{
    json_t *first = child(r, s, node, 0);
    if (node->kind == N_CHOICE)
        return child(r, s, node, yk_jinja_is_true(&r->run, first) ? 1 : 2);
    /* After a dot, a dict's method hides a key of its name. */
    if (node->kind == N_ITEM && yk_jinja_method(&r->run, first, node->name))
        return r->run.function;
    if (node->kind == N_ITEM)
        return yk_jinja_item(&r->run, first, child(r, s, node, 1));
    if (node->kind == N_SLICE)
        return yk_jinja_slice(
            &r->run, first,
            (json_t *[]){child(r, s, node, 1), child(r, s, node, 2), child(r, s, node, 3)});
    if (node->kind == N_UNARY)
        return *node->name == 'n' ? json_boolean(!yk_jinja_is_true(&r->run, first))
                                  : negated(&r->run, first);
    if (!strcmp(node->name, "and") || !strcmp(node->name, "or"))
        return yk_jinja_is_true(&r->run, first) == (*node->name == 'o') ? first
                                                                        : child(r, s, node, 1);
    return yk_jinja_operate(&r->run, node->name, first, child(r, s, node, 1));
}

/* The caller takes the frame off again. */
static bool enter(renderer *r, const jinja_node *node)
{
    r->run.line = node->line;
    if (++r->frames > MOST_FRAMES)
        yk_jinja_fail(&r->run, YOKE_EUNSUPPORTED, "more than %d calls and operations are nested",
                      MOST_FRAMES);
    return yk_jinja_spend(&r->run, EFFORT_PER_NODE);
}

static json_t *value_of(renderer *r, const scope *s, const jinja_node *node)
{
    switch (node->kind) {
    case N_LITERAL:
        return node->value;
    case N_VARIABLE:
        return look_up(r, s, node->name);
    case N_LIST:
    case N_TUPLE:
    case N_DICT:
        return collect(r, s, node);
    case N_CALL:
    case N_METHOD:
    case N_FILTER:
    case N_TEST:
        return call(r, s, node);
    case N_KEYWORD:
        return child(r, s, node, 0);
    case N_CAPTURE: {
        scope own = inner_scope(r, s);
        return capture(r, &own, node->children.items[0]);
    }
    default:
        return operate(r, s, node);
    }
}

static json_t *evaluate(renderer *r, const scope *s, const jinja_node *node)
{
    json_t *value = enter(r, node) ? value_of(r, s, node) : NULL;
    r->frames--;
    return value;
}

static json_t *describe_turn(jinja_run *run, const json_t *items, size_t turn)
{
    json_int_t i = (json_int_t)turn, count = (json_int_t)json_array_size(items);
    yk_jinja_spend(run, 1024);
    return yk_jinja_keep(run,
                         json_pack("{si si sI sI sI sI sI sb sb sO* sO*}", "depth0", 0, "depth", 1,
                                   "index0", i, "index", i + 1, "revindex0", count - i - 1,
                                   "revindex", count - i, "length", count, "first", i == 0, "last",
                                   i == count - 1, "previtem", json_array_get(items, turn - 1),
                                   "nextitem", json_array_get(items, turn + 1)));
}

static void loop(renderer *r, const scope *s, const jinja_node *node, yk_bytes *out)
{
    jinja_node *const *parts = node->children.items;
    json_t *all = yk_jinja_items(&r->run, child(r, s, node, 1));
    json_t *items = yk_jinja_keep(&r->run, json_array());
    scope own = inner_scope(r, s);
    for (size_t i = 0; i < json_array_size(all) && !r->run.status; i++) {
        assign(r, &own, parts[0], yk_jinja_at(&r->run, all, i));
        if (yk_jinja_is_true(&r->run, child(r, &own, node, 2)))
            yk_jinja_push(&r->run, items, json_array_get(all, i));
    }
    bool ended = false, finished_a_turn = false;
    for (size_t i = 0; i < json_array_size(items) && !ended && !r->run.status; i++) {
        own = inner_scope(r, s);
        assign(r, &own, parts[0], yk_jinja_at(&r->run, items, i));
        if (node->name)
            bind(r, &own, node->name, describe_turn(&r->run, items, i));
        execute_scoped(r, &own, parts[3], out);
        finished_a_turn |= !r->jump;
        ended = r->jump && *r->jump == 'b';
        r->jump = NULL;
    }
    /* Jinja also takes the `else` if `break` or `continue` cut every turn short. */
    if (!finished_a_turn) {
        own = inner_scope(r, s);
        execute_scoped(r, &own, parts[4], out);
    }
}

static void run_statement(renderer *r, const scope *s, const jinja_node *node, yk_bytes *out)
{
    if (node->kind == N_BODY) {
        for (size_t i = 0; i < node->children.count && !r->jump; i++)
            execute(r, s, node->children.items[i], out);
    } else if (node->kind == N_OUTPUT) {
        yk_jinja_print(&r->run, out, child(r, s, node, 0));
    } else if (node->kind == N_CHOICE) {
        size_t branch = yk_jinja_is_true(&r->run, child(r, s, node, 0)) ? 1 : 2;
        if (branch < node->children.count)
            execute(r, s, node->children.items[branch], out);
    } else if (node->kind == N_SET) {
        assign(r, s, node->children.items[0], child(r, s, node, 1));
    } else if (node->kind == N_FOR) {
        loop(r, s, node, out);
    } else if (node->kind == N_LOOP_JUMP) {
        r->jump = node->name;
    } else if (yk_list_push(&r->macros, (macro){node, s})) {
        yk_jinja_fail(&r->run, YOKE_ENOMEM, "out of memory");
    } else {
        bind(r, s, node->name, r->run.function);
    }
}

static void execute(renderer *r, const scope *s, const jinja_node *node, yk_bytes *out)
{
    if (enter(r, node))
        run_statement(r, s, node, out);
    r->frames--;
}

int yk_jinja_render(const yk_jinja *template, json_t *variables, yk_bytes *out)
{
    renderer r = {.run.made = json_array(), .now = &template->now};
    r.run.kinds = yk_jinja_keep(&r.run, json_object());
    r.run.undefined = yk_jinja_keep(&r.run, json_object());
    r.run.function = yk_jinja_mark(&r.run, yk_jinja_keep(&r.run, json_object()), K_FUNCTION);
    const scope given = {variables, NULL}, globals = inner_scope(&r, &given);
    out->count = 0;
    execute(&r, &globals, template->root, out);
    if (r.jump)
        yk_jinja_fail(&r.run, YOKE_EINVALID, "{%% %s %%} is outside any loop", r.jump);

    /* Only a namespace can close a cycle. Newest first, no value's end recurses far. */
    for (size_t i = 0; i < json_array_size(r.run.made); i++) {
        json_t *value = json_array_get(r.run.made, i);
        if (json_is_object(value) && yk_jinja_kind(&r.run, value) == K_NAMESPACE)
            json_object_clear(value);
    }
    for (size_t i = json_array_size(r.run.made); i-- > 0;)
        json_array_remove(r.run.made, i);
    json_decref(r.run.made);
    free(r.macros.items);
    return r.run.status;
}
