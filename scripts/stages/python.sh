# shellcheck shell=bash
# What the stages python, torch and compat share.

TORCH_RELEASES=(2.5.1 2.14.1)

need_wheel_tools() {
    need_build_tools
    need_packages python3-dev
    need_python_tools python 'scikit-build-core>=0.10' pytest==8.4.2 numpy==2.2.6 ml_dtypes==0.5.3 \
        ruff==0.17.8 mypy==2.5.0
}

# need_torch RELEASE: makes the environment $DEPS/torch-RELEASE.
need_torch() {
    local extras=()
    [[ $1 != "${TORCH_RELEASES[-1]}" ]] || extras=('transformers=5.*')
    need_conda "torch-$1" 'python>=3.11' "pytorch-cpu=$1" numpy pytest "${extras[@]}"
}

# install_wheel SCRATCH: builds the wheel in $BUILD_ROOT/python, and installs it in SCRATCH/site.
install_wheel() {
    say "building the wheel in $BUILD_ROOT/python"
    CMAKE_BUILD_PARALLEL_LEVEL=$JOBS quietly pip wheel --no-build-isolation --no-deps -w "$1" . \
        --config-settings build-dir="$BUILD_ROOT/python" \
        --config-settings cmake.define.CUSHARE_BUILD_TESTS=ON \
        --config-settings cmake.define.CUSHARE_USE_CUDA_TOOLKIT=OFF
    quietly pip install --no-index --target "$1/site" "$1"/cushare-*.whl
}
