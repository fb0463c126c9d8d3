/* Holds a device's results to the CPU's. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "backend/self_test/case.h"
#include "base/memory.h"

enum { PIECE = 256 };

static size_t element_size(const yk_case_array *array)
{
    return array->is_bytes ? 1 : yk_dtype_size(array->dtype);
}

static size_t offset_of(const yk_case_array *array, int64_t row, int64_t col)
{
    return array->offset + (size_t)(row * array->stride + col) * element_size(array);
}

static size_t row_size(const yk_case_array *array)
{
    return array->is_double ? sizeof(double) : (size_t)array->cols * element_size(array);
}

/* Reads a piece of a row from `col` on, and returns its length. */
static int64_t read_piece(float values[PIECE], const char *memory, const yk_case_array *array,
                          int64_t row, int64_t col)
{
    const int64_t count = array->is_double ? 1 : YK_MIN(PIECE, array->cols - col);
    const char *first = memory + offset_of(array, row, col);
    if (array->is_double)
        values[0] = (float)*(const double *)first;
    else if (array->is_bytes)
        for (int64_t i = 0; i < count; i++)
            values[i] = (uint8_t)first[i];
    else
        yk_convert(values, YK_F32, first, array->dtype, (size_t)count);
    return count;
}

static float largest_in(const char *memory, const yk_case_array *array)
{
    float largest = 0, values[PIECE];
    for (int64_t row = 0; row < array->rows; row++)
        for (int64_t col = 0; col < array->cols; col += PIECE)
            for (int64_t i = read_piece(values, memory, array, row, col); i-- > 0;)
                largest = YK_MAX(largest, fabsf(values[i]));
    return largest;
}

typedef struct {
    double share; /* of its tolerance */
    int64_t row, col;
    float found, wanted;
} worst_element;

/* Besides each element, it judges the root mean square of the errors. Rounding errors are mostly
 * far below their bound, so that shows a smaller fault if many elements have it. */
static double compare_array(const yk_case *c, const char *memory, const yk_case_array *array,
                            worst_element *worst)
{
    const yk_tolerance tolerance = array->tolerance;
    /* Two numbers that are almost equal may round to neighbours. */
    const double step = 2 * yk_rounding_of(array->dtype);
    const double absolute = tolerance.absolute + (array->dtype == YK_F16 ? 0x1p-24 : 1e-30);
    const double slack = absolute + tolerance.of_largest * largest_in(c->memory, array);
    double squared_errors = 0, squares = 0;
    for (int64_t row = 0; row < array->rows; row++) {
        for (int64_t col = 0; col < array->cols; col += PIECE) {
            float found[PIECE], wanted[PIECE];
            const int64_t count = read_piece(found, memory, array, row, col);
            read_piece(wanted, c->memory, array, row, col);
            for (int64_t i = 0; i < count; i++) {
                const double error = fabs((double)found[i] - wanted[i]);
                const double size = fabsf(wanted[i]);
                const double share =
                    isfinite(error) ? (error - step * size) / (tolerance.of_element * size + slack)
                                    : INFINITY;
                if (share > worst->share)
                    *worst = (worst_element){.share = share,
                                             .row = row,
                                             .col = col + i,
                                             .found = found[i],
                                             .wanted = wanted[i]};
                squared_errors += error * error;
                squares += (double)wanted[i] * wanted[i];
            }
        }
    }
    const double count = (double)(array->rows * array->cols);
    const double own = step + tolerance.of_element, shared = tolerance.of_largest;
    const double relative = sqrt(own * own + shared * shared); /* hypot() needs glibc 2.35 */
    const double allowed = relative * sqrt(squares / count) + absolute;
    return fmax(worst->share, sqrt(squared_errors / count) / allowed);
}

static bool is_identical(const yk_case *c, const char *memory, const yk_case_array *array)
{
    for (int64_t row = 0; row < array->rows; row++) {
        const size_t offset = offset_of(array, row, 0);
        if (memcmp(memory + offset, c->memory + offset, row_size(array)) != 0)
            return false;
    }
    return true;
}

double yk_case_compare(const yk_case *c, char *found, char finding[YK_CASE_TEXT_SIZE])
{
    double most = 0;
    for (const yk_case_array *array = c->arrays; array < c->arrays + c->array_count; array++) {
        if (is_identical(c, found, array))
            continue;
        worst_element worst = {0};
        const double share = array->is_scratch ? 0 : compare_array(c, found, array, &worst);
        if (share > most) {
            most = share;
            snprintf(finding, YK_CASE_TEXT_SIZE, "gives %s[%lld, %lld] = %g where the CPU gives %g",
                     array->name, (long long)worst.row, (long long)worst.col, worst.found,
                     worst.wanted);
        }
        for (int64_t row = 0; row < array->rows; row++) {
            const size_t offset = offset_of(array, row, 0);
            memcpy(found + offset, c->memory + offset, row_size(array));
        }
    }
    /* The arrays are now alike, so any difference lies between them or between their rows. */
    if (most <= 1 && memcmp(found, c->memory, c->used) != 0) {
        snprintf(finding, YK_CASE_TEXT_SIZE, "writes outside its results");
        return INFINITY;
    }
    return most;
}
