/* The safetensors format: a length, a JSON header, and the tensors' bytes. Nothing is trusted. */
#ifndef TOOL_SAFETENSORS_H
#define TOOL_SAFETENSORS_H

#include "formats/tensor_list.h"

#define SAFETENSORS_LENGTH_BYTES 8
#define SAFETENSORS_MOST_HEADER_BYTES UINT64_C(100000000)

/* Reads the length from a file's first bytes, which are zeros past its end. */
cushare_status safetensors_header_bytes(const unsigned char start[SAFETENSORS_LENGTH_BYTES],
                                        uint64_t file_bytes, uint64_t *header_bytes);
/* Adds the file's tensors and metadata. `header` has a NUL after its bytes, as does `index` below.
 */
cushare_status safetensors_parse(const char *header, size_t header_bytes, uint64_t file_bytes,
                                 uint32_t file, tensor_list *list);
/* Whether a relative path leads only downwards, by the rules of either system. */
bool safetensors_stays_inside(const char *path);
/* Gives an object from each tensor's name to a path inside the index's folder. */
cushare_status safetensors_parse_index(const char *index, size_t bytes, cJSON **weight_map);

/* NULL if the format lacks the type. */
const char *safetensors_type_name(cushare_dtype dtype);
/* Orders the tensors as they are to be written, and gives all that comes before them, for free().
 */
cushare_status safetensors_begin(tensor_list *list, char **start, size_t *bytes);

#endif
