# Runs vcpkg's own port of libuv or cjson on Debian's source tarball, so that tests download nothing.
function(vcpkg_from_github)
    cmake_parse_arguments(PARSE_ARGV 0 arg "" "OUT_SOURCE_PATH;REPO;REF;SHA512;HEAD_REF" "PATCHES")
    list(TRANSFORM arg_PATCHES PREPEND "${VCPKG_ROOT_DIR}/ports/${PORT}/")
    file(GLOB tarball "$ENV{DEBIAN_SOURCES}/${PORT}*.orig.tar.gz")
    vcpkg_extract_source_archive(source ARCHIVE "${tarball}" PATCHES ${arg_PATCHES})
    set(${arg_OUT_SOURCE_PATH} "${source}" PARENT_SCOPE)
endfunction()
include("${VCPKG_ROOT_DIR}/ports/${PORT}/portfile.cmake")
