/* Changes one value of a JSON input, since changed bytes seldom get past the JSON parser. */
#include <math.h>

#include "base/counter_random.h"
#include "harness.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);

typedef struct {
    json_t *parent, *value;
    const char *key; /* NULL in an array */
    size_t index;
} slot;

static size_t draw(uint64_t *state, size_t count)
{
    return (*state = yk_random_fold(*state, 0)) % count;
}

static size_t size_of(const json_t *value)
{
    return json_object_size(value) + json_array_size(value);
}

/* A walk down from the top, so that a large vocabulary does not take all the changes. */
static slot choose(json_t *root, uint64_t *state)
{
    slot s = {.value = root};
    while (size_of(s.value) && (!s.parent || draw(state, 8))) {
        s = (slot){s.value, .index = draw(state, size_of(s.value))};
        void *member = json_object_iter(s.parent);
        for (size_t i = 0; member && i < s.index; i++)
            member = json_object_iter_next(s.parent, member);
        s.key = json_object_iter_key(member);
        s.value = member ? json_object_iter_value(member) : json_array_get(s.parent, s.index);
    }
    return s;
}

static json_t *changed(json_t *value, json_t *other, uint64_t *state)
{
    static const char *const extremes[] = {"null",
                                           "true",
                                           "false",
                                           "\"\"",
                                           "[]",
                                           "{}",
                                           "-1",
                                           "0",
                                           "1",
                                           "0.5",
                                           "1e300",
                                           "-1e300",
                                           "65536",
                                           "2147483647",
                                           "2147483648",
                                           "-2147483648",
                                           "9223372036854775807",
                                           "-9223372036854775808",
                                           "\"\\u0000\"",
                                           "\"\\n\""};
    uint8_t text[4096];
    size_t length = YK_MIN(json_string_length(value), sizeof text), way = draw(state, 4);
    if (way == 0)
        return json_deep_copy(other);
    if (way > 1 && length) {
        memcpy(text, json_string_value(value), length);
        return json_stringn((const char *)text, LLVMFuzzerMutate(text, length, sizeof text));
    }
    if (way > 1 && json_is_integer(value))
        return json_integer((json_int_t)draw(state, 70));
    return json_loads(extremes[draw(state, YK_COUNT(extremes))], JSON_DECODE_ANY | JSON_ALLOW_NUL,
                      NULL);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    uint64_t state = seed;
    json_auto_t *root = json_loadb((const char *)data, size, JSON_ALLOW_NUL, NULL);
    if (!size_of(root) || draw(&state, 10) == 0)
        return LLVMFuzzerMutate(data, size, most);
    slot s = choose(root, &state), other = choose(root, &state);
    json_t *value = changed(s.value, other.value, &state);
    size_t way = draw(&state, 8);
    if (way == 0) {
        json_decref(value);
        s.key ? json_object_del(s.parent, s.key) : json_array_remove(s.parent, s.index);
    } else if (s.key) {
        json_object_set_new(s.parent, way == 1 && other.key ? other.key : s.key, value);
    } else {
        (way == 1 ? json_array_insert_new : json_array_set_new)(s.parent, s.index, value);
    }
    size_t needed = json_dumpb(root, NULL, 0, JSON_COMPACT);
    return needed && needed <= most ? json_dumpb(root, (char *)data, most, JSON_COMPACT) : size;
}
