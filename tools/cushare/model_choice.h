/* Chooses a model's files from the path that the user gave, as Transformers or Diffusers would. */
#ifndef TOOL_MODEL_CHOICE_H
#define TOOL_MODEL_CHOICE_H

#include "model_file.h"
#include "shared/json.h"

typedef struct model_choice {
    path_text path;  /* one file, an index, or the first of `shards` */
    cJSON *shards;   /* for shards that have no index: all their names; else NULL */
    path_text other; /* the name of a second form of the same model that was passed over, or "" */
} model_choice;

/* `variant` may be NULL. The caller deletes `shards`, also after a failure. */
cushare_status model_choose(const char *path, const char *variant, model_choice *choice);

#endif
