#include "models/sinusoids.h"

#include <math.h>

#define LONGEST_WAVELENGTH 10000.0 /* over 2 pi */

void yk_fill_marian_sinusoids(float *table, int32_t positions, int32_t width)
{
    const int32_t sines = (width + 1) / 2;
    for (int32_t i = 0; i < sines; i++) {
        const double wavelength = pow(LONGEST_WAVELENGTH, 2.0 * i / width);
        for (int64_t position = 0; position < positions; position++) {
            float *row = table + position * width;
            row[i] = (float)sin((double)position / wavelength);
            if (sines + i < width)
                row[sines + i] = (float)cos((double)position / wavelength);
        }
    }
}

/* The angles are rounded to fp32, as PyTorch's are. */
void yk_fill_fairseq_sinusoids(float *table, int32_t positions, int32_t width, int32_t pad_id)
{
    const int32_t sines = width / 2;
    const float step = sines > 1 ? (float)(log(LONGEST_WAVELENGTH) / (sines - 1)) : 0;
    for (int32_t i = 0; i < sines; i++) {
        const float frequency = expf((float)i * -step);
        for (int64_t position = 0; position < positions; position++) {
            float *row = table + position * width;
            if (position != pad_id)
                sincosf((float)position * frequency, &row[i], &row[sines + i]);
        }
    }
}
