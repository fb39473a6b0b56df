# bash completion for cushare-probe

_cushare_probe() {
    local word=${COMP_WORDS[COMP_CWORD]} option=${COMP_WORDS[COMP_CWORD - 1]} choices
    # bash splits --option=value into three words.
    [[ $option == = ]] && option=${COMP_WORDS[COMP_CWORD - 2]}
    case $option in
    --require) choices="gpu zero-copy device vmm ipc mapped staged host" ;;
    --explain) choices="3 46 71 201 400 801 803" ;;
    --device) choices="auto host 0 1" ;;
    --connect | --timeout) choices= ;;
    *) choices="--json --require --connect --bench --explain --device --timeout --help --version" ;;
    esac
    mapfile -t COMPREPLY < <(compgen -W "$choices" -- "${word#=}")
}

complete -F _cushare_probe cushare-probe
