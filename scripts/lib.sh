# shellcheck shell=bash
# What every script shares. Sourcing it turns on strict mode and moves to the repository's root.
set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
DEPS=${CUSHARE_DEPS_DIR:-$ROOT/.deps}
BUILD_ROOT=${CUSHARE_BUILD_DIR:-$ROOT/build}
JOBS=${CUSHARE_JOBS:-$(nproc)}
export ROOT DEPS BUILD_ROOT JOBS
cd "$ROOT"

say() { printf '== %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

have() { command -v "$1" >/dev/null; }

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    ((status == 0)) || printf '%s\nfailed: %s\n' "$output" "$*" >&2
    return "$status"
}

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "run this as root, then try again: $*"
    fi
}

# one_at_a_time COMMAND...: for package managers, since .ci/run has two stages going at once.
one_at_a_time() {
    mkdir -p "$DEPS"
    (flock 9 && "$@" 9>&-) 9>"$DEPS/install.lock"
}

# need_packages PACKAGE...: installs the Debian packages that are missing.
# Other systems are only told the names, since theirs differ.
need_packages() {
    if ! have apt-get; then
        say "this needs your system's equivalents of these Debian packages: $*"
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    say "installing ${missing[*]}"
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
    one_at_a_time quietly as_root "${apt[@]}" update || say "going on with the package lists at hand"
    one_at_a_time quietly as_root "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}

# need_python_tools NAME REQUIREMENT...: puts a virtual environment, $DEPS/NAME, first on PATH.
need_python_tools() {
    local venv=$DEPS/$1
    shift
    if [[ $(cat "$venv/requirements" 2>/dev/null) != "$*" ]]; then
        need_packages python3 python3-venv
        say "installing $* into $venv"
        quietly python3 -m venv "$venv"
        quietly "$venv/bin/pip" install "$@"
        echo "$*" >"$venv/requirements"
    fi
    PATH=$venv/bin:$PATH
}

# need_conda NAME MICROMAMBA_ARGUMENT...: makes the environment $DEPS/NAME from conda-forge.
need_conda() {
    local prefix=$DEPS/$1
    shift
    if [[ $(cat "$prefix/requirements" 2>/dev/null) != "$*" ]]; then
        say "installing $* into $prefix"
        rm -rf "$prefix"
        one_at_a_time quietly micromamba create --yes --prefix "$prefix" --channel conda-forge "$@"
        echo "$*" >"$prefix/requirements"
    fi
}

# has_package NAME: whether apt knows a package to install, as Debian 13 does not know Clang 14.
has_package() {
    have apt-get || return 1
    [[ -n $(apt-cache madison "$1" 2>/dev/null) ]] ||
        { quietly as_root apt-get update && [[ -n $(apt-cache madison "$1") ]]; }
}

cmake_is_recent() {
    have cmake && printf '3.25\n%s\n' "$(cmake --version | awk '{print $3; exit}')" | sort -CV
}

# need_compilers: C and C++ compilers, Ninja, and CMake 3.25, which Ubuntu 22.04 lacks.
need_compilers() {
    local packages=()
    { have cc && have c++; } || packages+=(build-essential)
    have ninja || packages+=(ninja-build)
    have cmake || packages+=(cmake)
    have pkg-config || packages+=(pkg-config)
    ((${#packages[@]} == 0)) || need_packages "${packages[@]}"
    cmake_is_recent || need_python_tools cmake 'cmake>=3.25,<4'
}

# need_build_tools: all that a native build needs.
need_build_tools() {
    need_compilers
    pkg-config --exists libuv libcjson || need_packages libuv1-dev libcjson-dev
}

# need_integration_headers: what the optional parts are built against.
need_integration_headers() {
    need_packages libgstreamer1.0-dev libgstreamer-plugins-base1.0-dev libucx-dev libssl-dev \
        libvulkan-dev libgl-dev libegl-dev libglfw3-dev
}

# For builds that have no use for them.
# shellcheck disable=SC2034
NO_INTEGRATIONS=(-DCUSHARE_BUILD_{GSTREAMER,BRIDGE,VULKAN,OPENGL}"=OFF")

# configure_cuda_gstreamer DIR: with a GStreamer that has CUDA memory, which Debian 12's lacks.
configure_cuda_gstreamer() {
    local prefix=$DEPS/gstreamer-cuda
    need_conda gstreamer-cuda 'gst-plugins-bad=1.28' 'cuda-cudart-dev_linux-64=12.*' pkg-config zlib expat
    PKG_CONFIG_PATH=$prefix/lib/pkgconfig configure "$1" "${NO_INTEGRATIONS[@]}" \
        -DCUSHARE_BUILD_GSTREAMER=ON -DCMAKE_BUILD_TYPE=Debug \
        "-DCUSHARE_CUDA_INCLUDE=$prefix/targets/x86_64-linux/include"
}

# configure DIR [CMAKE_OPTION...]
configure() {
    local dir=$1
    shift
    quietly cmake -S "$ROOT" -B "$dir" -G Ninja "$@"
}

# build DIR [TARGET...]
build() {
    local dir=$1
    shift
    say "building in $dir"
    if [[ -t 1 ]]; then
        ninja -C "$dir" -j "$JOBS" "$@"
    else
        quietly ninja -C "$dir" -j "$JOBS" "$@"
    fi
}

# run_tests DIR [CTEST_OPTION...]: tests mostly wait, so more run at once than there are cores.
run_tests() {
    local dir=$1
    shift
    ctest --test-dir "$dir" --output-on-failure --no-tests=error --timeout 300 \
        -j "$((JOBS < 8 ? JOBS * 2 : 16))" "$@"
}

# run_parts NAME...: runs the functions part_NAME, goes on after a failure, and fails at the end.
run_parts() {
    local part start failed=()
    for part; do
        declare -F "part_$part" >/dev/null || die "there is no part '$part'; see scripts/test --help"
    done
    for part; do
        say "$part"
        start=$SECONDS
        # A function that is called in a condition would run on past its own errors.
        set +e
        (
            set -e
            "part_$part"
        )
        # shellcheck disable=SC2181
        (($? == 0)) || failed+=("$part")
        set -e
        say "$part took $((SECONDS - start)) s"
    done
    ((${#failed[@]} == 0)) || die "these parts failed: ${failed[*]}"
}
