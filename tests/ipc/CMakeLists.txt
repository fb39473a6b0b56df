cushare_test_program(ipc_tests main.c memory.c events.c)
target_link_libraries(ipc_tests PRIVATE cuda_sim_headers)
cushare_test(ipc/header COMMAND ipc_tests)
cushare_test(ipc/gpu LABELS gpu COMMAND ipc_tests --gpu --setup vmm,ipc,mapped,no-stream-writes)

# tests/programs/test_preload.py runs these.
if(TARGET cushare_preload)
    foreach(name IN ITEMS unmodified unmodified-linked)
        add_executable(${name} unmodified_posix.c)
        target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
        add_dependencies(${name} cushare_preload cuda_sim)
        cushare_warnings(${name})
    endforeach()
    target_compile_definitions(unmodified-linked PRIVATE LINKED)
    target_link_options(unmodified-linked PRIVATE "-L$<TARGET_FILE_DIR:cuda_sim>")
    target_link_libraries(unmodified-linked PRIVATE :libcuda.so.1)
endif()

# tests/programs/test_preload_gpu.py runs these.
if(TARGET cushare_preload AND CUSHARE_HAVE_CUDA)
    # The example with its port undone, which also shows that the port is only a renaming.
    set(example "${PROJECT_SOURCE_DIR}/examples/ipc.cu")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${example}")
    file(READ "${example}" text)
    string(REPLACE "#include <cushare/ipc.h>" "" text "${text}")
    string(REPLACE "cushare_last_error()" "cudaGetErrorName(error)" text "${text}")
    foreach(names IN ITEMS malloc=Malloc free=Free get_mem_handle=IpcGetMemHandle
            open_mem_handle=IpcOpenMemHandle close_mem_handle=IpcCloseMemHandle
            get_event_handle=IpcGetEventHandle open_event_handle=IpcOpenEventHandle
            event_create_with_flags=EventCreateWithFlags event_record=EventRecord
            event_destroy=EventDestroy stream_wait_event=StreamWaitEvent
            mem_handle=IpcMemHandle_t event_handle=IpcEventHandle_t event=Event_t)
        string(REPLACE "=" ";" names "${names}")
        list(GET names 0 ours)
        list(GET names 1 theirs)
        string(REPLACE "cushare_ipc_${ours}" "cuda${theirs}" text "${text}")
    endforeach()
    file(CONFIGURE OUTPUT unported.cu CONTENT "${text}" @ONLY)
    foreach(name IN ITEMS unmodified-runtime unmodified-per-thread)
        add_executable(${name} "${CMAKE_CURRENT_BINARY_DIR}/unported.cu")
    endforeach()
    target_compile_options(unmodified-per-thread PRIVATE --default-stream=per-thread)
    add_executable(unmodified-kills kills_posix.cu)
endif()
