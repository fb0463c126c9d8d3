#include "autograd/output_port.h"

#include "base/memory.h"

/* Floats in one transfer, beyond a first row. That also leaves room for the row's padding. */
enum { STAGED_VALUES = 1 << 20 };

int yk_output_port_open(yk_output_port *port, int64_t width)
{
    port->width = width;
    if (port->staging_size >= STAGED_VALUES + width)
        return YOKE_OK;
    yk_output_port_close(port);
    port->staging = yk_alloc((size_t)(STAGED_VALUES + width), sizeof *port->staging);
    if (!port->staging)
        return YOKE_ENOMEM;
    port->staging_size = STAGED_VALUES + width;
    return YOKE_OK;
}

void yk_output_port_close(yk_output_port *port)
{
    free(port->staging);
    port->staging = NULL;
    port->staging_size = 0;
}

void yk_output_port_read(yk_output_port *port, yk_device *device, yk_matrix from, int64_t rows,
                         float scale)
{
    const yk_matrix staged = {.data = port->staging, .dtype = from.dtype, .stride = from.stride};
    const int64_t rows_at_once = port->staging_size / from.stride;
    for (int64_t first = 0; first < rows; first += rows_at_once) {
        int64_t count = YK_MIN(rows - first, rows_at_once);
        device->backend->download(device, staged.data, yk_matrix_from(from, first, 0).data,
                                  (size_t)(count * from.stride) * yk_dtype_size(from.dtype));
        for (int64_t row = 0; row < count; row++) {
            yk_convert(port->values, YK_F32, yk_matrix_from(staged, row, 0).data, staged.dtype,
                       (size_t)port->width);
            for (int64_t col = 0; scale != 1 && col < port->width; col++)
                port->values[col] *= scale;
            port->values += port->width;
        }
    }
}

/* Converts the next of the host's gradients into one row of `staged`. */
static void stage_grads(yk_output_port *port, yk_matrix staged, int64_t row, float scale)
{
    float piece[256];
    for (int64_t first = 0; first < staged.stride; first += YK_COUNT(piece)) {
        int64_t count = YK_MIN(staged.stride - first, (int64_t)YK_COUNT(piece));
        for (int64_t i = 0; i < count; i++)
            piece[i] = first + i < port->width ? scale * port->grads[first + i] : 0;
        yk_convert(yk_matrix_from(staged, row, first).data, staged.dtype, piece, YK_F32,
                   (size_t)count);
    }
    port->grads += port->width;
}

void yk_output_port_write(yk_output_port *port, yk_device *device, yk_matrix to, int64_t rows,
                          float scale)
{
    const yk_matrix staged = {.data = port->staging, .dtype = to.dtype, .stride = to.stride};
    const int64_t rows_at_once = port->staging_size / to.stride;
    for (int64_t first = 0; first < rows; first += rows_at_once) {
        int64_t count = YK_MIN(rows - first, rows_at_once);
        for (int64_t row = 0; row < count; row++)
            stage_grads(port, staged, row, scale);
        device->backend->upload(device, yk_matrix_from(to, first, 0).data, staged.data,
                                (size_t)(count * to.stride) * yk_dtype_size(to.dtype));
    }
}
