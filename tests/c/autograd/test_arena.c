#include "autograd/arena.h"
#include "base/counter_random.h"
#include "testing.h"

enum { SLOTS = 12, REQUESTS = 400 };

/* Takes and gives back at random. In real memory, each block holds its slot's number. */
static void churn(yk_arena *arena, uint64_t seed)
{
    char *blocks[SLOTS] = {0};
    size_t sizes[SLOTS] = {0};
    for (uint64_t i = 0; i < REQUESTS; i++) {
        uint64_t bits = yk_random_fold(seed, i);
        size_t slot = bits % SLOTS;
        for (size_t at = 0; arena->memory && at < sizes[slot]; at++)
            assert_int_equal(blocks[slot][at], slot);
        yk_arena_release(arena, blocks[slot]);
        sizes[slot] = (bits >> 32) % 3000;
        blocks[slot] = yk_arena_alloc(arena, sizes[slot], sizes[slot]);
        assert_non_null(blocks[slot]);
        if (arena->memory)
            memset(blocks[slot], (int)slot, sizes[slot]);
    }
}

TEST(the_measured_size_is_enough_and_blocks_never_overlap)
{
    for (uint64_t seed = 0; seed < 10; seed++) {
        yk_arena arena = {0};
        churn(&arena, seed);
        size_t peak = arena.peak;
        assert_true(peak < (size_t)2 * SLOTS * 3000);
        YK_AUTO_FREE char *memory = malloc(peak);
        yk_arena_reset(&arena, memory, peak);
        churn(&arena, seed);
        assert_int_equal(arena.peak, peak);
        assert_null(yk_arena_alloc(&arena, peak, peak));
        free(arena.spans.items);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_measured_size_is_enough_and_blocks_never_overlap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
