/* NEFTune (Jain et al., 2023): uniform noise on the input embeddings, within
 * +-alpha / sqrt(length * width). `transformers` takes the length of a device's padded batch. Here
 * it is that of the whole step, so that the noise does not depend on how the step is cut. */
#include <math.h>

#include "base/counter_random.h"
#include "step/private.h"

static bool has_noise(const yk_stepper *stepper)
{
    return stepper->options->neftune_noise_alpha > 0 && !stepper->batch.settings.without_dropout;
}

int yk_stepper_set_padded_lengths(yk_stepper *stepper, yk_padded_lengths lengths)
{
    if (lengths.input < 0 || lengths.decoder < 0)
        return yk_fail(YOKE_EINVALID, "a padded length cannot be negative");
    stepper->given_lengths = lengths;
    return YOKE_OK;
}

static void lengthen(yk_padded_lengths *lengths, yk_padded_lengths other)
{
    lengths->input = YK_MAX(lengths->input, other.input);
    lengths->decoder = YK_MAX(lengths->decoder, other.decoder);
}

/* Rows count whole, even those tokens that no label needs and that are never computed. */
static yk_padded_lengths longest_rows(const yk_stepper *stepper)
{
    const yoke_dataset *rows = stepper->batch.rows;
    const bool has_decoder = stepper->model->config->shape.encoder_blocks > 0;
    yk_padded_lengths longest = {0};
    for (size_t i = 0; i < rows->rows.count; i++) {
        const yk_row row = yk_dataset_at(rows, i);
        lengthen(&longest, (yk_padded_lengths){.input = row.length,
                                               .decoder = has_decoder ? row.label_count : 0});
    }
    return longest;
}

int yk_agree_on_padded_lengths(yk_stepper *stepper)
{
    yk_padded_lengths *lengths = &stepper->batch.padded_lengths;
    if (!has_noise(stepper))
        return YOKE_OK;
    *lengths = longest_rows(stepper);
    if (stepper->given_lengths.input > 0) {
        lengthen(lengths, stepper->given_lengths);
        return YOKE_OK;
    }
    const yk_group group = yk_ranks_of_forward(stepper);
    YK_TRY(yk_share(stepper->model->rank, group, "finding the longest row", lengths,
                    sizeof *lengths, stepper->gathered_lengths));
    for (int i = 0; i < group.count; i++)
        lengthen(lengths, stepper->gathered_lengths[i]);
    return YOKE_OK;
}

yk_noise yk_batch_noise(const yk_stepper *stepper, bool is_decoder)
{
    const yk_padded_lengths lengths = stepper->batch.padded_lengths;
    /* A classifier's decoder reads the input, and not the labels. */
    const bool reads_labels = is_decoder && !yk_classifies(yk_objective_of(stepper->model->config));
    const int64_t length = reads_labels ? lengths.decoder : lengths.input;
    if (!has_noise(stepper) || length == 0)
        return (yk_noise){0};
    uint64_t key = yk_random_fold((uint64_t)stepper->options->seed, YK_RANDOM_NOISE);
    key = yk_random_fold(key, (uint64_t)stepper->counts.steps);
    return (yk_noise){
        .key = yk_random_fold(key, is_decoder),
        .strength = stepper->options->neftune_noise_alpha / sqrt((double)length),
    };
}
