/* What a file's name says about it, by the conventions of Transformers and Diffusers. */
#ifndef TOOL_WEIGHTS_NAME_H
#define TOOL_WEIGHTS_NAME_H

#include "shared/support.h"

typedef enum weights_kind {
    WEIGHTS_NONE,
    WEIGHTS_WHOLE, /* model.fp16.safetensors */
    WEIGHTS_INDEX, /* model.safetensors.index.fp16.json */
    WEIGHTS_SHARD  /* model.fp16-00001-of-00002.safetensors */
} weights_kind;

enum { WEIGHTS_NAME_BYTES = 1024 };

typedef struct weights_name {
    weights_kind kind;
    char family[WEIGHTS_NAME_BYTES]; /* "model.fp16" in each example above */
    unsigned long number;            /* of a shard */
    unsigned long total;
} weights_name;

/* A hidden file, such as the "._" one that macOS puts beside each, is WEIGHTS_NONE. */
weights_name weights_name_parse(const char *name);
bool weights_name_ends_with(const char *name, const char *suffix);

#endif
