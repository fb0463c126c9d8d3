/* What the packer prepares for the backward pass. */
#include "runtime/packer.h"
#include "testing.h"

/* An embedding's backward pass adds up an index's groups, so an index without them would give a
 * decoder's learned positions no gradient. */
TEST(a_decoders_positions_are_grouped)
{
    yoke_config *config;
    yk_device *device;
    json_auto_t *json = json_pack("{ss}", "model_type", "t5");
    assert_ok(yk_config_from_json(&config, "config.json", json));
    assert_ok(yk_device_open(&device, YK_THE_CPU));

    const int32_t ids[] = {5, 6, 7, 1};
    const yk_row rows[] = {{.ids = ids, .length = 4, .labels = ids, .label_count = 3},
                           {.ids = ids, .length = 2, .labels = ids, .label_count = 2}};
    yk_batch_size limits = yk_row_size(config, rows[0], false);
    yk_batch_size_add(&limits, yk_row_size(config, rows[1], false));
    yk_packer packer;
    assert_ok(yk_packer_open(&packer, config, limits));
    yk_pack_row(&packer, rows[0], 0, false);
    yk_pack_row(&packer, rows[1], 1, false);
    void *memory = malloc(yk_packer_size(config, limits));
    const yk_index positions = yk_packer_upload(&packer, device, memory, true).decoder.positions;

    assert_int_equal(positions.groups, 3);
    assert_memory_equal(positions.group_values, ((int32_t[]){0, 1, 2}), 3 * sizeof(int32_t));
    assert_memory_equal(positions.group_starts, ((int32_t[]){0, 2, 4, 5}), 4 * sizeof(int32_t));
    assert_memory_equal(positions.members, ((int32_t[]){0, 3, 1, 4, 2}), 5 * sizeof(int32_t));
    free(memory);
    yk_packer_close(&packer);
    yk_device_close(device);
    yoke_config_free(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_decoders_positions_are_grouped)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
