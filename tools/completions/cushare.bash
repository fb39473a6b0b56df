# bash completion for cushare

_cushare() {
    local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD - 1]} choices
    # bash splits --option=value into three words.
    if [[ $word == = ]]; then
        word=
    elif [[ $before == = ]]; then
        before=${COMP_WORDS[COMP_CWORD - 2]}
    fi

    if ((COMP_CWORD == 1)); then
        choices="demo send recv put get load save rm ls top keeper bench --help --version"
    elif [[ $before == --device ]]; then
        choices="auto host 0 1"
    elif [[ $before == --format ]]; then
        choices="bytes frames"
    elif [[ $before == --video ]]; then
        choices=y4m
        [[ ${COMP_WORDS[1]} == send ]] || choices+=" raw"
    elif [[ $word == -* ]]; then
        case ${COMP_WORDS[1]} in
        demo) choices="--device --frames --frame-bytes --timeout --json" ;;
        send) choices="--device --timeout --frame-bytes --video --format --pace --slots --readers --json" ;;
        recv) choices="--device --timeout --video --format --frames --latest --follow --json" ;;
        load) choices="--device --stamp --keeper" ;;
        save) choices="--device --timeout" ;;
        put) choices="--device --ttl --keeper" ;;
        get) choices="--device --timeout" ;;
        rm) choices="--timeout" ;;
        ls) choices="--timeout --json" ;;
        top) choices="--interval --count --json" ;;
        keeper) choices="--name --directory --allow-users --detach" ;;
        bench) choices="--device --json --only --list --quick --timeout" ;;
        esac
        choices+=" --help --version"
    else
        COMPREPLY=()
        return
    fi
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$word")
}

complete -o default -F _cushare cushare
