/* The masks of mlm have the shares that they should. */
#include <math.h>

#include "data/dataset.h"
#include "testing.h"

enum { VOCABULARY = 1000, MASK = 1, SPECIAL = 2, LENGTH = 200, ROWS = 2000 };

static void assert_share(int64_t count, int64_t total, double chance)
{
    double expected = (double)total * chance;
    assert_true(fabs((double)count - expected) <= 4 * sqrt(expected * (1 - chance)));
}

TEST(masks_are_80_10_10_and_spare_special_tokens)
{
    bool is_special[VOCABULARY] = {[MASK] = true, [SPECIAL] = true};
    const yk_masking masking = {MASK, VOCABULARY, is_special};
    int32_t ids[LENGTH], scratch[2 * LENGTH];
    int64_t chosen = 0, masked = 0, kept = 0, low = 0;
    for (int32_t i = 0; i < LENGTH; i++)
        ids[i] = i % 2 ? SPECIAL : 10 + i;
    for (uint64_t key = 0; key < ROWS; key++) {
        yk_row row =
            yk_mask_row(&masking, (yk_row){.ids = ids, .length = LENGTH}, 0.15, key << 32, scratch);
        for (int32_t i = 0; i < LENGTH; i++) {
            if (row.labels[i] == YOKE_NO_LABEL) {
                assert_int_equal(row.ids[i], ids[i]);
                continue;
            }
            assert_true(row.labels[i] == ids[i] && ids[i] != SPECIAL);
            assert_in_range(row.ids[i], 0, VOCABULARY - 1);
            chosen++;
            masked += row.ids[i] == MASK;
            kept += row.ids[i] == ids[i];
            low += row.ids[i] != MASK && row.ids[i] != ids[i] && row.ids[i] < VOCABULARY / 2;
        }
    }
    assert_share(chosen, ROWS * LENGTH / 2, 0.15);
    assert_share(masked, chosen, 0.8);
    assert_share(kept, chosen, 0.1);
    assert_share(low, chosen, 0.05);
}

TEST(a_caller_chooses_the_shares)
{
    enum { COUNT = 40000, ID = 10 };
    static int32_t ids[COUNT], labels[COUNT];
    static bool is_special[COUNT];
    yoke_masking masking = {.probability = 0.5,
                            .mask_share = 0.25,
                            .random_share = 0.33,
                            .mask_id = MASK,
                            .vocab_size = INT32_MAX};
    int64_t chosen = 0, masked = 0, kept = 0;
    for (size_t i = 0; i < COUNT; i++) {
        ids[i] = ID;
        is_special[i] = i % 2;
    }
    assert_ok(yoke_draw_masks(&masking, 1, ids, is_special, COUNT, labels));
    for (size_t i = 0; i < COUNT; i++) {
        bool is_chosen = labels[i] != YOKE_NO_LABEL;
        assert_true(is_chosen ? labels[i] == ID && !is_special[i] : ids[i] == ID);
        chosen += is_chosen;
        masked += ids[i] == MASK;
        kept += is_chosen && ids[i] == ID;
    }
    assert_share(chosen, COUNT / 2, 0.5);
    assert_share(masked, chosen, 0.25);
    assert_share(kept, chosen, 0.42);

    masking.random_share = 0.8;
    assert_fails(yoke_draw_masks(&masking, 1, ids, NULL, COUNT, labels), YOKE_EINVALID,
                 "their sum");
    masking.probability = NAN;
    assert_fails(yoke_draw_masks(&masking, 1, ids, NULL, COUNT, labels), YOKE_EINVALID,
                 "mlm_probability");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(masks_are_80_10_10_and_spare_special_tokens),
        cmocka_unit_test(a_caller_chooses_the_shares)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
