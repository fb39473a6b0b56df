/* A label is kept where the kernel gives it out, so that a stopped owner has one too, and where it
 * takes no descriptor. In a directory that is a file beside the socket. Without one it is in the
 * names of empty mappings, which /proc shows only to the same user and to root. */
#include "socket.h"

#include <sys/mman.h>
#include <sys/resource.h>

/* A memfd's name holds 249 bytes, and a piece is written in hexadecimal. */
#define PIECE_BYTES 96
#define PIECE_NAME_BYTES 250
/* It does not begin as the name of shared memory does, so that it is not counted as that. */
#define PIECE_PREFIX "label-" CS_FILE_PREFIX "%s-%zu-"

_Static_assert(CUSHARE_MAX_NAME_BYTES <= CS_LABEL_PIECES * PIECE_BYTES, "a name must fit");

/* The file holds the pid, the program and the label, each ended by a NUL. */
#define RECORD_BYTES 512

static void copy_if_utf8(char *out, size_t size, const char *text) {
    cs_text_copy(out, size, cs_text_is_utf8(text) ? text : "");
}

static size_t add_field(char record[RECORD_BYTES], size_t length, const char *text) {
    cs_text_copy(record + length, RECORD_BYTES - length, text);
    return length + strlen(record + length) + 1;
}

void cs_label_write(cs_label *label, const cs_os_namespace *name_space, int folder,
                    const char *address, unsigned alternate) {
    struct rlimit limit;
    label->is_written = false;
    /* A write past the limit would raise SIGXFSZ. */
    if (!label->text[0] || getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < RECORD_BYTES) {
        return;
    }
    cs_os_owner self;
    char record[RECORD_BYTES];
    cs_process_program(getpid(), self.program, sizeof self.program);
    cs_format(record, sizeof record, "%d", (int)getpid());
    size_t length = add_field(record, strlen(record) + 1, self.program);
    length = add_field(record, length, label->text);

    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, alternate, CS_LABEL_SUFFIX);
    const mode_t mode = S_IRUSR | S_IWUSR;
    int fd = CS_OPEN(openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (fd >= 0 && write(fd, record, length) == (ssize_t)length) {
        cs_users_let_read(fd, mode, name_space->allowed_users, geteuid());
        label->is_written = true;
    }
    cs_fd_close(&fd);
}

void cs_label_read(int folder, const char *address, unsigned alternate, uid_t user,
                   cs_os_owner *owner) {
    char name[CS_FILE_NAME_BYTES];
    cs_file_name(name, address, alternate, CS_LABEL_SUFFIX);
    int fd = CS_OPEN(openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat file;
    /* The spare bytes end the fields of a record that is cut short. */
    char record[RECORD_BYTES + 3] = "";
    if (fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_uid == user &&
        read(fd, record, RECORD_BYTES) > 0) {
        const char *program = record + strlen(record) + 1;
        owner->pid = strtol(record, NULL, 10);
        copy_if_utf8(owner->program, sizeof owner->program, program);
        copy_if_utf8(owner->label, sizeof owner->label, program + strlen(program) + 1);
    }
    cs_fd_close(&fd);
}

static void *map_name(const char *name) {
    int fd = CS_OPEN(memfd_create(name, MFD_CLOEXEC));
    cs_fork_hold();
    void *mapping = fd < 0 ? MAP_FAILED : mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0);
    if (mapping != MAP_FAILED && madvise(mapping, 1, MADV_DONTFORK) != 0) {
        munmap(mapping, 1);
        mapping = MAP_FAILED;
    }
    cs_fork_release();
    cs_fd_close(&fd);
    return mapping == MAP_FAILED ? NULL : mapping;
}

/* The first piece comes last and goes first, so that nobody finds only a label's beginning. */
void cs_label_map(cs_label *label, const char *address) {
    size_t length = strlen(label->text);
    for (size_t piece = (length + PIECE_BYTES - 1) / PIECE_BYTES; piece-- > 0;) {
        char name[PIECE_NAME_BYTES];
        size_t start = piece * PIECE_BYTES;
        cs_format(name, sizeof name, PIECE_PREFIX, address, piece);
        cs_hex_encode(name + strlen(name), label->text + start,
                      cs_min(length - start, PIECE_BYTES));
        if (!(label->mappings[piece] = map_name(name))) {
            return;
        }
    }
}

void cs_label_unmap(cs_label *label) {
    for (size_t piece = 0; piece < CS_LABEL_PIECES; piece++) {
        if (label->mappings[piece]) {
            munmap(label->mappings[piece], 1);
            label->mappings[piece] = NULL;
        }
    }
}

bool cs_label_find(pid_t pid, const char *address, cs_os_owner *owner) {
    char name[PIECE_NAME_BYTES];
    char text[CS_LABEL_PIECES * PIECE_BYTES + 1] = "";
    cs_format(name, sizeof name, "/proc/%d/maps", (int)pid);
    char *maps = cs_file_read(name);
    for (size_t piece = 0; maps && piece < CS_LABEL_PIECES; piece++) {
        cs_format(name, sizeof name, "memfd:" PIECE_PREFIX, address, piece);
        const char *digits = strstr(maps, name);
        if (!digits) {
            break;
        }
        digits += strlen(name);
        size_t count = cs_min(strspn(digits, "0123456789abcdef") / 2, PIECE_BYTES);
        cs_format(name, sizeof name, "%.*s", (int)(2 * count), digits);
        cs_hex_decode(text + piece * PIECE_BYTES, count, name);
    }
    free(maps);
    copy_if_utf8(owner->label, sizeof owner->label, text);
    return text[0] != '\0';
}
