#include "base/meter.h"

#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/memory.h"
#include "base/system.h"

#define SECONDS_BETWEEN_BARS 0.1
#define SECONDS_BETWEEN_LINES 10.0

enum { NARROWEST_BAR = 5, WIDEST_BAR = 30 };

yk_meter yk_meter_start(const char *label, int64_t done, int64_t total, bool allow_bar)
{
    double now = yk_seconds();
    bool on_terminal = allow_bar && yk_log_is_terminal();
    return (yk_meter){label, done, total, now, on_terminal ? 0 : now, on_terminal};
}

static void draw_bar(const char *label, double share, const char *figures)
{
    /* A line that reaches the last column wraps, and then cannot be redrawn. */
    char line[1024], bar[WIDEST_BAR + 4] = "";
    int columns = YK_MIN(yk_log_terminal_width() - 1, (int)sizeof line - 1);
    int width = YK_MIN(columns - (int)(strlen(label) + strlen(figures)) - 4, WIDEST_BAR);
    if (width >= NARROWEST_BAR) {
        bar[0] = '[';
        for (int i = 0; i < width; i++)
            bar[i + 1] = i < (int)(share * width) ? '#' : '-';
        memcpy(bar + width + 1, "] ", 3);
    }
    snprintf(line, sizeof line, "%s %s%s", label, bar, figures);
    /* The figures matter more than their label, and than the gaps between them. */
    if ((int)strlen(line) > columns) {
        size_t kept = 0;
        for (const char *c = figures; *c; c++)
            if (*c != ' ' || (kept && line[kept - 1] != ' '))
                line[kept++] = *c;
        line[kept] = '\0';
    }
    line[columns] = '\0';
    yk_log_status(line);
}

void yk_meter_update(yk_meter *meter, int64_t done, const char *detail)
{
    double now = yk_seconds();
    if (now - meter->shown < (meter->on_terminal ? SECONDS_BETWEEN_BARS : SECONDS_BETWEEN_LINES))
        return;
    meter->shown = now;

    char figures[320], left[48] = "";
    if (done > meter->first && done <= meter->total) {
        double pace = (now - meter->started) / (double)(done - meter->first);
        snprintf(left, sizeof left, "  %s left",
                 yk_show_duration(pace * (double)(meter->total - done)).text);
    }
    double share = meter->total > 0 ? (double)done / (double)meter->total : 0;
    snprintf(figures, sizeof figures, "%3d%%  %s%s", (int)(100 * share), detail, left);
    if (meter->on_terminal)
        draw_bar(meter->label, share, figures);
    else
        yk_log_info("%s %s", meter->label, figures);
}

void yk_meter_finish(const yk_meter *meter)
{
    if (meter->on_terminal)
        yk_log_status("");
}

yk_short_text yk_show_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < YK_COUNT(units); unit++)
        bytes /= 1024;
    yk_short_text shown;
    snprintf(shown.text, sizeof shown.text, "%.*f %s", unit > 0 && bytes < 100, bytes, units[unit]);
    return shown;
}

yk_short_text yk_show_duration(double seconds)
{
    int whole = (int)YK_MIN(seconds + 0.5, 2e9);
    yk_short_text shown;
    if (whole >= 3600)
        snprintf(shown.text, sizeof shown.text, "%d:%02d:%02d", whole / 3600, whole / 60 % 60,
                 whole % 60);
    else
        snprintf(shown.text, sizeof shown.text, "%d:%02d", whole / 60, whole % 60);
    return shown;
}

yk_short_text yk_show_count(int64_t count)
{
    char digits[24];
    int length = snprintf(digits, sizeof digits, "%lld", (long long)count);
    yk_short_text shown = {""};
    for (int from = 0, to = 0; from < length; from++) {
        if (from > (count < 0) && (length - from) % 3 == 0)
            shown.text[to++] = ',';
        shown.text[to++] = digits[from];
    }
    return shown;
}
