# Fails if a tool uses more of the library than its public header and tools/shared/support.h allow.
# Run with -DTOOLS=<the tools folder> -P.

set(helpers "format|format_list|append|text_[a-z0-9_]+|name_check|min|max|round_up|multiply"
    "range_fits|deadline|unix_ms|load32|store32|replace32|pause|tool_find"
    "os_(environment|program_[a-z]+|process|process_[a-z]+|thread_[a-z]+|path_[a-z]+)")
set(loader "cu|cu_[a-z0-9_]+|driver_(load|has_engine_copies)|os_(driver_open|function|library_[a-z]+)")

file(GLOB_RECURSE sources RELATIVE "${TOOLS}" "${TOOLS}/*.c" "${TOOLS}/*.h")
foreach(source IN LISTS sources)
    set(names ${helpers})
    set(headers "(arguments|shared|bench|cushare|formats)/.*|[a-z0-9_]+\\.h")
    if(source MATCHES "^probe/")
        list(APPEND names ${loader})
        string(APPEND headers "|cuda/driver.h")
    elseif(source MATCHES "^bench/")
        # The raw baselines are driver and OS calls written by hand.
        list(APPEND names ${loader} "handle|os_[a-z_]+")
        string(APPEND headers "|cuda/driver.h")
    elseif(source MATCHES "^cushare/")
        string(APPEND headers "|../../simulator/profiles.h")
    elseif(source MATCHES "^shared/support.h")
        string(APPEND headers "|base/(name|numbers|report|text|tool_path).h")
    endif()
    list(JOIN names "|" names)

    file(READ "${TOOLS}/${source}" text)
    string(REGEX MATCHALL "[a-z_]*cs_[a-z0-9_]+|#include \"[^\"]+" uses "${text}")
    foreach(use IN LISTS uses)
        if(use MATCHES "^(cs_|#)" AND NOT use MATCHES "^cs_(${names})$"
                AND NOT use MATCHES "^#include \"(${headers})$")
            message(SEND_ERROR "tools/${source} uses the library's private ${use}")
        endif()
    endforeach()
endforeach()
