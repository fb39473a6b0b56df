# BEGIN checkout: scripts/registries.py puts a release's download in place of this part.
get_filename_component(SOURCE_PATH "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
set(tools_fallback "${CURRENT_INSTALLED_DIR}/tools/${PORT}")
# END checkout

vcpkg_check_features(OUT_FEATURE_OPTIONS FEATURE_OPTIONS
    FEATURES
        opengl CUSHARE_BUILD_OPENGL
        vulkan CUSHARE_BUILD_VULKAN
)
vcpkg_cmake_configure(
    SOURCE_PATH "${SOURCE_PATH}"
    OPTIONS
        -DCUSHARE_BUILD_BRIDGE=OFF
        -DCUSHARE_BUILD_EXAMPLES=OFF
        -DCUSHARE_BUILD_GSTREAMER=OFF
        -DCUSHARE_BUILD_TESTS=OFF
        "-DCUSHARE_INSTALL_BINDIR=${tools_fallback}"
        -DCUSHARE_INSTALL_STANDALONE=OFF
        ${FEATURE_OPTIONS}
    OPTIONS_DEBUG
        -DCUSHARE_BUILD_TOOLS=OFF
)
vcpkg_cmake_install()
vcpkg_cmake_config_fixup(CONFIG_PATH lib/cmake/cushare)
vcpkg_fixup_pkgconfig()
vcpkg_copy_pdbs()

# The library itself runs these two, so they are part of every installation.
set(tools cushare cushare-probe)
foreach(tool IN ITEMS cushare-bench cushare-probe-opengl cushare-probe-vulkan)
    set(program "${CURRENT_PACKAGES_DIR}/bin/${tool}${VCPKG_TARGET_EXECUTABLE_SUFFIX}")
    if("tools" IN_LIST FEATURES AND EXISTS "${program}")
        list(APPEND tools ${tool})
    else()
        vcpkg_clean_executables_in_bin(FILE_NAMES ${tool})
    endif()
endforeach()
if(VCPKG_TARGET_IS_MINGW AND VCPKG_LIBRARY_LINKAGE STREQUAL "static")
    # vcpkg_copy_tools() would need PowerShell, to look for DLLs that this triplet does not have.
    foreach(tool IN LISTS tools)
        file(COPY "${CURRENT_PACKAGES_DIR}/bin/${tool}.exe" DESTINATION "${CURRENT_PACKAGES_DIR}/tools/${PORT}")
    endforeach()
    vcpkg_clean_executables_in_bin(FILE_NAMES ${tools})
else()
    vcpkg_copy_tools(TOOL_NAMES ${tools} AUTO_CLEAN)
endif()
if("tools" IN_LIST FEATURES)
    # The helpers of `cushare run` go with it, since vcpkg allows no DLL in lib.
    file(COPY "${CURRENT_PACKAGES_DIR}/lib/cushare" DESTINATION "${CURRENT_PACKAGES_DIR}/tools/${PORT}/lib")
endif()

file(REMOVE_RECURSE
    "${CURRENT_PACKAGES_DIR}/debug/include"
    "${CURRENT_PACKAGES_DIR}/debug/share"
    "${CURRENT_PACKAGES_DIR}/lib/cushare"
    "${CURRENT_PACKAGES_DIR}/share/doc"
)
file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/usage" DESTINATION "${CURRENT_PACKAGES_DIR}/share/${PORT}")
vcpkg_install_copyright(FILE_LIST "${SOURCE_PATH}/LICENSE")
