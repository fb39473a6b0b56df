#ifndef REQUIRE_H
#define REQUIRE_H

#include <cushare/cushare.h>

#include <stdio.h>
#include <stdlib.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: false: %s\nlast error: %s\n", __FILE__, __LINE__, #condition,  \
                    cushare_last_error());                                                         \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)

#endif
