# An overlay port: it builds the checkout that it lies in.
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

vcpkg_check_features(OUT_FEATURE_OPTIONS tool_options FEATURES tools CUSHARE_BUILD_TOOLS)
vcpkg_check_features(OUT_FEATURE_OPTIONS graphics_options
    FEATURES opengl CUSHARE_BUILD_OPENGL vulkan CUSHARE_BUILD_VULKAN)
vcpkg_cmake_configure(
    SOURCE_PATH "${SOURCE_PATH}"
    OPTIONS
        -DCUSHARE_BUILD_EXAMPLES=OFF
        -DCUSHARE_BUILD_TESTS=OFF
        -DCUSHARE_INSTALL_STANDALONE=OFF
        "-DCUSHARE_INSTALL_BINDIR=${CURRENT_INSTALLED_DIR}/tools/${PORT}"
        ${graphics_options}
    OPTIONS_RELEASE ${tool_options}
    OPTIONS_DEBUG -DCUSHARE_BUILD_TOOLS=OFF)
vcpkg_cmake_install()
vcpkg_cmake_config_fixup(CONFIG_PATH lib/cmake/cushare)
vcpkg_fixup_pkgconfig()
vcpkg_copy_pdbs()
if("tools" IN_LIST FEATURES)
    set(tools cushare cushare-bench cushare-probe)
    foreach(tool cushare-probe-opengl cushare-probe-vulkan)
        if(EXISTS "${CURRENT_PACKAGES_DIR}/bin/${tool}${VCPKG_TARGET_EXECUTABLE_SUFFIX}")
            list(APPEND tools ${tool})
        endif()
    endforeach()
    vcpkg_copy_tools(TOOL_NAMES ${tools} AUTO_CLEAN)
    # The helpers of `cushare run` go with it, since vcpkg allows no DLL in lib.
    file(MAKE_DIRECTORY "${CURRENT_PACKAGES_DIR}/tools/${PORT}/lib")
    file(RENAME "${CURRENT_PACKAGES_DIR}/lib/cushare" "${CURRENT_PACKAGES_DIR}/tools/${PORT}/lib/cushare")
endif()

file(REMOVE_RECURSE
    "${CURRENT_PACKAGES_DIR}/debug/include"
    "${CURRENT_PACKAGES_DIR}/debug/share"
    "${CURRENT_PACKAGES_DIR}/share/doc")
file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")
