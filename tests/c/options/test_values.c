#include "options/catalog.h"
#include "testing.h"

TEST(every_default_is_a_valid_value)
{
    yoke_options *options;
    const yoke_option_info *info;
    assert_ok(yoke_options_new(&options));
    for (size_t i = 0; (info = yoke_option_at(NULL, i)); i++)
        if (info->default_value)
            assert_ok(yoke_options_set(options, info->name, info->default_value));
    yoke_options_free(options);
}

TEST(no_name_both_works_and_is_refused)
{
    for (size_t i = 0; yk_refusal_at(i); i++) {
        yk_option_name meaning;
        assert_ok(yk_option_look_up(yk_refusal_at(i)->name, &meaning));
        assert_null(meaning.option);
    }
}

TEST(no_name_both_works_and_is_needless)
{
    yoke_options *options;
    assert_ok(yoke_options_new(&options));
    for (size_t i = 0; yk_needless_at(i); i++) {
        const yoke_option_info *info = &yk_needless_at(i)->option.info;
        yk_option_name meaning;
        assert_ok(yk_option_look_up(info->name, &meaning));
        assert_true(meaning.needless == yk_needless_at(i) && !meaning.option && !meaning.refusal);
        if (info->default_value)
            assert_ok(yoke_options_set(options, info->name, info->default_value));
    }
    assert_int_equal(json_object_size(options->needless), 0);
    yoke_options_free(options);
}

TEST(a_config_has_no_effect_until_it_is_resolved)
{
    yoke_options *options;
    assert_ok(yoke_options_new(&options));
    assert_ok(yoke_options_set(options, "deepspeed", "{\"zero_optimization\": {\"stage\": 2}}"));
    assert_fails(yk_options_check_resolved(options), YOKE_EINVALID, "yoke_options_resolve()");
    for (int i = 0; i < 2; i++) {
        assert_ok(yoke_options_resolve(options, 1));
        assert_ok(yk_options_check_resolved(options));
        assert_true(options->zero_stage == 2 && !options->deepspeed);
    }
    yoke_options_free(options);
}

TEST(a_bad_value_changes_nothing)
{
    static const char *const bad[] = {"", "1x", "1.5", "-2", "99999999999999999999", "nan"};
    yoke_options *options, *copy;
    assert_ok(yoke_options_new(&options));
    assert_ok(yoke_options_set(options, "max-steps", "7"));
    assert_ok(yoke_options_set(options, "max_shard_size", "2MiB"));
    assert_ok(yoke_options_set(options, "no_keep_linebreaks", "true"));
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_fails(yoke_options_set(options, "max_steps", bad[i]), YOKE_EINVALID, "--max_steps");
    assert_ok(yk_options_copy(&copy, options));
    yoke_options_free(options);
    assert_string_equal(yoke_options_get(copy, "max_steps"), "7");
    assert_true(copy->max_steps == 7 && copy->max_shard_size == 2 << 20 && !copy->keep_linebreaks);
    yoke_options_free(copy);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_default_is_a_valid_value),
        cmocka_unit_test(no_name_both_works_and_is_refused),
        cmocka_unit_test(no_name_both_works_and_is_needless),
        cmocka_unit_test(a_config_has_no_effect_until_it_is_resolved),
        cmocka_unit_test(a_bad_value_changes_nothing)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
