/* Copies a model's tensors from their files into a buffer. */
#ifndef TOOL_UPLOAD_H
#define TOOL_UPLOAD_H

#include "model_files.h"
#include "shared/endpoint.h"

/* The tensors must be sorted by their places in `memory`. It is complete on return. */
cushare_status upload_model(const tool_endpoint *endpoint, const model_files *model, char *memory);

#endif
