# Builds cushare, tests it on this machine's GPU, and writes cushare-report.txt:
#
#     cmake -P scripts/windows-report.cmake
#
# Before -P, -DBUILD=FOLDER uses a finished build, -DREPORT=FILE names the report, and
# -DEMULATOR=wine runs a cross-build. It exits with 1 if a step failed or there is no GPU.
cmake_minimum_required(VERSION 3.25)

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
if(NOT REPORT)
    set(REPORT cushare-report.txt)
endif()
cmake_path(ABSOLUTE_PATH REPORT)

# Keeps the user's name out of the report.
function(append text)
    foreach(variable USERPROFILE HOME)
        cmake_path(CONVERT "$ENV{${variable}}" TO_CMAKE_PATH_LIST home)
        string(REPLACE "/" "\\" native "${home}")
        string(REPLACE "/" "\\\\" escaped "${home}")
        foreach(spelling IN ITEMS "${home}" "${native}" "${escaped}")
            if(spelling MATCHES "...")
                string(REPLACE "${spelling}" "~" text "${text}")
            endif()
        endforeach()
    endforeach()
    file(APPEND "${REPORT}" "${text}")
endfunction()

# step(TITLE COMMAND...): records the command's output, and sets `code` to its exit code.
function(step title)
    message(STATUS "${title}")
    execute_process(COMMAND ${ARGN} WORKING_DIRECTORY "${root}" TIMEOUT 3600 ENCODING UTF-8
        RESULT_VARIABLE code OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(code STREQUAL "0")
        set(outcome passed)
    elseif(code STREQUAL "77")
        set(outcome skipped)
    else()
        set(outcome "FAILED (${code})")
        string(REGEX REPLACE "\nok  [^\n]*" "" cause "\n${output}")
        message("${title}: ${outcome}${cause}")
    endif()
    append("\n== ${title}: ${outcome}\n${output}")
    set(summary "${summary}${title}: ${outcome}\n" PARENT_SCOPE)
    set(code "${code}" PARENT_SCOPE)
endfunction()

function(finish)
    append("\n== Summary\n${summary}")
    message("\n${summary}\nPlease attach ${REPORT} to an issue, whatever it says.")
    if(summary MATCHES "FAILED|skipped")
        message(FATAL_ERROR "Not every step passed; the report says why.")
    endif()
endfunction()

string(TIMESTAMP now UTC)
file(WRITE "${REPORT}" "cushare report, ${now}, CMake ${CMAKE_VERSION}\n")

if(BUILD)
    cmake_path(ABSOLUTE_PATH BUILD)
else()
    if(NOT EXISTS "$ENV{VCPKG_ROOT}/scripts/buildsystems/vcpkg.cmake")
        message(FATAL_ERROR "Set VCPKG_ROOT to a clone of vcpkg; see docs/windows.md.")
    endif()
    set(BUILD "${root}/build/windows")
    step(Configure "${CMAKE_COMMAND}" --preset windows)
    if(code STREQUAL "0")
        step(Build "${CMAKE_COMMAND}" --build --preset windows --parallel
            --target conformance platform_tests win32_tests)
    endif()
    if(NOT code STREQUAL "0")
        finish()
    endif()
endif()

# The report is about the real driver, with every transport allowed.
foreach(variable CUSHARE_DRIVER CUSHARE_SIM CUSHARE_TRANSPORT)
    unset(ENV{${variable}})
endforeach()

set(bin "${BUILD}/bin")
step("Probe" ${EMULATOR} "${bin}/cushare-probe.exe")
step("Probe, as JSON" ${EMULATOR} "${bin}/cushare-probe.exe" --json)
step("Platform tests" ${EMULATOR} "${bin}/platform_tests.exe" --setup host)
step("Windows tests" ${EMULATOR} "${bin}/win32_tests.exe" --setup host)

# One step a transport, since a driver that lacks one may still have the others.
set(cases context/ argument/ selection/ channel/ waiting/ ordering/ peer/ buffer/ export/ ticket/
    keeper/ os/ flat/)
foreach(setup vmm ipc mapped staged host-to-device,device-to-host)
    step("Conformance on the GPU, ${setup}"
        ${EMULATOR} "${bin}/conformance.exe" --gpu --setup ${setup} ${cases})
endforeach()
finish()
