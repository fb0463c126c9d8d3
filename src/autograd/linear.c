#include "autograd/product.h"

static void linear_backward(yk_tape *t, yk_tensor *out, const void *memo)
{
    const yk_product *product = memo;
    bool accumulate;
    yk_matrix x_grad = yk_tape_grad_of(t, product->x, &accumulate);
    yk_product_backward(t, product, 0, out->rows, out->grad, x_grad, accumulate);
}

static yk_tensor *linear(yk_tape *t, yk_tensor *x, yk_affine layer, yk_dtype dtype)
{
    yk_product product = yk_product_of(t, x, layer);
    yk_tensor *out = yk_tape_tensor(t, x->rows, yk_product_width(&product), dtype);
    out->grad_dtype = t->params->dtype; /* it goes into products */
    yk_product_forward(t, &product, 0, x->rows, out->value);
    yk_tape_record(out, linear_backward, product);
    return out;
}

yk_tensor *yk_linear(yk_tape *t, yk_tensor *x, yk_affine layer)
{
    return linear(t, x, layer, t->params->dtype);
}

yk_tensor *yk_linear_wide(yk_tape *t, yk_tensor *x, yk_affine layer)
{
    return linear(t, x, layer, YK_F32);
}
