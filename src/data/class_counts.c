#include "data/class_counts.h"

static void count_row(yk_row row, int64_t change, int64_t *counts, size_t classes)
{
    for (int32_t i = 0; row.labels && i < row.label_count; i++) {
        float flag;
        memcpy(&flag, &row.labels[i], sizeof flag);
        int32_t class = !row.has_values ? row.labels[i] : flag > 0.5F ? i : YOKE_NO_LABEL;
        if (class >= 0 && (size_t) class < classes)
            counts[class] += change;
    }
}

int64_t *yk_count_classes(const yoke_dataset *dataset, size_t classes)
{
    int64_t *counts = yk_alloc(classes, sizeof *counts);
    if (counts && classes && dataset->class_counts.count == classes)
        return memcpy(counts, dataset->class_counts.items, classes * sizeof *counts);
    for (size_t i = 0; counts && i < dataset->rows.count; i++)
        count_row(yk_dataset_at(dataset, i), 1, counts, classes);
    return counts;
}

int yk_keep_class_counts(yoke_dataset *dataset)
{
    size_t classes = json_array_size(dataset->label_names);
    if (classes == 0)
        return YOKE_OK;
    YK_AUTO_FREE int64_t *counts = yk_count_classes(dataset, classes);
    dataset->class_counts.count = 0;
    return counts ? yk_list_append(&dataset->class_counts, counts, classes) : YOKE_ENOMEM;
}

void yk_uncount_row(yoke_dataset *dataset, size_t row)
{
    if (dataset->class_counts.count)
        count_row(yk_dataset_at(dataset, row), -1, dataset->class_counts.items,
                  dataset->class_counts.count);
}

static int check_classes(const yoke_dataset *dataset, size_t classes)
{
    for (size_t i = 0; i < dataset->rows.count; i++) {
        const yk_row row = yk_dataset_at(dataset, i);
        if (row.has_values)
            return yk_fail(YOKE_EINVALID,
                           "row %zu has a number for each output, and only classes can be "
                           "balanced; remove --class_weights",
                           i);
        for (int32_t j = 0; j < row.label_count; j++)
            if (row.labels[j] != YOKE_NO_LABEL &&
                (row.labels[j] < 0 || (size_t)row.labels[j] >= classes))
                return yk_fail(YOKE_EINVALID,
                               "row %zu: label %d is not among the model's %zu; use -100 for none",
                               i, row.labels[j], classes);
    }
    return YOKE_OK;
}

int yoke_dataset_balance_classes(const yoke_dataset *dataset, size_t classes, float *weights)
{
    if (dataset->class_counts.count != classes || dataset->loss != YK_CROSS_ENTROPY)
        YK_TRY(check_classes(dataset, classes));
    YK_AUTO_FREE int64_t *counts = yk_count_classes(dataset, classes);
    if (!counts)
        return YOKE_ENOMEM;
    double labels = 0, occurring = 0;
    for (size_t i = 0; i < classes; i++) {
        labels += (double)counts[i];
        occurring += counts[i] > 0;
    }
    for (size_t i = 0; i < classes; i++)
        weights[i] = counts[i] ? (float)(labels / (occurring * (double)counts[i])) : 1;
    return YOKE_OK;
}
