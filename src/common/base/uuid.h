/* A GPU's identity, which is the same in every process, unlike its ordinal. */
#ifndef CS_UUID_H
#define CS_UUID_H

#include "base/compiler.h"

#define CS_UUID_TEXT_BYTES 48

/* All zeros stand for the host. */
typedef struct cs_uuid {
    unsigned char bytes[16];
} cs_uuid;

bool cs_uuid_equals(const cs_uuid *a, const cs_uuid *b);
bool cs_uuid_is_set(const cs_uuid *uuid);
/* As nvidia-smi prints it; empty if it is not set. */
void cs_uuid_print(const cs_uuid *uuid, char text[CS_UUID_TEXT_BYTES]);

#endif
