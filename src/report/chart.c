#include "report/chart.h"

#include <math.h>
#include <string.h>

#include "base/meter.h"

enum { WIDTH = 560, HEIGHT = 300, LEFT = 62, RIGHT = 540, TOP = 24, BOTTOM = 256 };
enum { TICKS = 5, MOST_DOTS = 100, MOST_MARKS = 200 };

typedef struct {
    double step, value;
} point;
typedef YK_LIST(point) series;

typedef struct {
    double low, high, tick;
} axis;

typedef struct {
    FILE *out;
    axis steps, values;
} chart;

void yk_write_escaped(FILE *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            fprintf(out, "&#%d;", *text);
        else
            fputc((unsigned char)*text < ' ' ? ' ' : *text, out);
    }
}

/* A later value for the same step is the best model's, evaluated again at the end. */
static int collect(series *points, const yk_shown_run *run, const char *key)
{
    const json_t *log = json_object_get(run->state, "log_history");
    points->count = 0;
    for (size_t i = 0; key && i < json_array_size(log); i++) {
        const json_t *entry = json_array_get(log, i), *value = json_object_get(entry, key);
        point next = {json_number_value(json_object_get(entry, "step")), json_number_value(value)};
        if (json_is_number(value) && fabs(next.value) < 1e300 && next.step >= 0 &&
            next.step < 1e18 &&
            (points->count == 0 || next.step > points->items[points->count - 1].step))
            YK_TRY(yk_list_push(points, next));
    }
    return YOKE_OK;
}

/* Ticks are 1, 2 or 5 times a power of ten. */
static double tick_for(double span)
{
    double power = pow(10, floor(log10(span / TICKS))), ratio = span / TICKS / power;
    return power * (ratio > 5 ? 10 : ratio > 2 ? 5 : ratio > 1 ? 2 : 1);
}

static void round_out(chart *c)
{
    axis *y = &c->values;
    if (y->high - y->low <= 1e-9 * fabs(y->high) + 1e-200) {
        double room = fabs(y->high) > 1e-200 ? 0.1 * fabs(y->high) : 1;
        *y = (axis){y->low - room, y->high + room, 0};
    }
    y->tick = tick_for(y->high - y->low);
    y->low = floor(y->low / y->tick) * y->tick;
    y->high = ceil(y->high / y->tick) * y->tick;
    c->steps.tick = fmax(tick_for(c->steps.high), 1);
}

/* In tenths of a unit, as whole numbers, so that no locale can put a comma into them. */
static long x_of(const chart *c, double step)
{
    return lround(10 * (LEFT + (RIGHT - LEFT) * step / c->steps.high));
}

static long y_of(const chart *c, double value)
{
    return lround(10 * (BOTTOM - (BOTTOM - TOP) * (value - c->values.low) /
                                     (c->values.high - c->values.low)));
}

static void draw_axes(const chart *c)
{
    for (long i = 0; i <= lround((c->values.high - c->values.low) / c->values.tick); i++) {
        double value = (round(c->values.low / c->values.tick) + (double)i) * c->values.tick;
        fprintf(c->out, "<path class=grid d='M%d %ldH%d'/><text class=y x=%d y=%ld>%.6g</text>",
                10 * LEFT, y_of(c, value), 10 * RIGHT, 10 * LEFT - 70, y_of(c, value) + 40, value);
    }
    for (long i = 0; (double)i * c->steps.tick <= c->steps.high; i++) {
        double step = (double)i * c->steps.tick;
        fprintf(c->out, "<text x=%ld y=%d>%s</text>", x_of(c, step), 10 * BOTTOM + 250,
                yk_show_count((int64_t)step).text);
    }
    fprintf(c->out, "<text x=%d y=%d>step</text>\n", 5 * (LEFT + RIGHT), 10 * HEIGHT - 30);
}

/* Of the points within one unit of width, only the lowest and the highest show. */
static void draw_line(const chart *c, const series *points, const char *class)
{
    fprintf(c->out, "<polyline class='%s' points='", class);
    for (size_t first = 0, end = 0; first < points->count; first = end) {
        const point *p = points->items;
        size_t low = first, high = first;
        for (; end < points->count && x_of(c, p[end].step) / 10 == x_of(c, p[first].step) / 10;
             end++) {
            low = p[end].value < p[low].value ? end : low;
            high = p[end].value > p[high].value ? end : high;
        }
        const point both[] = {p[YK_MIN(low, high)], p[YK_MAX(low, high)]};
        for (int i = 0; i <= (low != high); i++)
            fprintf(c->out, "%ld,%ld ", x_of(c, both[i].step), y_of(c, both[i].value));
    }
    fprintf(c->out, "'/>\n");
}

static void draw_series(const chart *c, const series *points, const char *key, bool is_dashed)
{
    if (points->count > 1)
        draw_line(c, points, is_dashed ? "line dashed" : "line");
    for (size_t i = 0; points->count <= MOST_DOTS && i < points->count; i++) {
        const point p = points->items[i];
        fprintf(c->out,
                "<circle class=%s cx=%ld cy=%ld r=35><title>step %.0f: %s %.6g</title></circle>\n",
                is_dashed || points->count == 1 ? "dot" : "spot", x_of(c, p.step), y_of(c, p.value),
                p.step, key, p.value);
    }
}

static void draw_marks(const chart *c, const yk_shown_run *run)
{
    for (size_t i = 0; i < run->checkpoints.count; i += run->checkpoints.count / MOST_MARKS + 1) {
        double step = (double)run->checkpoints.items[i];
        if (step <= c->steps.high)
            fprintf(c->out,
                    "<path class=checkpoint d='M%ld %dl45 "
                    "80h-90z'><title>checkpoint-%.0f</title></path>\n",
                    x_of(c, step), 10 * BOTTOM + 15, step);
    }
    long x = x_of(c, (double)run->best_step);
    if (run->best_step > 0 && (double)run->best_step <= c->steps.high)
        fprintf(c->out,
                "<path class=best d='M%ld %dV%d'/><text class=star x=%ld y=%d>&#9733;<title>best: "
                "step %lld</title></text>\n",
                x, 10 * TOP, 10 * BOTTOM, x, 10 * TOP - 30, (long long)run->best_step);
}

static int draw(chart *c, const yk_shown_run *runs, size_t count, const char *title,
                const char *const keys[2], series *points)
{
    for (size_t i = 0; i < 2 * count; i++) {
        YK_TRY(collect(points, &runs[i / 2], keys[i % 2]));
        for (size_t j = 0; j < points->count; j++) {
            c->values.low = fmin(c->values.low, points->items[j].value);
            c->values.high = fmax(c->values.high, points->items[j].value);
            c->steps.high = fmax(c->steps.high, points->items[j].step);
        }
        double last = json_number_value(json_object_get(runs[i / 2].state, "global_step"));
        c->steps.high = fmax(c->steps.high, fmin(last, 1e18));
    }
    if (c->values.low > c->values.high)
        return YOKE_OK;
    round_out(c);
    fprintf(
        c->out,
        "<figure><figcaption>%s</figcaption>\n<svg viewBox='0 0 %d %d' role=img aria-label='%s'>\n",
        title, 10 * WIDTH, 10 * HEIGHT, title);
    draw_axes(c);
    for (size_t i = 0; i < count; i++) {
        fprintf(c->out, "<g class=run%zu>\n", i % YK_COLOURS);
        draw_marks(c, &runs[i]);
        for (int kind = 0; kind < 2; kind++) {
            YK_TRY(collect(points, &runs[i], keys[kind]));
            draw_series(c, points, keys[kind], kind);
        }
        fprintf(c->out, "</g>\n");
    }
    fprintf(c->out, "</svg></figure>\n");
    return YOKE_OK;
}

int yk_draw_chart(FILE *out, const yk_shown_run *runs, size_t count, const char *title,
                  const char *line_key, const char *point_key)
{
    chart c = {out, {0, 1, 0}, {INFINITY, -INFINITY, 0}};
    series points = {0};
    int status = draw(&c, runs, count, title, (const char *const[]){line_key, point_key}, &points);
    free(points.items);
    return status;
}
