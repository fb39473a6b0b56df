# The rest of this folder is read by scripts/test compat.
if(NOT WIN32)
    add_library(compat_alternate SHARED EXCLUDE_FROM_ALL alternate_posix.c)
    target_link_libraries(compat_alternate PRIVATE ${CMAKE_DL_LIBS})
    cushare_warnings(compat_alternate)
endif()
