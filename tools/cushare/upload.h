/* Copies a model's tensors from their files into a buffer. */
#ifndef TOOL_UPLOAD_H
#define TOOL_UPLOAD_H

#include "model_files.h"
#include "shared/endpoint.h"

/* `places` has each tensor's offset in `memory`. It is complete on return. */
cushare_status upload_model(const tool_endpoint *endpoint, const model_files *model,
                            const cushare_tensor *places, char *memory);

#endif
