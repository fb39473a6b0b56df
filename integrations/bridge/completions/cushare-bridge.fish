# fish completion for cushare-bridge

complete -c cushare-bridge -n __fish_use_subcommand -f -a serve -d 'Offer channels and buffers'
complete -c cushare-bridge -n __fish_use_subcommand -f -a pull -d 'Make one appear on this machine'
complete -c cushare-bridge -n __fish_use_subcommand -f -a key -d 'Make a secret for both sides'

set -l after __fish_seen_subcommand_from
complete -c cushare-bridge -l key -r -d 'A secret that both sides have'
complete -c cushare-bridge -l trusted-network -d 'Use UCX, with no protection'
complete -c cushare-bridge -l device -x -a 'auto host 0 1' -d 'Where the data is kept'
complete -c cushare-bridge -l timeout -x -d 'The silence after which the link is lost'
complete -c cushare-bridge -n "$after serve" -l listen -x -d 'Where to listen'
complete -c cushare-bridge -n "$after pull" -l as -x -d 'The local name'
complete -c cushare-bridge -n "$after pull" -l latest -d 'Take only the newest frame'
complete -c cushare-bridge -n "$after pull" -l follow -d 'Reconnect'
complete -c cushare-bridge -n "$after pull" -l readers -x -d 'Local readers to wait for'
complete -c cushare-bridge -n "$after pull" -l max-bytes -x -d 'The largest frame or buffer'
complete -c cushare-bridge -s h -l help -d 'Print the options'
complete -c cushare-bridge -l version -d 'Print the version'
