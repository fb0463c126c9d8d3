#include "tokenizer/piece.h"

#include <utf8proc.h>

int yk_rewrite_keep(yk_rewrite *out, yk_piece from, size_t start, size_t end)
{
    if (from.origins)
        YK_TRY(yk_list_append(&out->origins, from.origins + start, end - start));
    return yk_list_append(&out->bytes, from.text.data + start, end - start);
}

int yk_rewrite_put(yk_rewrite *out, yk_piece from, size_t start, size_t end, yk_text text)
{
    for (size_t i = 0; from.origins && i < text.size; i++)
        YK_TRY(yk_list_push(&out->origins, yk_piece_origin(from, start, end)));
    return yk_list_append(&out->bytes, text.data, text.size);
}

int yk_rewrite_put_code(yk_rewrite *out, yk_piece from, size_t start, size_t end, int32_t code)
{
    uint8_t bytes[4];
    size_t size = (size_t)utf8proc_encode_char(code, bytes);
    return yk_rewrite_put(out, from, start, end, (yk_text){(const char *)bytes, size});
}

void yk_rewrite_release(yk_rewrite *out)
{
    free(out->bytes.items);
    free(out->origins.items);
}
