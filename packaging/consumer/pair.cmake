# Runs PROGRAM as a writer and as a reader. The commands of a pipeline run at the same time.
string(RANDOM LENGTH 16 name)
execute_process(COMMAND ${PROGRAM} write ${name} COMMAND ${PROGRAM} read ${name}
    TIMEOUT 120 COMMAND_ERROR_IS_FATAL ANY)
