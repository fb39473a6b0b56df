# The real ring and the real claims, with the model's atomics ahead of the library's on the
# include path.
add_executable(model actors.c buffer_actors.c buffer_scenarios.c main.c program.c queue_actors.c
    ring_scenarios.c search.c table.c
    "${PROJECT_SOURCE_DIR}/src/common/buffer/claims.c"
    "${PROJECT_SOURCE_DIR}/src/common/ring/ring.c"
    "${PROJECT_SOURCE_DIR}/src/common/ring/state.c")
target_include_directories(model PRIVATE
    substitute . "${PROJECT_SOURCE_DIR}/include" "${PROJECT_SOURCE_DIR}/src/common")
cushare_warnings(model)
cushare_test(model COMMAND model LABELS slow)
