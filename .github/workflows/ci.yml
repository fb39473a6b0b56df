name: CI

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: scripts/test ${{ matrix.stage }}
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      # The tests kill processes, whose orphans somebody must reap, and the sanitizers trace them.
      options: --init --cap-add SYS_PTRACE --security-opt seccomp=unconfined
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        stage: [native, lint, sanitize, windows, python, faults]
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git python3
      - uses: actions/checkout@v6
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: scripts/test ${{ matrix.stage }}

  msvc:
    name: MSVC, ${{ matrix.preset }}
    runs-on: windows-2022
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        preset: [windows, windows-static]
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - run: echo "VCPKG_ROOT=$VCPKG_INSTALLATION_ROOT" >> "$GITHUB_ENV"
      - run: cmake --preset ${{ matrix.preset }}
      - run: cmake --build --preset ${{ matrix.preset }} --parallel
      - run: ctest --preset ${{ matrix.preset }}
      - if: matrix.preset == 'windows'
        run: cpack --config build/windows/CPackConfig.cmake -C RelWithDebInfo -B dist
      - if: matrix.preset == 'windows'
        uses: actions/upload-artifact@v7
        with: {name: windows-zip, path: dist/*.zip}

  msvc-wheel:
    name: MSVC, the wheel for Python ${{ matrix.python }}
    runs-on: windows-2022
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ['3.10', '3.11']
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: >-
          python -m pip wheel --no-deps -w dist . -C build-dir=build/python
          -C cmake.define.CUSHARE_BUILD_TESTS=ON
          -C "cmake.define.CMAKE_TOOLCHAIN_FILE=$VCPKG_INSTALLATION_ROOT/scripts/buildsystems/vcpkg.cmake"
          -C cmake.define.VCPKG_TARGET_TRIPLET=x64-windows-static-md
      - run: cmake --build build/python --config Release --target cuda_sim python_c_writer
      - run: python -m pip install dist/*.whl pytest numpy ml_dtypes
      - run: python python/tests/use_wheel.py
      - run: CUSHARE_TEST_BUILD=build/python python -m pytest python/tests
      - uses: actions/upload-artifact@v7
        with:
          name: python-windows-${{ matrix.python }}
          path: dist/*.whl

  linux-packages:
    name: The manylinux wheels, the sdist and the Linux archives, ${{ matrix.machine }}
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - {machine: x86_64, runner: ubuntu-24.04}
          - {machine: aarch64, runner: ubuntu-24.04-arm}
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl file git python3
      - uses: actions/checkout@v6
      - uses: mamba-org/setup-micromamba@v3
        with: {init-shell: none}
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: scripts/test wheels dist
      # One sdist serves every machine.
      - if: matrix.machine != 'x86_64'
        run: rm dist/cushare-*.tar.gz
      - run: scripts/test packages tar
      - run: cpack --config build/packages-linux/CPackConfig.cmake -B archives
      - uses: actions/upload-artifact@v7
        with:
          name: python-linux-${{ matrix.machine }}
          path: dist/cushare*
      - uses: actions/upload-artifact@v7
        with:
          name: linux-${{ matrix.machine }}
          path: archives/cushare*

  release:
    name: Attach the wheels, archives and recipes to a tagged release
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [linux, msvc, msvc-wheel, linux-packages]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      GH_REPO: ${{ github.repository }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with: {path: dist, merge-multiple: true}
      # This also refuses a tag that differs from the header's version.
      - run: scripts/registries.py "$GITHUB_REPOSITORY" "$GITHUB_REF_NAME" --out registries
      - run: tar -czf dist/cushare-registries.tar.gz registries
      - run: gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --generate-notes
      - run: gh release upload "$GITHUB_REF_NAME" dist/* --clobber

  pypi:
    name: Publish the wheels and the sdist
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: release
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with: {pattern: python-*, path: dist, merge-multiple: true}
      - uses: pypa/gh-action-pypi-publish@release/v1
