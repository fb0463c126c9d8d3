/* libarchive reads through zlib's gzread(), which passes all but gzip on unchanged. libarchive's
 * own gzip filter checks no CRC, so a damaged file would give wrong text and no error. */
#include "data/files/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/printable.h"

enum { BLOCK = 1 << 18 };

static la_ssize_t read_block(struct archive *archive, void *unpacker, const void **block)
{
    yk_unpacker *u = unpacker;
    int code, count = gzread(u->file, u->block, BLOCK);
    (void)archive;
    gzerror(u->file, &code);
    if (code == Z_ERRNO && !u->read_error)
        u->read_error = errno;
    *block = u->block;
    return code ? ARCHIVE_FATAL : count;
}

static la_int64_t seek(struct archive *archive, void *unpacker, la_int64_t offset, int whence)
{
    yk_unpacker *u = unpacker;
    (void)archive;
    u->has_sought = true;
    la_int64_t reached = whence == SEEK_END ? gzseek(u->file, u->size + offset, SEEK_SET)
                                            : gzseek(u->file, offset, whence);
    return reached < 0 ? ARCHIVE_FATAL : reached;
}

static int fail(const yk_unpacker *u)
{
    const char *reason = archive_error_string(u->archive);
    int code;
    gzerror(u->file, &code);
    if (code == Z_ERRNO) {
        errno = u->read_error;
        return yk_fail_errno("cannot read %s", u->path);
    }
    if (code == Z_MEM_ERROR || archive_errno(u->archive) == ENOMEM)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    if (code)
        return yk_fail(YOKE_EINVALID, "%s is a gzip file that is %s; copy or download it again",
                       u->path, code == Z_BUF_ERROR ? "cut short" : "damaged");
    return yk_fail(YOKE_EINVALID,
                   "%s cannot be unpacked (%s); if it is cut short or damaged, copy or download it "
                   "again, and else unpack it first",
                   u->path, reason ? yk_printable(reason).text : "it ends early");
}

static int open_archive(yk_unpacker *u)
{
    struct archive *a = u->archive;
    /* A zip's list of files lies at its end. From a pipe, the files are read as they come. */
    if (u->can_seek &&
        (archive_read_set_seek_callback(a, seek) || archive_read_support_format_zip_seekable(a)))
        return fail(u);
    if (archive_read_support_filter_zstd(a) || archive_read_support_filter_xz(a) ||
        archive_read_support_filter_bzip2(a) || archive_read_support_format_zip_streamable(a) ||
        archive_read_support_format_tar(a) || archive_read_support_format_raw(a) ||
        archive_read_support_format_empty(a) || archive_read_open(a, u, NULL, read_block, NULL))
        return fail(u);
    u->can_seek &= archive_filter_code(a, 0) == ARCHIVE_FILTER_NONE;
    u->has_sought = false;
    /* A read that fails while the format is chosen leaves what looks like an empty file. */
    int code;
    gzerror(u->file, &code);
    return code || archive_error_string(a) ? fail(u) : YOKE_OK;
}

int yk_unpacker_open(yk_unpacker *u, const char *path)
{
    bool is_input = !strcmp(path, "-");
    struct stat info = {0};
    *u = (yk_unpacker){.path = is_input ? "standard input" : path};
    int file =
        is_input ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return yk_fail_errno("cannot open %s", u->path);
    fstat(file, &info);
    u->size = info.st_size;
    u->file = gzdopen(file, "rb");
    if (!u->file)
        close(file);
    u->block = malloc(BLOCK);
    u->archive = archive_read_new();
    if (!u->file || !u->block || !u->archive)
        return yk_fail(YOKE_ENOMEM, "out of memory");
    gzbuffer(u->file, BLOCK / 2);
    u->can_seek = !is_input && S_ISREG(info.st_mode) && gzdirect(u->file);
    return open_archive(u);
}

void yk_unpacker_close(yk_unpacker *u)
{
    if (u->archive)
        archive_read_free(u->archive);
    if (u->file)
        gzclose(u->file);
    free(u->block);
    yk_paths_release(&u->left_out);
    *u = (yk_unpacker){0};
}

static locale_t utf8;

static void load_utf8(void)
{
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
}

/* `*entry` is NULL at the end. libarchive gives names in the thread's encoding, or not at all. */
static int next_entry(yk_unpacker *u, struct archive_entry **entry)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_utf8);
    locale_t before = uselocale(utf8);
    int outcome = archive_read_next_header(u->archive, entry);
    uselocale(before);
    int format = archive_format(u->archive) & ARCHIVE_FORMAT_BASE_MASK;
    u->is_archive = format == ARCHIVE_FORMAT_ZIP || format == ARCHIVE_FORMAT_TAR;
    if (format == ARCHIVE_FORMAT_ZIP && u->can_seek && !u->has_sought)
        return fail(u); /* libarchive found no list of files to go by */
    if (outcome == ARCHIVE_EOF)
        *entry = NULL;
    else if (outcome < ARCHIVE_WARN || outcome == ARCHIVE_RETRY || !archive_entry_pathname(*entry))
        return fail(u);
    return YOKE_OK;
}

static bool is_hidden(const char *name)
{
    return *name == '.' || strstr(name, "/.") || strstr(name, "__MACOSX/");
}

/* A file without an extension counts if the archive is named after it, as pandas does. */
static bool is_data(const yk_unpacker *u, const char *name)
{
    const char *slash = strrchr(u->path, '/'), *own = slash ? slash + 1 : u->path;
    size_t length = strlen(name);
    return yk_kind_of_name(name) != YK_UNNAMED || !strcmp(name, "-") ||
           (!strncmp(own, name, length) && (!own[length] || own[length] == '.'));
}

static int add_member(const yk_unpacker *u, const char *name, yk_paths *paths)
{
    YK_AUTO_FREE char *path = yk_format("%s/%s", u->path, name);
    for (char *at = path; at && *at; at++)
        if ((uint8_t)*at < ' ')
            *at = '?';
    return path ? yk_paths_add(paths, path) : YOKE_ENOMEM;
}

static int end_archive(yk_unpacker *u)
{
    const void *block;
    la_ssize_t count = !gzdirect(u->file);
    while (count > 0) /* to gzip's CRC, which lies after a tar's end */
        count = read_block(u->archive, u, &block);
    if (count < 0)
        return fail(u);
    if (u->given)
        return YOKE_OK;
    return yk_fail(YOKE_EINVALID,
                   "%s is an archive with no " YK_DATA_FILES "; unpack it, and name the files",
                   u->path);
}

int yk_unpacker_next(yk_unpacker *u, yk_paths *files)
{
    while (u->archive && !u->has_ended) {
        struct archive_entry *entry;
        YK_TRY(next_entry(u, &entry));
        u->has_ended = !entry || !u->is_archive;
        if (!u->is_archive) {
            u->given = entry != NULL;
            return yk_paths_add(files, u->path);
        }
        if (!entry)
            return end_archive(u);
        const char *name = archive_entry_pathname(entry);
        name += strncmp(name, "./", 2) ? 0 : 2;
        if (archive_entry_filetype(entry) == AE_IFDIR || is_hidden(name))
            continue;
        if (archive_entry_filetype(entry) == AE_IFREG && !archive_entry_hardlink(entry) &&
            is_data(u, name)) {
            u->given++;
            return add_member(u, name, files);
        }
        YK_TRY(add_member(u, name, &u->left_out));
    }
    return YOKE_OK;
}

int yk_unpacker_read(yk_unpacker *u, char *bytes, size_t size, size_t *count)
{
    *count = 0;
    for (la_ssize_t more = u->given > 0; more && *count < size; *count += (size_t)more) {
        more = archive_read_data(u->archive, bytes + *count, size - *count);
        if (more < 0)
            return fail(u);
    }
    return YOKE_OK;
}

int64_t yk_unpacker_position(const yk_unpacker *u)
{
    return u->file ? YK_MAX(gzoffset(u->file), 0) : 0;
}
