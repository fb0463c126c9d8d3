#include "data/files/location.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"

yk_location_text yk_show_location(yk_location location)
{
    yk_location_text shown;
    if (location.line && location.record)
        snprintf(shown.text, sizeof shown.text, "line %zu, record %zu", location.line,
                 location.record);
    else
        snprintf(shown.text, sizeof shown.text, location.line ? "line %zu" : "record %zu",
                 location.line + location.record);
    size_t used = strlen(shown.text);
    if (location.is_among_others)
        snprintf(shown.text + used, sizeof shown.text - used, " of %s", location.path);
    return shown;
}

int yk_blame(yk_location location, int status)
{
    location.is_among_others = false;
    if (status)
        yk_error_prefix("%s, %s", location.path, yk_show_location(location).text);
    return status;
}
