#include "data/files/signatures.h"

#include <string.h>

#define BYTES(literal) {literal, sizeof(literal) - 1}
#define THROUGH_PYTHON(call) \
    "load it with datasets." call " and give that to yoke.Trainer, or write it with .to_json()"

static bool starts_with(yk_text text, yk_text start)
{
    return text.size >= start.size && !memcmp(text.data, start.data, start.size);
}

const char *yk_encoding_by_mark(yk_text start)
{
    static const struct {
        yk_text mark;
        const char *encoding;
    } marks[] = {{BYTES(YK_BOM), "UTF-8"},
                 {BYTES("\xFF\xFE\0\0"), "UTF-32LE"},
                 {BYTES("\0\0\xFE\xFF"), "UTF-32BE"},
                 {BYTES("\xFF\xFE"), "UTF-16LE"},
                 {BYTES("\xFE\xFF"), "UTF-16BE"}};
    for (size_t i = 0; i < YK_COUNT(marks); i++)
        if (starts_with(start, marks[i].mark))
            return marks[i].encoding;
    return NULL;
}

int yk_refuse_other_formats(yk_text start, const char *path, bool has_encoding)
{
    static const struct {
        yk_text signature;
        const char *kind, *remedy;
    } formats[] = {
        {BYTES("PK\x03\x04"), "a zip archive or an Office document",
         "unpack it, or save it as CSV or text"},
        {BYTES("\xD0\xCF\x11\xE0"), "an Office document", "save it as CSV or text"},
        {BYTES("%PDF-"), "a PDF", "save its text in a .txt file"},
        {BYTES("{\\rtf1"), "rich text", "save it as plain text"},
        {BYTES("\x1F\x8B"), "gzipped twice", "unpack it once with gunzip"},
        {BYTES("\x28\xB5\x2F\xFD"), "compressed by zstd",
         "pipe it in with zstdcat, and name the file -"},
        {BYTES("\xFD"
               "7zXZ"),
         "compressed by xz", "pipe it in with xzcat, and name the file -"},
        {BYTES("BZh91AY&SY"), "compressed by bzip2", "pipe it in with bzcat, and name the file -"},
        {BYTES("version https://git-lfs"), "a Git LFS pointer",
         "fetch the data with `git lfs pull`"},
        {BYTES("PAR1\x15"), "a Parquet file", THROUGH_PYTHON("Dataset.from_parquet()")},
        {BYTES("ARROW1\0"), "an Arrow file",
         THROUGH_PYTHON("load_dataset(\"arrow\", data_files=...)")},
        {BYTES("\xFF\xFF\xFF\xFF"), "an Arrow file",
         THROUGH_PYTHON("Dataset.from_file() or load_from_disk()")},
    };
    for (size_t i = 0; i < YK_COUNT(formats); i++)
        if (starts_with(start, formats[i].signature))
            return yk_fail(YOKE_EUNSUPPORTED, "%s is %s; %s", path, formats[i].kind,
                           formats[i].remedy);
    if (start.size > 512 && !memcmp(start.data + 257, "ustar", 5) && memchr(start.data, 0, 257))
        return yk_fail(YOKE_EUNSUPPORTED, "%s is a tar archive; unpack it, and name the folder",
                       path);
    /* UTF-16 without a BOM can be valid UTF-8, with NUL for every other byte. */
    size_t checked = has_encoding ? 0 : YK_MIN(start.size, 256), nuls[2] = {0};
    for (size_t i = 0; i < checked; i++)
        nuls[i % 2] += start.data[i] == '\0';
    if (4 * (nuls[0] + nuls[1]) > checked)
        return yk_fail(YOKE_EUNSUPPORTED,
                       "%s is UTF-16 or binary data; if it is text, add --encoding utf-16%s", path,
                       nuls[1] > nuls[0] ? "le" : "be");
    return YOKE_OK;
}
