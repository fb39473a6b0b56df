/* Gives each of a model's tensors its `place` in a buffer, and sorts them by that. */
#ifndef TOOL_MODEL_LAYOUT_H
#define TOOL_MODEL_LAYOUT_H

#include "formats/tensor_list.h"

/* For a new buffer, whose size it gives. */
uint64_t model_lay_out(tensor_list *list);
/* For the next version of a buffer, every tensor of which the list, sorted by name, must fill. */
cushare_status model_fit(tensor_list *list, const cushare_description *description);

#endif
