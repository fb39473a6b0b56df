# Sets CUSHARE_VERSION from the public header, the one place where it is written.
block(PROPAGATE CUSHARE_VERSION)
    file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/../include/cushare/cushare.h" lines
        REGEX "^#define CUSHARE_VERSION_(MAJOR|MINOR|PATCH) ")
    list(TRANSFORM lines REPLACE ".* " "")
    list(JOIN lines "." CUSHARE_VERSION)
endblock()
