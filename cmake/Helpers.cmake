# The helper folder of `cushare run`: the preloaded library and its hooks, site/ for Python and
# simulator/. tools/cushare/run.c lists the places where the command looks for it.
configure_file(tools/site/sitecustomize.py "${CUSHARE_HELPER_DIR}/site/sitecustomize.py" COPYONLY)
add_dependencies(cushare_cli cuda_sim)
if(TARGET cushare_preload)
    add_dependencies(cushare_cli cushare_preload)
    target_compile_definitions(cushare_tool_shared PRIVATE TOOL_HAS_PRELOAD)
    set_target_properties(cushare_preload cushare_hooks PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY "$<1:${CUSHARE_HELPER_DIR}>")
endif()

cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY "${CMAKE_INSTALL_FULL_BINDIR}"
    OUTPUT_VARIABLE libdir_from_bindir)
set_source_files_properties(tools/cushare/run.c TARGET_DIRECTORY cushare_cli PROPERTIES
    COMPILE_DEFINITIONS "LIBDIR_FROM_BINDIR=\"${libdir_from_bindir}\"")

function(cushare_install_helpers folder component)
    install(FILES tools/site/sitecustomize.py DESTINATION "${folder}/site" COMPONENT ${component})
    install(TARGETS cuda_sim LIBRARY DESTINATION "${folder}/simulator" COMPONENT ${component})
    if(TARGET cushare_preload)
        install(TARGETS cushare_preload cushare_hooks
            LIBRARY DESTINATION "${folder}" COMPONENT ${component})
    endif()
endfunction()

if(CUSHARE_INSTALL)
    cushare_install_helpers("${CMAKE_INSTALL_LIBDIR}/cushare" Unspecified)
endif()
if(SKBUILD)
    cushare_install_helpers(cushare/lib/cushare python)
    # The wheel's bin folder has libuv and cJSON, where they are shared libraries.
    if(TARGET cushare_preload)
        set_target_properties(cushare_hooks PROPERTIES INSTALL_RPATH "$ORIGIN/../../bin")
    endif()
endif()
