# shellcheck shell=bash
# The Windows cross toolchain, for any stage to source. Each function does its work only once.
#
#   windows_toolchain   installs mingw-w64 and Wine, and builds libuv and cJSON into $WINDOWS_PREFIX
#   windows_wine        exports Wine's settings and starts its server, which exits when idle
#   debian_sources      unpacks Debian's libuv and cJSON sources, and their tarballs, in $DEBIAN_SOURCES
#   WINDOWS_CMAKE       an array of the arguments that make CMake cross-build

# shellcheck source=scripts/lib.sh
declare -F need_packages >/dev/null || source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

WINDOWS_DEPS=$DEPS/windows
WINDOWS_PREFIX=$WINDOWS_DEPS/prefix
DEBIAN_SOURCES=$WINDOWS_DEPS/sources
WINDOWS_CMAKE=(-G Ninja "-DCMAKE_TOOLCHAIN_FILE=$ROOT/cmake/mingw-w64.cmake"
    "-DCMAKE_PREFIX_PATH=$WINDOWS_PREFIX")

# windows_once NAME COMMAND...: runs the command unless it has succeeded before, and shows its
# output only if it fails.
windows_once() {
    local stamp=$WINDOWS_DEPS/$1.done log=$WINDOWS_DEPS/$1.log
    shift
    mkdir -p "$WINDOWS_DEPS"
    (
        flock 9
        [ -e "$stamp" ] && exit 0
        if ! "$@" >"$log" 2>&1 9>&-; then
            tail -n 40 "$log" >&2
            exit 1
        fi
        touch "$stamp"
    ) 9>"$stamp.lock"
}

# The source lists are private copies, so that the system's apt configuration stays as it is.
fetch_debian_sources() {
    local state=$WINDOWS_DEPS/apt
    local options=(-o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$state/parts"
        -o "Dir::State::Lists=$state/lists" -o Dir::Cache::pkgcache= -o Dir::Cache::srcpkgcache=)
    rm -rf "$state" "$DEBIAN_SOURCES"
    mkdir -p "$state/lists/partial" "$state/parts" "$DEBIAN_SOURCES"
    if [ -e /etc/apt/sources.list.d/debian.sources ]; then
        sed 's/^Types: deb$/Types: deb-src/' /etc/apt/sources.list.d/debian.sources \
            >"$state/parts/source.sources"
    else
        sed -n 's/^deb /deb-src /p' /etc/apt/sources.list >"$state/parts/source.list"
    fi
    apt-get "${options[@]}" update &&
        (cd "$DEBIAN_SOURCES" && apt-get "${options[@]}" source libuv1 cjson)
}

debian_sources() {
    need_packages dpkg-dev
    windows_once sources fetch_debian_sources
}

build_windows_library() {
    local name=$1 build=$WINDOWS_DEPS/build-$1
    shift
    cmake -S "$DEBIAN_SOURCES/$name"-*/ -B "$build" "${WINDOWS_CMAKE[@]}" \
        -DCMAKE_BUILD_TYPE=Release "-DCMAKE_INSTALL_PREFIX=$WINDOWS_PREFIX" "$@" &&
        cmake --build "$build" --parallel "$JOBS" --target install &&
        rm -rf "$build"
}

install_windows_licences() {
    install -D -m 644 "$DEBIAN_SOURCES"/libuv1-*/LICENSE "$WINDOWS_PREFIX/share/doc/libuv/LICENSE" &&
        install -D -m 644 "$DEBIAN_SOURCES"/cjson-*/LICENSE "$WINDOWS_PREFIX/share/doc/cjson/LICENSE"
}

windows_toolchain() {
    need_compilers
    # Without the preloader, one start in thousands fails: the heap lands where Wine needs to map.
    need_packages gcc-mingw-w64-x86-64-win32 g++-mingw-w64-x86-64-win32 wine wine64 wine64-preloader
    debian_sources
    windows_once libuv build_windows_library libuv1 -DBUILD_TESTING=OFF -DLIBUV_BUILD_TESTS=OFF
    # Hidden symbols keep cJSON's functions out of the exports of the DLL that it is linked into.
    windows_once cjson build_windows_library cjson -DENABLE_CJSON_TEST=OFF \
        -DBUILD_SHARED_LIBS=OFF -DENABLE_CUSTOM_COMPILER_FLAGS=OFF -DENABLE_PUBLIC_SYMBOLS=OFF \
        -DENABLE_HIDDEN_SYMBOLS=ON
    windows_once licences install_windows_licences
}

create_wine_prefix() {
    wine wineboot --init </dev/null && wine winecfg -v win10 </dev/null && wineserver --wait
}

windows_wine() {
    # With Wine's debugger enabled, a program that crashes sometimes exits with 0.
    export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe,winedbg.exe='
    export WINEPREFIX=$WINDOWS_DEPS/wine WINEDEBUG=-all LC_ALL=C.UTF-8
    windows_once wine create_wine_prefix
    # A server that stays up saves over a second for each test. It may be up already.
    wineserver -p120 >/dev/null 2>&1 </dev/null || true
    wine wineboot >/dev/null 2>&1 </dev/null
}
