/* The tensors of one or more files: what the parsers give, and `cushare load` takes. */
#ifndef TOOL_TENSOR_LIST_H
#define TOOL_TENSOR_LIST_H

#include "shared/json.h"

typedef struct listed_tensor {
    char *name;
    cushare_tensor tensor; /* its offset is in its file */
    uint64_t bytes;
    uint32_t swap_bytes; /* if it is big-endian, the length of each number; else 0 */
    uint32_t file;
    uint64_t place;  /* its offset in the buffer that it is loaded into */
    bool supersedes; /* whether an earlier file had a tensor of this name */
} listed_tensor;

typedef struct tensor_list {
    listed_tensor *items;
    size_t count;
    size_t room;
    cJSON *metadata; /* an object of strings, or NULL */
} tensor_list;

static inline uint32_t dtype_bits(cushare_dtype dtype) {
    return (uint32_t)dtype.bits * dtype.lanes;
}

/* False if it is over CUSHARE_MAX_BYTES. */
bool tensor_count_bytes(const cushare_tensor *tensor, uint64_t *bytes);
/* For one whose strides are filled in. */
bool tensor_is_compact(const cushare_tensor *tensor, bool is_fortran);

/* Copies the name, and works out `bytes` from the shape. */
cushare_status tensor_list_add(tensor_list *list, const char *name, const listed_tensor *tensor);
/* Sorts by name, and refuses one that appears twice. */
cushare_status tensor_list_sort_names(tensor_list *list);
/* Sorts by name, and of those that several files have keeps only the last file's. */
void tensor_list_drop_superseded(tensor_list *list);
/* In a list that is sorted so. */
listed_tensor *tensor_list_find(const tensor_list *list, const char *name);
/* Sorts them as they lie in their files. */
void tensor_list_sort_offsets(tensor_list *list);
void tensor_list_free(tensor_list *list);

/* A file that is not what it should be. */
#define fail_format(...) tool_fail(CUSHARE_INVALID_ARGUMENT, __VA_ARGS__)

#endif
