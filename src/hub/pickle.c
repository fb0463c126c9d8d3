#include "hub/pickle.h"

#include <string.h>

enum { MOST_OBJECTS = 1 << 22 };

typedef struct {
    const uint8_t *data;
    size_t size, at;
    yk_pickled_objects *all, stack, memo;
    YK_LIST(size_t) marks;
} machine;

static int malformed(const machine *m)
{
    return yk_fail(YOKE_EINVALID, "its pickle is malformed or cut short at byte %zu", m->at);
}

static int read_number(machine *m, size_t width, uint64_t *number)
{
    *number = 0;
    if (width > m->size - m->at)
        return malformed(m);
    memcpy(number, m->data + m->at, width);
    m->at += width;
    return YOKE_OK;
}

static int push_new(machine *m, yk_pickled value)
{
    yk_pickled *object = m->all->count < MOST_OBJECTS ? yk_alloc(1, sizeof *object) : NULL;
    if (!object || yk_list_push(m->all, object)) {
        free(object);
        free(value.text);
        return m->all->count < MOST_OBJECTS
                   ? YOKE_ENOMEM
                   : yk_fail(YOKE_EINVALID, "its pickle has more than %d objects", MOST_OBJECTS);
    }
    *object = value;
    return yk_list_push(&m->stack, object);
}

static int push_integer(machine *m, size_t width, bool is_signed)
{
    uint64_t bits;
    YK_TRY(read_number(m, width, &bits));
    if (is_signed && width > 0 && width < 8 && bits >> (8 * width - 1))
        bits |= UINT64_MAX << 8 * width;
    return push_new(m, (yk_pickled){.kind = YK_PICKLED_INTEGER, .integer = (int64_t)bits});
}

/* Unlike the integers, it is big-endian. */
static int push_real(machine *m)
{
    uint64_t bits;
    yk_pickled object = {.kind = YK_PICKLED_REAL};
    YK_TRY(read_number(m, sizeof bits, &bits));
    bits = __builtin_bswap64(bits);
    memcpy(&object.real, &bits, sizeof bits);
    return push_new(m, object);
}

static int push_bytes(machine *m, yk_pickled_kind kind, uint64_t size)
{
    if (size > m->size - m->at)
        return malformed(m);
    char *text = strndup((const char *)m->data + m->at, size);
    m->at += size;
    return text ? push_new(m, (yk_pickled){.kind = kind, .text = text})
                : yk_fail(YOKE_ENOMEM, "out of memory");
}

static int push_counted(machine *m, size_t width, bool is_integer)
{
    uint64_t size;
    YK_TRY(read_number(m, width, &size));
    return is_integer && size <= 8
               ? push_integer(m, size, true)
               : push_bytes(m, is_integer ? YK_PICKLED_OTHER : YK_PICKLED_TEXT, size);
}

static int push_global(machine *m)
{
    size_t end = m->at;
    for (int lines = 0; lines < 2; end++) {
        if (end == m->size)
            return malformed(m);
        lines += m->data[end] == '\n';
    }
    YK_TRY(push_bytes(m, YK_PICKLED_GLOBAL, end - 1 - m->at));
    m->at++;
    return YOKE_OK;
}

/* Takes `count` objects off the stack. They stay at `*taken` until the next push. */
static int pop(machine *m, size_t count, yk_pickled ***taken)
{
    size_t floor = m->marks.count ? m->marks.items[m->marks.count - 1] : 0;
    if (count > m->stack.count - floor)
        return malformed(m);
    *taken = m->stack.items + (m->stack.count -= count);
    return YOKE_OK;
}

static int count_marked(machine *m, size_t *count)
{
    if (!m->marks.count)
        return malformed(m);
    *count = m->stack.count - m->marks.items[--m->marks.count];
    return YOKE_OK;
}

/* Moves the top `count` objects into the one below them. */
static int add_items(machine *m, size_t count)
{
    yk_pickled **taken;
    YK_TRY(pop(m, count + 1, &taken));
    m->stack.count++;
    return yk_list_append(&taken[0]->items, taken + 1, count);
}

static int set_attributes(machine *m)
{
    yk_pickled **taken;
    YK_TRY(pop(m, 2, &taken));
    m->stack.count++;
    taken[0]->attributes = taken[1];
    return YOKE_OK;
}

static int push_collection(machine *m, size_t count)
{
    yk_pickled **taken;
    YK_TRY(push_new(m, (yk_pickled){.kind = YK_PICKLED_COLLECTION}));
    YK_TRY(pop(m, count + 1, &taken));
    yk_pickled *made = taken[count];
    YK_TRY(yk_list_append(&made->items, taken, count));
    return yk_list_push(&m->stack, made);
}

static int combine(machine *m, yk_pickled_kind kind)
{
    yk_pickled **taken;
    YK_TRY(pop(m, kind == YK_PICKLED_REFERENCE ? 1 : 2, &taken));
    if (kind == YK_PICKLED_REFERENCE)
        return push_new(m, (yk_pickled){.kind = kind, .arguments = taken[0]});
    if (kind == YK_PICKLED_CALL)
        return push_new(m, (yk_pickled){.kind = kind, .callee = taken[0], .arguments = taken[1]});
    if (!taken[0]->text || !taken[1]->text)
        return malformed(m);
    char *name = yk_format("%.200s\n%.200s", taken[0]->text, taken[1]->text);
    return name ? push_new(m, (yk_pickled){.kind = kind, .text = name}) : YOKE_ENOMEM;
}

/* A width of 0 means the next free place. Python 2 numbers them from 1. */
static int remember(machine *m, size_t width)
{
    uint64_t place = m->memo.count;
    if (width)
        YK_TRY(read_number(m, width, &place));
    if (!m->stack.count || place > m->memo.count + 1)
        return malformed(m);
    while (m->memo.count <= place)
        YK_TRY(yk_list_push(&m->memo, NULL));
    m->memo.items[place] = m->stack.items[m->stack.count - 1];
    return YOKE_OK;
}

static int recall(machine *m, size_t width)
{
    uint64_t place;
    YK_TRY(read_number(m, width, &place));
    return place < m->memo.count && m->memo.items[place]
               ? yk_list_push(&m->stack, m->memo.items[place])
               : malformed(m);
}

/* The comments give the opcodes' names in Python's pickletools. */
static int step(machine *m, uint64_t opcode)
{
    uint64_t skipped;
    size_t count = 0;
    switch (opcode) {
    case 0x80: /* PROTO */
    case 0x95: /* FRAME */
        return read_number(m, opcode == 0x80 ? 1 : 8, &skipped);
    case '(': /* MARK */
        return yk_list_push(&m->marks, m->stack.count);
    case 'N': /* NONE */
        return push_bytes(m, YK_PICKLED_OTHER, 0);
    case 'G': /* BINFLOAT */
        return push_real(m);
    case 0x88: /* NEWTRUE */
    case 0x89: /* NEWFALSE */
        return push_new(m, (yk_pickled){.kind = YK_PICKLED_INTEGER, .integer = opcode == 0x88});
    case 'K': /* BININT1 */
    case 'M': /* BININT2 */
    case 'J': /* BININT */
        return push_integer(m, opcode == 'K' ? 1 : opcode == 'M' ? 2 : 4, opcode == 'J');
    case 0x8A: /* LONG1 */
    case 0x8C: /* SHORT_BINUNICODE */
    case 'U':  /* SHORT_BINSTRING */
    case 'C':  /* SHORT_BINBYTES */
        return push_counted(m, 1, opcode == 0x8A);
    case 'X': /* BINUNICODE */
    case 'T': /* BINSTRING */
    case 'B': /* BINBYTES */
        return push_counted(m, 4, false);
    case 'c': /* GLOBAL */
        return push_global(m);
    case 0x93: /* STACK_GLOBAL */
        return combine(m, YK_PICKLED_GLOBAL);
    case 'R':  /* REDUCE */
    case 0x81: /* NEWOBJ */
        return combine(m, YK_PICKLED_CALL);
    case 'Q': /* BINPERSID */
        return combine(m, YK_PICKLED_REFERENCE);
    case 'b': /* BUILD */
        return set_attributes(m);
    case '}': /* EMPTY_DICT */
        return push_new(m, (yk_pickled){.kind = YK_PICKLED_DICT});
    case ')':  /* EMPTY_TUPLE */
    case ']':  /* EMPTY_LIST */
    case 0x85: /* TUPLE1 to TUPLE3 */
    case 0x86:
    case 0x87:
        return push_collection(m, opcode > 0x84 ? opcode - 0x84 : 0);
    case 'a': /* APPEND */
    case 's': /* SETITEM */
        return add_items(m, opcode == 'a' ? 1 : 2);
    case 't': /* TUPLE */
    case 'e': /* APPENDS */
    case 'u': /* SETITEMS */
        YK_TRY(count_marked(m, &count));
        return (opcode == 't' ? push_collection : add_items)(m, count);
    case 'q':  /* BINPUT */
    case 'r':  /* LONG_BINPUT */
    case 0x94: /* MEMOIZE */
        return remember(m, opcode == 'q' ? 1 : opcode == 'r' ? 4 : 0);
    case 'h': /* BINGET */
    case 'j': /* LONG_BINGET */
        return recall(m, opcode == 'h' ? 1 : 4);
    default:
        return yk_fail(YOKE_EINVALID,
                       "it has the pickle opcode 0x%02X, which no saved weights need",
                       (unsigned)opcode);
    }
}

static int run(machine *m, const yk_pickled **result)
{
    yk_pickled **taken;
    for (uint64_t opcode;;) {
        YK_TRY(read_number(m, 1, &opcode));
        if (opcode == '.')
            break;
        YK_TRY(step(m, opcode));
    }
    YK_TRY(pop(m, 1, &taken));
    *result = taken[0];
    return YOKE_OK;
}

int yk_unpickle(const uint8_t *data, size_t size, size_t *at, yk_pickled_objects *all,
                const yk_pickled **result)
{
    machine m = {.data = data, .size = size, .at = *at, .all = all};
    int status = run(&m, result);
    *at = m.at;
    free(m.stack.items);
    free(m.memo.items);
    free(m.marks.items);
    return status;
}

void yk_pickled_free(yk_pickled_objects *all)
{
    for (size_t i = 0; i < all->count; i++) {
        free(all->items[i]->text);
        free(all->items[i]->items.items);
        free(all->items[i]);
    }
    free(all->items);
}
