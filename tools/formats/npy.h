/* NumPy's .npy format, versions 1 to 3, for arrays of numbers. Nothing is trusted. */
#ifndef TOOL_NPY_H
#define TOOL_NPY_H

#include "formats/tensor_list.h"

/* NumPy itself reads no header of over 10,000 bytes unless it is told to. */
#define NPY_MOST_START_BYTES 65536
#define NPY_WRITTEN_START_BYTES 512

bool npy_recognises(const char *start, size_t bytes);
/* `start` is the file's first bytes, up to the most, with a NUL after them. */
cushare_status npy_parse(const char *start, size_t bytes, uint64_t file_bytes, tensor_list *list);
/* Gives all that comes before the data. */
cushare_status npy_begin(const cushare_tensor *tensor, bool is_fortran,
                         char start[NPY_WRITTEN_START_BYTES], size_t *bytes);

#endif
