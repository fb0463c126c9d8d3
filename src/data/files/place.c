#include "data/files/place.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"

yk_place_text yk_show_place(yk_place place)
{
    yk_place_text shown;
    if (place.line && place.record)
        snprintf(shown.text, sizeof shown.text, "line %zu, record %zu", place.line, place.record);
    else
        snprintf(shown.text, sizeof shown.text, place.line ? "line %zu" : "record %zu",
                 place.line + place.record);
    size_t used = strlen(shown.text);
    if (place.is_among_others)
        snprintf(shown.text + used, sizeof shown.text - used, " of %s", place.path);
    return shown;
}

int yk_blame(yk_place place, int status)
{
    place.is_among_others = false;
    if (status)
        yk_error_prefix("%s, %s", place.path, yk_show_place(place).text);
    return status;
}
