/* The file, pipe or standard stream that a command's data comes from or goes to. */
#ifndef TOOL_FILE_H
#define TOOL_FILE_H

#include "shared/os.h"

typedef struct tool_file {
    const char *path; /* NULL for a standard stream */
    uv_file descriptor;
    bool regular;
    bool created;         /* an output that did not exist before */
    bool started;         /* an output whose old contents are gone */
    bool ended;           /* an input that was read to its end, or a pipe that nobody reads */
    bool finishes_writes; /* an output that goes on after an interrupt */
    bool is_shortened;    /* a standard output that is cut to `kept`, as a named one always is */
    uint64_t kept;        /* bytes of an output's old contents that the new ones are to follow */
    uint64_t size;        /* of an input that is a regular file; else 0 */
    uint64_t done;        /* bytes read or written */
    uint64_t opened_ns;   /* when the first byte passed */
    char *temporary;      /* where a replacement is written, until it is finished */
} tool_file;

/* A path of "-" is the standard stream. */
cushare_status tool_file_open_input(tool_file *file, const char *path);
/* An existing file keeps its contents until the first write, or a close that succeeds. */
cushare_status tool_file_open_output(tool_file *file, const char *path);
/* Opens what an output that is a regular file holds so far, as an input. */
cushare_status tool_file_open_contents(tool_file *file, const tool_file *output);

/* The output goes to a new file beside `path`, which tool_file_finish() renames over it. */
cushare_status tool_file_open_replacement(tool_file *file, const char *path);

/* Sources and a sink for a tool_file, which show progress. The first source returns what a slow
 * pipe has so far, and the second waits until `size` bytes have come or the input ends. */
cushare_status tool_file_read_some(void *argument, void *bytes, size_t size, size_t *length);
cushare_status tool_file_read_fully(void *argument, void *bytes, size_t size, size_t *length);
cushare_status tool_file_write(void *argument, const void *bytes, size_t size);

/* Brings an input's `size` up to date. */
cushare_status tool_file_measure(tool_file *file);
/* Reads from a place in a regular file. What lies past its end is given as zeros. */
cushare_status tool_file_read_at(tool_file *file, uint64_t offset, void *bytes, size_t size);

/* Fails if the output is a pipe whose reader soon goes without having read everything. */
cushare_status tool_file_confirm_read(tool_file *file);
/* Closes an output that has all its data, which may be none. */
cushare_status tool_file_finish(tool_file *file);
/* Closes it, if it is open, and removes an output that it created and never wrote. */
void tool_file_close(tool_file *file);

#endif
