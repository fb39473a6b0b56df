/* The CUDA errors that people meet when they share GPU memory. */
#ifndef PROBE_CODES_H
#define PROBE_CODES_H

#include <stdbool.h>

typedef struct probe_code {
    int code;
    const char *driver_name;  /* after CUDA_ERROR_ */
    const char *runtime_name; /* after cudaError */
    const char *message;      /* the telling part of what the runtime, and so PyTorch, prints */
    const char *meaning;
    const char *remedy;         /* read it through probe_code_remedy() */
    bool is_curable;            /* a program can avoid it by sharing through cushare */
    const char *windows_remedy; /* NULL if it is the same */
} probe_code;

/* Each gives NULL if there is no such entry. */
const probe_code *probe_code_find(int code);
/* The first "error N" in one of the library's messages. */
const probe_code *probe_code_in(const char *message);

/* Whichever of the two is for this system. */
const char *probe_for_system(const char *remedy, const char *windows_remedy);
const char *probe_code_remedy(const probe_code *code);

/* `--explain`: prints the entry for a number, name or message, and returns the exit code. It calls
 * `find_cure` only for an error that has one. */
int probe_explain(const char *text, bool json, const char *(*find_cure)(void));

#endif
