# bash completion for cushare-bridge

_cushare_bridge() {
    local word=${COMP_WORDS[COMP_CWORD]} choices="--key --device --timeout --trusted-network --help --version"
    if ((COMP_CWORD == 1)); then
        choices="serve pull key --help --version"
    elif [[ ${COMP_WORDS[COMP_CWORD - 1]} == --device ]]; then
        choices="auto host 0 1"
    elif [[ $word != -* || ${COMP_WORDS[1]} == key ]]; then
        choices=
    elif [[ ${COMP_WORDS[1]} == serve ]]; then
        choices+=" --listen"
    else
        choices+=" --as --latest --follow --readers --max-bytes"
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _cushare_bridge cushare-bridge
