/* Records from memory, and the counts of their classes. */
#include "data/dataset.h"
#include "testing.h"

static int read_classes(yoke_dataset **rows, const char *lines)
{
    yoke_options *options;
    assert_ok(yoke_options_new(&options));
    assert_ok(yoke_options_set(options, "task", "classification"));
    const yoke_data_source source = {.records = {.data = lines, .size = strlen(lines)}};
    int status = yoke_dataset_read(rows, &source, NULL, NULL, options);
    yoke_options_free(options);
    return status;
}

#define ROW(label) "{\"input_ids\": [7, 8], \"label\": " #label "}"

static void assert_weights(const yoke_dataset *rows, float first, float second)
{
    float weights[2];
    assert_ok(yoke_dataset_balance_classes(rows, 2, weights));
    assert_true(weights[0] == first && weights[1] == second);
}

TEST(class_counts_follow_the_rows)
{
    yoke_dataset *rows;
    assert_ok(read_classes(&rows,
                           ROW(0) "\n\n" ROW(0) "\r\n" ROW(0) "\n" ROW(1) "\n" ROW(0) "\n" ROW(1)));
    assert_int_equal(yoke_dataset_size(rows), 6);
    assert_weights(rows, 0.75F, 1.5F);
    yk_dataset_keep_first(rows, 5);
    assert_weights(rows, 0.625F, 2.5F);
    assert_ok(yk_dataset_drop(rows, (bool[]){true, false, false, false, true}));
    assert_weights(rows, 0.75F, 1.5F);
    yk_dataset_drop_first(rows, 1);
    assert_weights(rows, 1, 1);

    yoke_example example = {
        .input_ids = (int32_t[]){7}, .count = 1, .labels = (int32_t[]){1}, .label_count = 1};
    assert_ok(yoke_dataset_add_example(rows, &example));
    assert_weights(rows, 1.5F, 0.75F);
    example.labels = (int32_t[]){2};
    assert_ok(yoke_dataset_add_example(rows, &example));
    assert_fails(yoke_dataset_balance_classes(rows, 2, (float[2]){0}), YOKE_EINVALID,
                 "row 3: label 2");
    yoke_dataset_free(rows);
}

TEST(a_row_keeps_its_padding)
{
    yoke_dataset *rows, *packs;
    const int32_t ids[] = {0, 7, 8, 0, 0};
    const yoke_example example = {.input_ids = ids, .count = 5, .labels = ids, .label_count = 5};
    assert_ok(yoke_dataset_new(&rows));
    assert_fails(yoke_dataset_add_padded(rows, &example, 0, -1), YOKE_EINVALID, "0 or more");
    assert_ok(yoke_dataset_add_padded(rows, &example, 1, 2));
    assert_ok(yk_dataset_push(rows, yk_dataset_at(rows, 0)));
    const yk_row copy = yk_dataset_at(rows, 1);
    assert_memory_equal(copy.labels, ids, sizeof ids);
    assert_true(copy.padding.before == 1 && copy.padding.after == 2);
    assert_fails(yoke_dataset_pack(&packs, rows, 8, "bfd"), YOKE_EINVALID, "padding");
    yoke_dataset_free(rows);
}

TEST(bad_records_are_named_by_their_line)
{
    yoke_dataset *rows;
    assert_fails(read_classes(&rows, ROW(0) "\n\n{\"input_ids\": [7\n"), YOKE_EINVALID,
                 "the dataset, line 3: not valid JSON");
    assert_fails(read_classes(&rows, "{\"text\": \"\xFF\"}"), YOKE_EINVALID, "the dataset, line 1");
    assert_fails(read_classes(&rows, " \n"), YOKE_EINVALID, "the dataset has no text");
    assert_null(rows);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(class_counts_follow_the_rows),
                                       cmocka_unit_test(a_row_keeps_its_padding),
                                       cmocka_unit_test(bad_records_are_named_by_their_line)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
