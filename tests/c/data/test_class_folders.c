/* Folders of classes give a record for each file, and other folders are not taken for classes. */
#include <unistd.h>

#include "base/file.h"
#include "data/files/items.h"
#include "testing.h"

static void put(const char *folder, const char *name, const char *text)
{
    YK_AUTO_FREE char *path = yk_path_join(folder, name);
    assert_ok(yk_make_folders(folder));
    assert_ok(yk_write_file(path, text, strlen(text)));
}

static void make_reviews(const char *folder)
{
    assert_int_equal(chdir(folder), 0);
    put("all/train/neg", "10.txt", "cold\r\nsoup\r\n");
    put("all/train/neg", "2.txt", "");
    put("all/train/pos", "1.txt", "{\"good\": 1}\n\n");
    put("all/test/pos", "1.txt", "fine");
}

static bool are_classes(const char *value)
{
    yk_items items;
    assert_ok(yk_items_open(&items, value, yk_options_or_defaults(NULL)));
    bool are = yk_items_are_class_folders(&items);
    yk_items_close(&items);
    return are;
}

/* Writes "label=text;" for each record. */
static int read_classes(const char *value, char shown[static 200])
{
    yk_items items;
    yk_item item;
    int status = yk_items_open_classes(&items, value, yk_options_or_defaults(NULL));
    for (*shown = '\0'; !status && !(status = yk_items_next(&items, &item)) && item.record;) {
        snprintf(shown + strlen(shown), 200 - strlen(shown), "%s=%s;",
                 json_string_value(json_object_get(item.record, "label")),
                 json_string_value(json_object_get(item.record, "text")));
        json_decref(item.record);
    }
    yk_items_close(&items);
    return status;
}

static void each_file_is_a_record(void **state)
{
    const char *const values[] = {"all/train", "all/train/", "all/train/*/", "all/train/*/*",
                                  "[\"all/train/neg\", \"all/train/pos/\"]"};
    char shown[200];
    make_reviews(*state);
    for (size_t i = 0; i < YK_COUNT(values); i++) {
        assert_ok(read_classes(values[i], shown));
        assert_string_equal(shown, "neg=;neg=cold\nsoup;pos={\"good\": 1}\n;");
        assert_int_equal(are_classes(values[i]), strcmp(values[i], "all/train/*/*") != 0);
    }
    assert_ok(read_classes("all/test", shown));
    assert_string_equal(shown, "pos=fine;");
    put("vehicles/train", "a.txt", "rails");
    put("vehicles/car", "a.txt", "road");
    assert_ok(read_classes("vehicles", shown));
    assert_string_equal(shown, "car=road;train=rails;");
}

static void other_folders_are_not_classes(void **state)
{
    char shown[200];
    make_reviews(*state);
    assert_false(are_classes("all/test") || are_classes("all/train/neg"));
    assert_false(are_classes("[\"all/train/neg\", \"all/test/pos\"]"));
    assert_true(are_classes("all"));
    assert_fails(read_classes("all", shown), YOKE_EINVALID, "all/test is a split");
    assert_fails(read_classes("all/*", shown), YOKE_EINVALID, "all/test is a split");
    put("flat/train", "a.txt", "a");
    put("flat/dev", "a.txt", "a");
    assert_fails(read_classes("flat", shown), YOKE_EINVALID, "flat/dev is a split");
    put("all/train/pos/old", "1.txt", "a");
    assert_fails(read_classes("all/train", shown), YOKE_EINVALID, "'all/train/*/'");
    assert_ok(read_classes("all/train/*/", shown));
    put("all/test", "notes.txt", "a");
    assert_fails(read_classes("all/test", shown), YOKE_EINVALID, "notes.txt lies in no class");
}

int main(void)
{
    const struct CMUnitTest tests[] = {test_in_folder(each_file_is_a_record),
                                       test_in_folder(other_folders_are_not_classes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
