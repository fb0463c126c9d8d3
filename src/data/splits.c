/* The training and validation sets that the options describe. */
#include "base/log.h"
#include "data/holdout.h"
#include "data/packing.h"
#include "data/read.h"
#include "data/summary.h"
#include "options/options.h"

/* As in Trainer, an evaluation strategy overrules --do_eval false. */
static bool wants_validation(const yoke_options *options)
{
    if (yk_evaluates_during_training(options))
        return true;
    if (YK_GIVEN(options, do_eval))
        return options->do_eval;
    return options->validation_file || (YK_GIVEN(options, validation_split_percentage) &&
                                        options->validation_split_percentage > 0);
}

static void keep_first(yoke_dataset **dataset, int64_t most)
{
    if (dataset && *dataset)
        yk_dataset_keep_first(*dataset, most);
}

static int load(yoke_dataset **train, yoke_dataset **validation, const yoke_tokenizer *tokenizer,
                const yoke_config *config, const yoke_options *options)
{
    if (train && !options->train_file)
        return yk_fail(YOKE_EINVALID, "--train_file is missing; give a text, CSV or JSON file");
    if (!train && !options->validation_file)
        return yk_fail(YOKE_EINVALID, "--validation_file is missing; give the file to score");
    if (!train && !wants_validation(options))
        return yk_fail(YOKE_EINVALID, "--do_eval false leaves nothing to do; remove it");
    if (train)
        YK_TRY(yk_dataset_read(train, options->train_file, tokenizer, config, options,
                               YK_FOR_TRAINING, NULL));
    if (!validation)
        return YOKE_OK;
    const char *idle = yk_changed_generation_option(options);
    if (idle && !options->predict_with_generate && !options->test_file)
        yk_log_warning("--%s has no effect without --predict_with_generate or --test_file", idle);
    if (!wants_validation(options)) {
        if (options->predict_with_generate || options->max_eval_samples ||
            options->per_device_eval_batch_size)
            yk_log_warning("the evaluation options have no effect without --validation_file or "
                           "--do_eval");
        return YOKE_OK;
    }
    if (train && !options->validation_file)
        return yk_hold_out(*train, validation, options);
    if (YK_GIVEN(options, validation_split_percentage))
        yk_log_warning("--validation_split_percentage has no effect beside --validation_file");
    return yk_dataset_read(validation, options->validation_file, tokenizer, config, options,
                           YK_FOR_SCORING, train ? *train : NULL);
}

int yoke_datasets_load(yoke_dataset **train, yoke_dataset **validation,
                       const yoke_tokenizer *tokenizer, const yoke_config *config,
                       const yoke_options *options)
{
    yoke_dataset **sets[] = {train, validation};
    for (size_t i = 0; i < YK_COUNT(sets); i++)
        if (sets[i])
            *sets[i] = NULL;
    options = yk_options_or_defaults(options);
    int status = load(train, validation, tokenizer, config, options);
    keep_first(train, options->max_train_samples);
    keep_first(validation, options->max_eval_samples);
    if (!status && train)
        status = yk_finish_packing(*train, options->packing, options);
    if (!status && validation)
        status = yk_finish_packing(*validation, yk_packs_validation(options), options);
    yoke_dataset **shown = train ? train : validation;
    if (!status && shown)
        status = yk_show_summary(*shown);
    if (!status && train)
        status = yk_warn_of_one_class(*train, "training");
    if (!status && validation && *validation)
        status = yk_warn_of_one_class(*validation, "validation");
    for (size_t i = 0; status && i < YK_COUNT(sets); i++) {
        if (sets[i]) {
            yoke_dataset_free(*sets[i]);
            *sets[i] = NULL;
        }
    }
    return status;
}
