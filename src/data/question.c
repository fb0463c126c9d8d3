#include "data/question.h"

#include "base/printable.h"

enum { MOST_ANSWERS = 7, MOST_COLUMNS_SHOWN = 20 };

typedef struct {
    char text[200];
} shell_word;

/* People paste it into a shell, where a column's name must stay a name. */
static shell_word quoted(const char *value)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
    const yk_printable_text shown = yk_printable(value);
    shell_word word = {""};
    bool is_plain = *shown.text && !shown.text[strspn(shown.text, plain)];
    size_t size = 0;
    if (!is_plain)
        word.text[size++] = '\'';
    for (const char *c = shown.text; *c && size + 6 < sizeof word.text; c++) {
        size_t length = *c == '\'' ? 4 : 1;
        memcpy(word.text + size, *c == '\'' ? "'\\''" : c, length);
        size += length;
    }
    if (!is_plain)
        word.text[size] = '\'';
    return word;
}

void yk_offer(yk_question *question, const char *option, const char *value,
              const char *second_option, const char *second_value, const char *purpose)
{
    char second[256] = "", answer[700];
    if (second_option)
        snprintf(second, sizeof second, " --%s %s", second_option, quoted(second_value).text);
    int size = snprintf(answer, sizeof answer, "%s--%s %s%s to %s", question->count ? "; or " : "",
                        option, quoted(value).text, second, purpose);
    size_t used = strlen(question->answers);
    if (question->count == MOST_ANSWERS || used + (size_t)size >= sizeof question->answers)
        return;
    memcpy(question->answers + used, answer, (size_t)size + 1);
    question->count++;
}

int yk_ask(const yk_reading *reading, const char *problem, const yk_question *question)
{
    char names[600] = "";
    for (size_t i = 0; i < reading->columns.count; i++) {
        size_t used = strlen(names);
        if (i == MOST_COLUMNS_SHOWN || used + 80 > sizeof names) {
            snprintf(names + used, sizeof names - used, " and %zu more",
                     reading->columns.count - i);
            break;
        }
        snprintf(names + used, sizeof names - used, "%s\"%.50s\"", i ? ", " : "",
                 yk_printable(reading->columns.items[i].name).text);
    }
    return yk_fail(YOKE_EINVALID, "%s: %s. Its columns are [%s]%s%s", reading->path, problem, names,
                   question->count ? ". Add " : "", question->answers);
}
