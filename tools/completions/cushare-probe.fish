# fish completion for cushare-probe

complete -c cushare-probe -f
complete -c cushare-probe -l json -d 'Print the report as JSON'
complete -c cushare-probe -l require -x -a 'gpu zero-copy device vmm ipc mapped staged host' -d 'Exit 1 unless this is met'
complete -c cushare-probe -l connect -x -d 'Try a live writer'
complete -c cushare-probe -l bench -d 'Measure latency and bandwidth too'
complete -c cushare-probe -l explain -x -a '3 46 71 201 400 801 803' -d 'Explain a CUDA error'
complete -c cushare-probe -l device -x -a 'auto host 0 1' -d 'Where --connect and --bench run'
complete -c cushare-probe -l timeout -x -d 'The limit on one step'
complete -c cushare-probe -s h -l help -d 'Print the options'
complete -c cushare-probe -l version -d 'Print the version'
