#include "autograd/output_port.h"

#include <string.h>

#include "base/memory.h"

enum { STAGED_VALUES = 1 << 20 };

int yk_output_port_open(yk_output_port *port, int64_t classes)
{
    port->classes = classes;
    port->staging_size = STAGED_VALUES + classes;
    if (!port->staging)
        port->staging = yk_alloc((size_t)port->staging_size, sizeof *port->staging);
    return port->staging ? YOKE_OK : YOKE_ENOMEM;
}

void yk_output_port_read(yk_output_port *port, yk_device *device, yk_matrix from, int64_t rows)
{
    for (int64_t first = 0, count; first < rows; first += count) {
        count = YK_MIN(rows - first, port->staging_size / from.stride);
        device->backend->download(device, port->staging, yk_matrix_from(from, first, 0).data,
                                  (size_t)(count * from.stride) * sizeof(float));
        for (int64_t i = 0; i < count; i++, port->logits += port->classes)
            memcpy(port->logits, port->staging + i * from.stride,
                   (size_t)port->classes * sizeof(float));
    }
}

/* The next row of the host's gradients, as a row of `like`. */
static void stage_grads(const yk_output_port *port, char *row, yk_matrix like, float scale)
{
    float piece[256];
    for (int64_t first = 0; first < like.stride; first += YK_COUNT(piece)) {
        int64_t count = YK_MIN(like.stride - first, (int64_t)YK_COUNT(piece));
        for (int64_t i = 0; i < count; i++)
            piece[i] = first + i < port->classes ? scale * port->grads[first + i] : 0;
        yk_convert(row + (size_t)first * yk_dtype_size(like.dtype), like.dtype, piece, YK_F32,
                   (size_t)count);
    }
}

void yk_output_port_write(yk_output_port *port, yk_device *device, yk_matrix to, int64_t rows,
                          float scale)
{
    const int64_t width = (int64_t)yk_dtype_size(to.dtype);
    char *staged = (char *)port->staging;
    for (int64_t first = 0, count; first < rows; first += count) {
        count = YK_MIN(rows - first, port->staging_size / to.stride);
        for (int64_t i = 0; i < count; i++, port->grads += port->classes)
            stage_grads(port, staged + i * to.stride * width, to, scale);
        device->backend->upload(device, yk_matrix_from(to, first, 0).data, staged,
                                (size_t)(count * to.stride * width));
    }
}
