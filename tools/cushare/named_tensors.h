/* The tensors of a buffer's description, under the names that a file gives them. */
#ifndef TOOL_NAMED_TENSORS_H
#define TOOL_NAMED_TENSORS_H

#include "formats/tensor_list.h"

/* Tensors keep their names, and those without are numbered. The keys of a nested Python value are
 * joined with dots. The metadata is kept if it is a JSON object of strings; *drops_metadata says
 * that it was something else. */
cushare_status named_tensors_list(const cushare_description *description, tensor_list *list,
                                  bool *drops_metadata);

#endif
